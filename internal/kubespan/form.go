// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Setup is how KubeSpan is configured on a machine.
type Setup struct {
	Form      resources.Form
	EnabledBy resources.EnabledBy
	// Cluster is set if the setup was chosen with knowledge of the cluster's patches.
	Cluster string
}

// RecordedSetup returns the setup that an exposure records.
func RecordedSetup(spec resources.KubeSpanExposureSpec) Setup {
	return Setup{Form: spec.Form, EnabledBy: spec.EnabledBy, Cluster: spec.Cluster}
}

// fixed reports whether another patch has this form, or may have. Only the operator key could tell that it has changed.
func (s Setup) fixed() bool {
	return s.Form != resources.FormUnknown && (s.EnabledBy != resources.EnabledByMachine || s.Cluster != "")
}

// soFar returns a machine's setup so far. A new machine takes that of its set.
func (m Machine) soFar(enable config.Enable, talos talosconfig.Version) Setup {
	switch {
	case !m.HasPatch && !m.Announced:
		return onlyIf(enable != config.EnableNever && talos.Knows(m.SetSetup.Form), m.SetSetup)
	case m.Recorded.Form != resources.FormUnknown:
		return m.Recorded
	default: // the exposure may be lost, or a write behind the patch
		return Setup{Form: m.Patch.Form, EnabledBy: onlyIf(m.Patch.Enable, resources.EnabledByMachine)}
	}
}

// operatorHint is the little that the operator key tells of a machine whose cluster is not known.
type operatorHint struct {
	// running is the machine's version. An upgrade does not change the request's.
	running talosconfig.Version
	// disconnected means that there is an operator key, and that it shows nothing now.
	disconnected bool
}

// chooseWithoutCluster never turns KubeSpan off, and does not overrule what was decided with knowledge of the cluster.
// It takes the request's version for the machine's only where nothing speaks against it, and no operator key is about to tell.
func chooseWithoutCluster(m Machine, cfg config.KubeSpan, hint operatorHint) (Setup, []resources.Condition) {
	if m.Recorded.Cluster != "" || (hint.disconnected && m.HasPatch) {
		return keepCurrent(m, cfg)
	}

	enable, talos := cfg.Enable, versionOf(m.TalosVersion)

	// A form that the config names could be the wrong one, and the key may be back in a moment.
	if hint.disconnected && enable != config.EnableNever {
		enable = config.EnableAuto
	}

	known := m.soFar(enable, talos)
	wanted := resources.Form(enable)

	// Whether it must still be withheld is decided after this.
	if known.EnabledBy == resources.EnabledByWithheld && known.Cluster == "" {
		known.EnabledBy = resources.EnabledByMachine
	}

	// An old request would get the legacy form in a set that keeps the document, which it cannot inherit.
	legacyConflictsWithSet := !talos.Knows(m.SetSetup.Form) && (enable == config.EnableAuto || (enable == config.EnableLegacy && m.SetSetup.fixed()))

	switch {
	case known.fixed():
		return known, nil
	case known.Form == resources.FormUnknown && legacyConflictsWithSet:
		return onlyAnnounce("the other machines of the set have KubeSpanConfig, which the requested Talos %s does not know", talos)
	case (enable == config.EnableLegacy || enable == config.EnableDocument) && talos.Knows(wanted):
		return Setup{Form: wanted, EnabledBy: resources.EnabledByMachine}, nil
	case known.Form != resources.FormUnknown && enable == config.EnableAuto:
		return known, nil
	case known.Form != resources.FormUnknown:
		return known, []resources.Condition{resources.ReasonKubeSpanKept.Because(
			"kubespan.enable is %s, but this machine's patch keeps KubeSpan on in the %s form, as turning it off would cut the machine off", enable, known.Form)}
	case enable == config.EnableNever:
		return Setup{}, nil
	case enable == config.EnableDocument:
		return onlyAnnounce("Talos %s does not know KubeSpanConfig", talos)
	case talos.Knows(resources.FormDocument):
		return onlyAnnounce("Talos %s has two forms for enabling KubeSpan and the provider key cannot see which one the cluster uses", talos)
	case hint.running.Knows(resources.FormDocument):
		return onlyAnnounce("the machine now runs Talos %s, which has two forms for enabling KubeSpan, and is in no cluster to take one from", hint.running)
	case hint.disconnected:
		setup, warnings := onlyAnnounce("the operator key shows nothing now, and the machine may have been upgraded from the requested Talos %s", talos)
		warnings[0].Cure = "If this lasts, see the controller's log for why the operator key fails, and replace the key."

		return setup, warnings
	default:
		return Setup{Form: resources.FormLegacy, EnabledBy: resources.EnabledByMachine}, nil
	}
}

func onlyAnnounce(format string, version talosconfig.Version) (Setup, []resources.Condition) {
	return Setup{}, []resources.Condition{resources.ReasonKubeSpanNotEnabled.Because(format+", so the patch only announces", version)}
}

// patch returns the part of a machine's patch that follows from its setup.
func (s Setup) patch(cfg config.KubeSpan) talosconfig.Patch {
	// The cluster's patch carries the MTU for all its machines.
	mtu := onlyIf(s.Form != resources.FormUnknown && s.EnabledBy != resources.EnabledByCluster, cfg.MTU)

	return talosconfig.Patch{Form: s.Form, Enable: s.EnabledBy == resources.EnabledByMachine, MTU: mtu}
}
