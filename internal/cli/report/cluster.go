// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/tunnel"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// cluster sums up a guest cluster's machines, whether exposed or not.
type cluster struct {
	tunnel.Cluster

	// hosts are those of its exposed machines.
	hosts Hosts
}

// joinClusters finds the clusters of the chosen machines, and reads the configs of all their members.
func (q Query) joinClusters(ctx context.Context, from *snapshot.Mirror, all, chosen []*subject) error {
	members, err := snapshot.ReadMembers(ctx, from)
	if err != nil {
		return err
	}

	clusters := map[string]*cluster{}

	for _, s := range chosen {
		if member := members[s.UUID]; member != nil {
			s.Cluster = member.Cluster()

			if s.live() {
				clusters[s.Cluster] = &cluster{Cluster: tunnel.Cluster{ID: s.Cluster}}
			}
		}
	}

	if len(clusters) == 0 {
		return nil
	}

	maps.DeleteFunc(members, func(_ resource.ID, member *snapshot.Member) bool { return clusters[member.Cluster()] == nil })

	var onlyCluster string

	if (q.NamesMachines() || q.Cluster != "") && len(clusters) == 1 {
		onlyCluster = slices.Collect(maps.Keys(clusters))[0]
	}

	if err = snapshot.ReadConfigs(ctx, from, members, onlyCluster); err != nil {
		return err
	}

	for _, uuid := range slices.Sorted(maps.Keys(members)) {
		clusters[members[uuid].Cluster()].Add(tunnel.MemberOf(members[uuid].Status, members[uuid].Config))
	}

	for _, s := range all {
		if s.member = members[s.UUID]; s.member != nil {
			s.cluster = clusters[s.member.Cluster()]
			s.cluster.hosts.Add(Hosts{Pods: s.Backends, ClusterIPs: xslices.Map(s.ClusterEndpoints, netip.AddrPort.Addr)})
		}
	}

	return nil
}

// notices says what the machines' clusters need so that all their machines run KubeSpan. Sets that need the same share a notice.
// The machines come in the order of their sets.
func notices(machines []*subject) []Notice {
	// One machine speaks for its set: one whose cluster can be seen, else one whose form is known.
	var speakers []*subject

	for _, s := range xslices.Filter(machines, (*subject).announced) {
		switch last := len(speakers) - 1; {
		case last < 0 || speakers[last].Provider != s.Provider || speakers[last].MachineSet != s.MachineSet:
			speakers = append(speakers, s)
		case speakers[last].cluster == nil && (s.cluster != nil || speakers[last].exposure.Form == resources.FormUnknown):
			speakers[last] = s
		}
	}

	all := []Notice{}

	for _, speaker := range speakers {
		warning, ok := speaker.clusterWarning()
		if !ok {
			continue
		}

		at := slices.IndexFunc(all, func(notice Notice) bool { return notice.Warning == warning })
		if at < 0 {
			at, all = len(all), append(all, Notice{Warning: warning})
		}

		all[at].MachineSets = append(all[at].MachineSets, speaker.MachineSet)
	}

	return all
}

func (s *subject) clusterWarning() (Warning, bool) {
	// Without discovery, a patch that enables KubeSpan may have every config refused.
	if s.exposure.EnabledBy == resources.EnabledByCluster || s.warnsOf(resources.ReasonDiscoveryDisabled) || (s.cluster != nil && len(s.cluster.NoDiscovery) > 0) {
		return Warning{}, false
	}

	forms := talosconfig.FormsOf(s.exposure.Form)
	seen := s.cluster != nil && s.cluster.On+len(s.cluster.Off) > 0

	if seen {
		forms = forms.Union(s.cluster.Forms)
	}

	// Where the cluster has neither, the legacy form is the one that every version of Talos takes.
	form := cmp.Or(forms.Only(), resources.FormLegacy)

	switch {
	case seen && len(s.cluster.Off) == 0:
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
