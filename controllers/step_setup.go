// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
)

// chooseSetup decides in which form, and by which patch, KubeSpan is turned on.
func (p *pass) chooseSetup() {
	machine := kubespan.Machine{
		Machine:   p.machine,
		Recorded:  kubespan.RecordedSetup(p.status),
		Patch:     p.storedPatch(),
		HasPatch:  p.ownsPatch(),
		Announced: len(p.status.Endpoints) > 0,
		Settings:  p.claim.Settings,
		SetSetup:  p.census.Load().SetupOf(p.machine.MachineSet),
	}

	if p.exposure != nil {
		machine.Warnings = p.exposure.TypedSpec().Warnings
	}

	setup, warnings := p.chooser.Choose(machine)

	p.status.Form, p.status.EnabledBy, p.status.Cluster = setup.Form, setup.EnabledBy, setup.Cluster
	p.status.Warnings = append(p.status.Warnings, warnings...)
}
