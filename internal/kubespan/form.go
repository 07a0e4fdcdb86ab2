// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"net/netip"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Setup is how KubeSpan is configured on a machine.
type Setup struct {
	Form      resources.Form
	EnabledBy resources.EnabledBy
	// Cluster is set if the setup was chosen in sight of the cluster's patches.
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

// SetupInput is what can be seen of a machine's KubeSpan configuration without its cluster.
type SetupInput struct {
	// Recorded is the machine's setup so far.
	Recorded Setup
	// Set is that of the machines of its set.
	Set    Setup
	Enable config.Enable
	// Talos is the request's version, which an upgrade does not change. Running is the machine's, if the operator key shows it.
	Talos, Running talosconfig.Version
	// Inherits means that the machine has no patch yet, and so takes the setup of its set.
	Inherits bool
	// AwaitsView means that there is an operator key, and that it shows nothing now.
	AwaitsView bool
}

// ChooseSetup decides how a machine's KubeSpan is configured, without a view of its cluster.
// It never turns KubeSpan off. It takes the request's version for the machine's only where nothing speaks against it, and no view is to come.
func ChooseSetup(in SetupInput) (Setup, []resources.Condition) {
	known := in.Recorded
	if known.Form == resources.FormUnknown && in.Inherits && in.Enable != config.EnableNever && in.Talos.Knows(in.Set.Form) {
		known = in.Set
	}

	wanted := resources.Form(in.Enable)

	switch {
	case known.fixed():
		return known, nil
	case known.Form == resources.FormUnknown && in.legacyConflictsWithSet():
		return onlyAnnounce("the other machines of the set have KubeSpanConfig, which the requested Talos %s does not know", in.Talos)
	case (in.Enable == config.EnableLegacy || in.Enable == config.EnableDocument) && in.Talos.Knows(wanted):
		return Setup{Form: wanted, EnabledBy: resources.EnabledByMachine}, nil
	case known.Form != resources.FormUnknown && in.Enable == config.EnableAuto:
		return known, nil
	case known.Form != resources.FormUnknown:
		return known, []resources.Condition{resources.ReasonKubeSpanKept.Because(
			"kubespan.enable is %s, but this machine's patch keeps KubeSpan on in the %s form, as turning it off would cut the machine off", in.Enable, known.Form)}
	case in.Enable == config.EnableNever:
		return Setup{}, nil
	case in.Enable == config.EnableDocument:
		return onlyAnnounce("Talos %s does not know KubeSpanConfig", in.Talos)
	case in.Talos.Knows(resources.FormDocument):
		return onlyAnnounce("Talos %s has two forms for enabling KubeSpan and the provider key cannot see which one the cluster uses", in.Talos)
	case in.Running.Knows(resources.FormDocument):
		return onlyAnnounce("the machine now runs Talos %s, which has two forms for enabling KubeSpan, and is in no cluster to take one from", in.Running)
	case in.AwaitsView:
		setup, warnings := onlyAnnounce("the operator key shows nothing now, and the machine may have been upgraded from the requested Talos %s", in.Talos)
		warnings[0].Cure = "If this lasts, see the controller's log for why the operator key fails, and replace the key."

		return setup, warnings
	default:
		return Setup{Form: resources.FormLegacy, EnabledBy: resources.EnabledByMachine}, nil
	}
}

// legacyConflictsWithSet reports whether an old request would get the legacy form in a set that keeps the document, which it cannot inherit.
func (in SetupInput) legacyConflictsWithSet() bool {
	return !in.Talos.Knows(in.Set.Form) && (in.Enable == config.EnableAuto || (in.Enable == config.EnableLegacy && in.Set.fixed()))
}

func onlyAnnounce(format string, version talosconfig.Version) (Setup, []resources.Condition) {
	return Setup{}, []resources.Condition{resources.ReasonKubeSpanNotEnabled.Because(format+", so the patch only announces", version)}
}

// MachinePatch returns what a machine's patch says.
func MachinePatch(cfg config.KubeSpan, setup Setup, settings resources.Settings, endpoints []netip.AddrPort) (talosconfig.Patch, []resources.Condition) {
	patch := talosconfig.Patch{Endpoints: endpoints, Form: setup.Form, Enable: setup.EnabledBy == resources.EnabledByMachine}

	if setup.Form == resources.FormUnknown {
		if (cfg.MTU != 0 && setup.EnabledBy != resources.EnabledByCluster) || cfg.HideLocalEndpoints {
			return patch, []resources.Condition{resources.ReasonSettingNotApplied.Because(
				"kubespan.mtu and kubespan.hideLocalEndpoints are left out, as no form of KubeSpan's configuration is known to be safe")}
		}

		return patch, nil
	}

	// The cluster's patch carries the MTU for all its machines.
	if setup.EnabledBy != resources.EnabledByCluster {
		patch.MTU = cfg.MTU
	}

	// The config is checked for this too, but a claim can outlive its pool.
	if cfg.HideLocalEndpoints && !settings.Hairpin && (len(settings.Advertise) > 0 || len(settings.SourceRanges) > 0) {
		condition := resources.ReasonSettingNotApplied.Because("kubespan.hideLocalEndpoints is left out, as this machine's neighbours may not reach its endpoint")
		condition.Cure = "Restore this machine's pool with `hairpin: true`, or replace the machine."

		return patch, []resources.Condition{condition}
	}

	patch.HideLocalEndpoints = cfg.HideLocalEndpoints && len(endpoints) > 0

	return patch, nil
}
