// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
)

// retiredNames returns the names that the set's patches have had beside the needed ones, the newest first.
// Each change of a patch restarts an API server, so the oldest go only when a name has to be added anyway.
func retiredNames(seen observed, needed []string) []string {
	var (
		patched []string
		adding  bool
	)

	for _, machine := range seen.members {
		if names := patchedNames(seen, machine); len(names) > 0 {
			patched, adding = append(patched, names...), adding || !step.ContainsAll(names, needed)
		}
	}

	before := seen.status()
	if len(patched) == 0 {
		return step.Without(before.RetiredNames, needed)
	}

	// The patches say which names there are, as the status may be lost or behind. But only the status has seen a name come back and go again.
	byAge := xslices.Deduplicate(slices.Concat(before.CertificateNames, before.RetiredNames, patched), func(name string) string { return name })
	retired := xslices.Filter(step.Without(byAge, needed), func(name string) bool { return slices.Contains(patched, name) })

	if adding {
		return retired[:min(len(retired), step.KeptRetired)]
	}

	return retired
}

// namesToPatch returns what a machine's patch is to have. One that has all the needed names stays as it is, unless others are not to be kept.
func namesToPatch(stored talosconfig.CertSANs, found Addresses, retired []string, keepsRetired bool) talosconfig.CertSANs {
	// With no address known, the patch may be all that is left of the last one.
	if !keepsRetired && len(found.Hosts) == 0 {
		retired = step.Without(stored, found.Names)
	}

	wanted := slices.Concat(found.Names, retired)

	if step.ContainsAll(stored, found.Names) && (keepsRetired || step.ContainsAll(wanted, stored)) {
		return stored
	}

	return wanted
}

// patchedNames returns the names in our patch for a machine.
func patchedNames(seen observed, machine member) talosconfig.CertSANs {
	if !patchrequest.Owns(seen.provider, machine.patch) {
		return nil
	}

	return xslices.Filter(talosconfig.DecodeCertSANs(omnistate.PatchData(machine.patch)), talosconfig.IsCertSAN)
}
