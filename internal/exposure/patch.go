// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"context"
	"net/netip"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// announcement is a machine's patch request as it now is.
type announcement struct {
	// request is nil if there is none.
	request   *infra.ConfigPatchRequest
	endpoints []netip.AddrPort
	warnings  []resources.Condition
}

// announce has the patch request announce the claim's endpoints.
func announce(
	ctx context.Context, cfg config.KubeSpan, seen observed, patches patchrequest.Writer, claim allocator.Claim, setup kubespan.Setup,
) (announcement, step.Result) {
	machine := seen.machine()
	content, warnings := kubespan.MachinePatch(cfg, setup, claim.Settings, claim.Endpoints)

	// Omni fails on a patch request until it knows the machine.
	joined := machine.MachineID != "" && seen.requestStatus.Metadata().Phase() == resource.PhaseRunning

	request, result := patches.Keep(ctx, seen.patch, patchrequest.Desired{
		ID:             seen.provider.PatchID(seen.id),
		MachineRequest: seen.id,
		Labels:         map[string]string{resources.LabelMachineRequest: seen.id},
		Annotations:    map[string]string{resources.AnnotationClaim: allocator.EncodeClaim(claim)},
		Content:        content,
		Talos:          kubespan.PatchVersion(machine.TalosVersion, setup),
		OnlyUpdate:     !joined || len(content.Endpoints) == 0,
	})

	patch := announcement{request: request, warnings: warnings}

	switch {
	case result.Stop:
		patch.endpoints = seen.status().Endpoints
	case len(content.Endpoints) == 0:
		result.Skipped = true
	case request == nil:
		result.Problem = resources.ReasonWaitingForMachine.Because("the machine has not joined Omni yet")
	default:
		patch.endpoints = content.Endpoints
	}

	return patch, result
}
