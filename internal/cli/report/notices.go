// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"cmp"
	"slices"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// notices says what the machines' clusters need so that all their machines run KubeSpan. Sets that need the same share a notice.
func notices(machines []*subject) []Notice {
	type setKey struct {
		provider resources.Provider
		name     string
	}

	var sets []setKey

	// One machine speaks for its set: one whose cluster can be seen, else one whose form is known.
	speakers := map[setKey]*subject{}

	for _, s := range machines {
		if !s.announced() {
			continue
		}

		key := setKey{s.Provider, s.MachineSet}

		speaker := speakers[key]
		if speaker == nil {
			sets = append(sets, key)
		}

		if speaker == nil || (speaker.cluster == nil && (s.cluster != nil || speaker.exposure.Form == resources.FormUnknown)) {
			speakers[key] = s
		}
	}

	all := []Notice{}

	for _, set := range sets {
		warning, ok := speakers[set].clusterWarning()
		if !ok {
			continue
		}

		at := slices.IndexFunc(all, func(notice Notice) bool { return notice.Warning == warning })
		if at < 0 {
			at, all = len(all), append(all, Notice{Warning: warning})
		}

		all[at].MachineSets = append(all[at].MachineSets, output.Printable(set.name))
	}

	return all
}

func (s *subject) clusterWarning() (Warning, bool) {
	if s.exposure.EnabledBy == resources.EnabledByCluster {
		return Warning{}, false
	}

	forms := talosconfig.FormsOf(s.exposure.Form)
	seen := s.cluster != nil && s.cluster.on+len(s.cluster.off) > 0

	if seen {
		forms = forms.Union(s.cluster.forms)
	}

	// Where the cluster has neither, the legacy form is the one that every version of Talos takes.
	form := cmp.Or(forms.Only(), resources.FormLegacy)

	switch {
	case seen && len(s.cluster.off) == 0:
		return Warning{Condition: because(ReasonOtherFormConflicts, "each machine's own patch enables KubeSpan, in the %s form", s.exposure.Form)},
			s.exposure.EnabledBy == resources.EnabledByMachine
	case forms.Both():
		return Warning{Condition: because(ReasonMixedForms, "the cluster has both forms of KubeSpan's configuration, so no one patch fits all its machines")}, true
	}

	cause := "the workers need KubeSpan too, and whether they have it cannot be seen"
	if seen {
		cause = "KubeSpan is off on machines of the cluster, and both ends of a tunnel need it"
	}

	return Warning{Condition: because(ReasonClusterPatchNeeded, "%s", cause), Patch: talosconfig.EnablingPatch(form)}, true
}
