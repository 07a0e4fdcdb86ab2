// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// writePatch has the patch request announce the claim's endpoints.
func (p *pass) writePatch(ctx context.Context) error {
	setup := kubespan.Setup{Form: p.status.Form, EnabledBy: p.status.EnabledBy}
	desired, warnings := kubespan.MachinePatch(p.cfg.KubeSpan, setup, p.claim.Settings, p.claim.Endpoints)
	p.status.Warnings = append(p.status.Warnings, warnings...)

	if p.patch != nil && !p.ownsPatch() {
		p.record(resources.LinkPatchWritten, resources.ReasonPatchIDTaken.Because("the ConfigPatchRequest %s exists and is not ours", p.patch.Metadata().ID()))

		return errStop
	}

	if p.patch != nil && (desired.IsEmpty() || p.patch.Metadata().Phase() == resource.PhaseTearingDown) {
		if err := p.removePatch(ctx); err != nil {
			return err
		}

		if p.patch != nil {
			p.record(resources.LinkPatchWritten, patchTerminating(p.patch))

			return errStop
		}
	}

	if p.patch == nil {
		switch {
		case len(desired.Endpoints) == 0:
			p.status.Endpoints = nil

			return nil
		case p.machine.MachineID == "" || p.requestStatus.Metadata().Phase() != resource.PhaseRunning:
			// Omni fails on a patch request until it knows the machine.
			p.status.Endpoints = nil
			p.record(resources.LinkPatchWritten, resources.ReasonWaitingForMachine.Because("the machine has not joined Omni yet"))

			return nil
		}
	}

	if err := p.savePatch(ctx, desired); err != nil {
		return err
	}

	p.status.Endpoints = desired.Endpoints

	if len(desired.Endpoints) > 0 {
		p.record(resources.LinkPatchWritten, resources.Condition{})
	}

	return nil
}

func (p *pass) savePatch(ctx context.Context, desired talosconfig.Patch) error {
	patch := infra.NewConfigPatchRequest(p.provider.PatchID(p.id))
	if p.patch != nil {
		patch = p.patch.DeepCopy().(*infra.ConfigPatchRequest) //nolint:errcheck,forcetypeassert // a copy has the same type
	}

	// The SDK finds a machine's patch requests by the first two labels.
	patch.Metadata().Labels().Set(omni.LabelInfraProviderID, string(p.provider))
	patch.Metadata().Labels().Set(omni.LabelMachineRequest, p.id)
	patch.Metadata().Labels().Set(resources.LabelMachineRequest, p.id)
	patch.Metadata().Annotations().Set(resources.AnnotationClaim, allocator.EncodeClaim(p.claim))

	sameData := p.patch != nil && desired.Matches(omnistate.PatchData(p.patch))
	if sameData && patch.Metadata().Equal(*p.patch.Metadata()) {
		return nil
	}

	if !sameData {
		data, err := desired.Encode(kubespan.PatchVersion(p.machine.TalosVersion, kubespan.RecordedSetup(p.status)))
		if err != nil {
			p.record(resources.LinkPatchWritten, resources.ReasonPatchInvalid.Because("%v", err))

			return errStop
		}

		if err = patch.TypedSpec().Value.SetUncompressedData(data); err != nil {
			return err
		}
	}

	err := p.mayWrite()
	if err != nil {
		return err
	}

	if p.patch != nil {
		err = p.patchWriter().Update(ctx, patch)
	} else if err = p.patchWriter().Create(ctx, patch); err == nil && len(p.status.Endpoints) == 0 {
		p.metrics.TimeToAnnounce.Observe(time.Since(p.exposure.Metadata().Created()).Seconds())
	}

	if err != nil {
		return fmt.Errorf("failed to write the patch request: %w", err)
	}

	p.patch = patch

	return nil
}

// removePatch sets p.patch to nil once the request is gone. Until Omni has removed the ConfigPatch, its finalizer keeps it.
func (p *pass) removePatch(ctx context.Context) error {
	md := p.patch.Metadata()
	ready := md.Finalizers().Empty()

	if md.Phase() == resource.PhaseTearingDown && !ready {
		return nil
	}

	err := p.mayWrite()
	if err != nil {
		return err
	}

	if md.Phase() == resource.PhaseRunning {
		ready, err = p.patchWriter().Teardown(ctx, md)
	}

	switch {
	case ready || state.IsNotFoundError(err):
		return p.destroyPatch(ctx)
	case state.IsPhaseConflictError(err): // the SDK is doing the same
		return errStale
	case err != nil:
		return fmt.Errorf("failed to tear down the patch request: %w", err)
	}

	return nil
}

func (p *pass) destroyPatch(ctx context.Context) error {
	if err := p.patchWriter().Destroy(ctx, infra.NewConfigPatchRequest(p.provider.PatchID(p.id)).Metadata()); err != nil && !state.IsNotFoundError(err) {
		return fmt.Errorf("failed to remove the patch request: %w", err)
	}

	p.patch = nil

	return nil
}

// settlePatch fails unless the patch request is as it was read, which no read can show. It precedes letting go of an announced port.
func (p *pass) settlePatch(ctx context.Context) error {
	if err := p.mayWrite(); err != nil {
		return err
	}

	switch {
	case p.patch == nil:
		return p.destroyPatch(ctx)
	case p.ownsPatch():
		return p.patchWriter().Update(ctx, p.patch)
	default:
		return nil
	}
}

func patchTerminating(patch *infra.ConfigPatchRequest) resources.Condition {
	return resources.ReasonPatchTerminating.Because("the ConfigPatchRequest %s is being deleted", patch.Metadata().ID())
}

func (env *environment) patchWriter() *owned.State {
	return owned.New(env.omni, env.provider.PatchRequestOwner())
}

// ownsPatch goes by our label, as the owner is borrowed from the provider.
func (p *pass) ownsPatch() bool {
	if p.patch == nil {
		return false
	}

	request, _ := p.patch.Metadata().Labels().Get(resources.LabelMachineRequest)

	return request == p.id && p.patch.Metadata().Owner() == p.provider.PatchRequestOwner()
}

// storedPatch is empty if there is no patch request, or somebody has made it unreadable.
func (p *pass) storedPatch() talosconfig.Patch {
	if !p.ownsPatch() {
		return talosconfig.Patch{}
	}

	stored, _ := talosconfig.Decode(omnistate.PatchData(p.patch)) //nolint:errcheck // it is about to be rewritten

	return stored
}

// announced returns the endpoints that are in the patch request, or else those that the exposure says were.
func (p *pass) announced() []netip.AddrPort {
	if p.ownsPatch() {
		return p.storedPatch().Endpoints
	}

	return p.status.Endpoints
}
