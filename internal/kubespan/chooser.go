// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"slices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Machine is what the provider key shows of a machine and its KubeSpan.
type Machine struct {
	allocator.Machine

	// Recorded and Warnings are those of the stored exposure.
	Recorded Setup
	Warnings []resources.Condition
	// Patch is what our patch request says.
	Patch talosconfig.Patch
	// HasPatch means that our patch request exists, and Announced that the exposure records endpoints.
	HasPatch, Announced bool
	Settings            resources.Settings
	// SetSetup is that of the machines of its set.
	SetSetup Setup
}

// Chooser decides in which form, and by which patch, a machine's KubeSpan is turned on. It returns warnings too.
type Chooser interface {
	Choose(Machine) (Setup, []resources.Condition)
}

// WithoutOperator returns the Chooser for the provider key alone.
func WithoutOperator(cfg config.KubeSpan) Chooser {
	return withoutOperator{cfg: cfg}
}

type withoutOperator struct {
	cfg config.KubeSpan
}

func (w withoutOperator) Choose(m Machine) (Setup, []resources.Condition) {
	return chooseWithoutCluster(m, w.cfg, SetupInput{Enable: w.cfg.Enable})
}

// ChooseWhileDisconnected decides for a machine while the operator key shows nothing.
func ChooseWhileDisconnected(m Machine, cfg config.KubeSpan) (Setup, []resources.Condition) {
	if m.HasPatch {
		return keepCurrent(m, cfg)
	}

	// A form that the config names could be the wrong one, and the key may be back in a moment.
	enable := config.EnableAuto
	if cfg.Enable == config.EnableNever {
		enable = config.EnableNever
	}

	return chooseWithoutCluster(m, cfg, SetupInput{Enable: enable, AwaitsView: true})
}

// Choose implements Chooser.
func (v *View) Choose(m Machine) (setup Setup, warnings []resources.Condition) {
	v.Machine(m.Machine, func(sight Sight) resources.Form {
		switch {
		case sight.Changing:
			setup, warnings = keepCurrent(m, v.cfg)
		case sight.Plan.Cluster == "" && !sight.Applying.Forms.Any():
			setup, warnings = chooseWithoutCluster(m, v.cfg, SetupInput{Enable: v.cfg.Enable, Running: sight.Talos})
		default:
			setup, warnings = SetupInSight(sight, m.Patch, v.cfg.Enable)
		}

		return setup.Form
	})

	return setup, warnings
}

// chooseWithoutCluster adds what the provider key shows to in, and decides. It does not overrule what was decided on more.
func chooseWithoutCluster(m Machine, cfg config.KubeSpan, in SetupInput) (Setup, []resources.Condition) {
	in.Talos, in.Set = PatchVersion(m.TalosVersion, m.Recorded), m.SetSetup

	switch {
	case m.Recorded.Cluster != "":
		return keepCurrent(m, cfg)
	case !m.HasPatch && !m.Announced:
		in.Inherits = true
	case m.Recorded.Form != resources.FormUnknown:
		in.Recorded = m.Recorded
	case m.Patch.Enable: // the exposure may be lost, or a write behind the patch
		in.Recorded = Setup{Form: m.Patch.Form, EnabledBy: resources.EnabledByMachine}
	default:
		in.Recorded.Form = m.Patch.Form
	}

	return ChooseSetup(in)
}

// keepCurrent leaves the patch as it is, and the warnings too, so that nothing flaps with the operator key's connection.
func keepCurrent(m Machine, cfg config.KubeSpan) (Setup, []resources.Condition) {
	warnings := slices.DeleteFunc(slices.Clone(m.Warnings), func(warning resources.Condition) bool {
		return !slices.Contains(setupReasons, warning.Reason)
	})

	return StandingSetup(m.Recorded, m.Patch, cfg, m.Settings), warnings
}

var setupReasons = []resources.Reason{
	resources.ReasonKubeSpanNotEnabled, resources.ReasonKubeSpanKept, resources.ReasonKubeSpanFormConflict,
	resources.ReasonKubeSpanDisabledByUser, resources.ReasonClusterPatchFailed,
}

// PatchVersion returns the Talos version for which a machine's patch is encoded.
// That is the zero version, which knows no document, if the requested one cannot be read.
func PatchVersion(requested string, setup Setup) talosconfig.Version {
	version, _ := talosconfig.ParseVersion(requested) //nolint:errcheck // selection reports it

	// A request keeps its version for life. This form was chosen for the one to which the operator key saw the machine upgraded.
	if setup.Cluster != "" && !version.Knows(setup.Form) {
		return talosconfig.FirstWithDocument()
	}

	return version
}
