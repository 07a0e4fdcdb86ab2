// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"context"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// certificates says how far the machines' certificates are from naming the endpoint.
type certificates struct {
	// manualPatch is what a person has to add, where we write none.
	manualPatch string
	// retired are the names that the patches keep beside the needed ones.
	retired []string
	// results are those of the patches. One machine's holds up no other's.
	results  []step.Result
	warnings []resources.Condition
}

// patchCertificates has each machine's certificate name the endpoint, and says where that is left to a person or not done yet.
func patchCertificates(
	ctx context.Context, cfg config.KubeSpan, seen observed, patches patchrequest.Writer, found Addresses, backends []resources.APIServerBackend,
) certificates {
	var (
		done            certificates
		manual, pending []string
		cause           string
	)

	if len(found.Names) == 0 {
		return certificates{retired: seen.status().RetiredNames}
	}

	if cfg.KeepsRetired() {
		done.retired = retiredNames(seen, found.Names)
	}

	for _, machine := range seen.members {
		var certified, refused bool

		for _, backend := range backends {
			if backend.MachineRequest == machine.RequestID {
				certified = certified || backend.Certified
				refused = refused || (backend.Probe == resources.ProbeAnswers && !backend.Certified)
			}
		}

		if getsPatch(seen, machine) {
			names := namesToPatch(patchedNames(seen, machine), found, done.retired, cfg.KeepsRetired())
			_, result := patches.Keep(ctx, machine.patch, desiredPatch(seen, machine, names))

			if done.results = append(done.results, result); refused && result.OK() {
				pending = append(pending, machine.RequestID)
			}

			continue
		}

		// Beside a KubeAPIServerConfig, ours makes the whole config invalid.
		if patchrequest.Owns(seen.provider, machine.patch) {
			_, result := patches.Keep(ctx, machine.patch, desiredPatch(seen, machine, nil))
			done.results = append(done.results, result)
		}

		if !certified {
			manual = append(manual, machine.RequestID)
			done.manualPatch, cause = manualPatch(machine, found.Names)
		}
	}

	if len(manual) > 0 {
		done.warnings = append(done.warnings, resources.ReasonCertificateNotPatched.Because(
			"no patch adds %v to the certificate of %s: %s", found.Names, strings.Join(manual, ", "), cause))
	}

	if len(pending) > 0 {
		done.warnings = append(done.warnings, resources.ReasonCertificatePending.Because(
			"the patch is written, but the certificate of %s does not have all of %v yet", strings.Join(pending, ", "), found.Names))
	}

	return done
}

// getsPatch reports whether a machine is to have our patch. Losing the operator key must not change that, or the API servers would restart.
// So the key overrules nothing that the request's version decides, and a patch that it has allowed stands.
func getsPatch(seen observed, machine member) bool {
	switch {
	case CanPatchCertificate(seen.set, machine.TalosVersion):
		return true
	case machine.form == resources.FormUnknown:
		return patchrequest.Owns(seen.provider, machine.patch) && machine.patch.Metadata().Phase() == resource.PhaseRunning
	default:
		return machine.form == resources.FormLegacy && isControlPlanes(seen.set)
	}
}

// manualPatch returns what a person has to add for a machine that gets no patch, and why.
func manualPatch(machine member, names talosconfig.CertSANs) (patch, cause string) {
	if machine.form == resources.FormDocument {
		return names.Document(), "its config has a KubeAPIServerConfig, which we do not write"
	}

	return ManualCertificatePatch(names, machine.TalosVersion),
		"its form depends on the Talos version that the cluster was created with, which is not known to be below 1.14"
}

func desiredPatch(seen observed, machine member, names talosconfig.CertSANs) patchrequest.Desired {
	return patchrequest.Desired{
		ID:             seen.provider.APIServerPatchID(machine.RequestID),
		MachineRequest: machine.RequestID,
		Labels:         map[string]string{resources.LabelAPIServer: seen.set},
		Content:        names,
		Talos:          talosconfig.LastWithLegacyAPIServer(),
		// Omni fails on a patch request until it knows the machine. The machine's exposure says that it has not joined.
		OnlyUpdate: machine.exposure.MachineID == "",
	}
}

// removeLatePatches only ever asks for a retry: a patch request that cannot be removed holds up no Service.
func removeLatePatches(ctx context.Context, seen observed, patches patchrequest.Remover) step.Result {
	var result step.Result

	for _, patch := range seen.latePatches {
		result = result.And(step.Result{Err: patches.Remove(ctx, patch).Err})
	}

	return result
}
