// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"slices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// chooseSetup decides in which form, and by which patch, KubeSpan is turned on.
func (p *pass) chooseSetup() {
	setup, warnings := p.decideSetup()

	p.status.Form, p.status.EnabledBy, p.status.Cluster = setup.Form, setup.EnabledBy, setup.Cluster
	p.status.Warnings = append(p.status.Warnings, warnings...)
}

func (p *pass) decideSetup() (setup kubespan.Setup, warnings []resources.Condition) {
	enable := p.cfg.KubeSpan.Enable

	if p.clusters == nil {
		return p.blindSetup(kubespan.SetupInput{Enable: enable})
	}

	view := p.clusters.viewFor(p.id)
	if view == nil {
		if p.ownsPatch() {
			return p.standingSetup()
		}

		// A form that the config names could be the wrong one, and the key may be back in a moment.
		if enable != config.EnableNever {
			enable = config.EnableAuto
		}

		return p.blindSetup(kubespan.SetupInput{Enable: enable, AwaitsView: true})
	}

	stored := p.storedPatch()

	view.Machine(p.machine, func(sight kubespan.Sight) resources.Form {
		switch {
		case sight.Changing:
			setup, warnings = p.standingSetup()
		case sight.Plan.Cluster == "" && !sight.Applying.Forms.Any():
			setup, warnings = p.blindSetup(kubespan.SetupInput{Enable: enable, Running: sight.Talos})
		default:
			setup, warnings = kubespan.SetupInSight(sight, stored, enable)
		}

		return setup.Form
	})

	return setup, warnings
}

// blindSetup adds what the provider key sees to in, and decides. It does not overrule what was decided on more.
func (p *pass) blindSetup(in kubespan.SetupInput) (kubespan.Setup, []resources.Condition) {
	in.Talos, in.Set = p.talosVersion(), p.census.Load().SetupOf(p.machine.MachineSet)

	switch {
	case p.status.Cluster != "":
		return p.standingSetup()
	case !p.ownsPatch() && len(p.status.Endpoints) == 0:
		in.Inherits = true
	case p.status.Form != resources.FormUnknown:
		in.Recorded = kubespan.RecordedSetup(p.status)
	default:
		// The exposure may be lost, or a write behind the patch.
		if stored := p.storedPatch(); stored.Enable {
			in.Recorded = kubespan.Setup{Form: stored.Form, EnabledBy: resources.EnabledByMachine}
		} else {
			in.Recorded.Form = stored.Form
		}
	}

	return kubespan.ChooseSetup(in)
}

// standingSetup leaves the patch as it is, and the warnings too, so that nothing flaps with the Operator key's connection.
func (p *pass) standingSetup() (kubespan.Setup, []resources.Condition) {
	var warnings []resources.Condition

	if p.exposure != nil {
		warnings = slices.DeleteFunc(slices.Clone(p.exposure.TypedSpec().Warnings), func(warning resources.Condition) bool {
			return !slices.Contains(setupReasons, warning.Reason)
		})
	}

	return kubespan.StandingSetup(kubespan.RecordedSetup(p.status), p.storedPatch(), p.cfg.KubeSpan, p.claim.Settings), warnings
}

var setupReasons = []resources.Reason{
	resources.ReasonKubeSpanNotEnabled, resources.ReasonKubeSpanKept, resources.ReasonKubeSpanFormConflict,
	resources.ReasonKubeSpanDisabledByUser, resources.ReasonClusterPatchFailed,
}

// talosVersion returns the zero version, which knows no document, if the request's cannot be read.
func (p *pass) talosVersion() talosconfig.Version {
	version, _ := talosconfig.ParseVersion(p.machine.TalosVersion) //nolint:errcheck // selection reports it

	// A request keeps its version for life. This form was chosen for the one to which the Operator key saw the machine upgraded.
	if p.status.Cluster != "" && !version.Knows(p.status.Form) {
		return talosconfig.FirstWithDocument()
	}

	return version
}
