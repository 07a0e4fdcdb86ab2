// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"context"
	"slices"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/cosi/helpers"
	"github.com/siderolabs/omni/client/pkg/omni/resources"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"
)

// PatchOwner owns the patches that Omni makes from patch requests, and is its finalizer on those requests.
const PatchOwner = "ConfigPatchRequestController"

// patchController keeps a ConfigPatch for each patch request whose machine has joined.
type patchController struct{}

func (patchController) Name() string { return PatchOwner }

func (patchController) Settings() controller.QSettings {
	return controller.QSettings{
		Inputs: []controller.Input{
			{Namespace: resources.InfraProviderNamespace, Type: infra.ConfigPatchRequestType, Kind: controller.InputQPrimary},
			{Namespace: resources.InfraProviderNamespace, Type: infra.MachineRequestStatusType, Kind: controller.InputQMapped},
			{Namespace: resources.DefaultNamespace, Type: omni.ConfigPatchType, Kind: controller.InputQMappedDestroyReady},
		},
		Outputs: []controller.Output{{Type: omni.ConfigPatchType, Kind: controller.OutputShared}},
	}
}

func (patchController) MapInput(ctx context.Context, _ *zap.Logger, r controller.QRuntime, md controller.ReducedResourceMetadata) ([]resource.Pointer, error) {
	if md.Type() == omni.ConfigPatchType {
		return []resource.Pointer{infra.NewConfigPatchRequest(md.ID()).Metadata()}, nil
	}

	requests, err := safe.ReaderListAll[*infra.ConfigPatchRequest](ctx, r, state.WithLabelQuery(resource.LabelEqual(omni.LabelMachineRequest, md.ID())))

	return slices.Collect(requests.Pointers()), err
}

func (patchController) Reconcile(ctx context.Context, _ *zap.Logger, r controller.QRuntime, ptr resource.Pointer) error {
	request, err := safe.ReaderGetByID[*infra.ConfigPatchRequest](ctx, r, ptr.ID())
	if err != nil {
		return ignoreNotFound(err)
	}

	patch := omni.NewConfigPatch(ptr.ID())

	if request.Metadata().Phase() == resource.PhaseTearingDown {
		if gone, removeErr := helpers.TeardownAndDestroy(ctx, r, patch.Metadata()); removeErr != nil || !gone {
			return removeErr
		}

		return r.RemoveFinalizer(ctx, ptr, PatchOwner)
	}

	if !request.Metadata().Finalizers().Has(PatchOwner) {
		// The write wakes this controller again, which then sees whether a teardown came in between.
		return r.AddFinalizer(ctx, ptr, PatchOwner)
	}

	machineRequestID, _ := request.Metadata().Labels().Get(omni.LabelMachineRequest)

	machine, err := safe.ReaderGetByID[*infra.MachineRequestStatus](ctx, r, machineRequestID)
	if state.IsNotFoundError(err) {
		_, err = helpers.TeardownAndDestroy(ctx, r, patch.Metadata())

		return err
	}

	if err != nil || machine.TypedSpec().Value.Id == "" {
		return err
	}

	return safe.WriterModify(ctx, r, patch, func(patch *omni.ConfigPatch) error {
		patch.TypedSpec().Value = request.TypedSpec().Value

		for key, value := range request.Metadata().Labels().Raw() {
			patch.Metadata().Labels().Set(key, value)
		}

		patch.Metadata().Labels().Set(omni.LabelMachine, machine.TypedSpec().Value.Id)
		patch.Metadata().Labels().Set(omni.LabelSystemPatch, "")

		return nil
	})
}

func ignoreNotFound(err error) error {
	if state.IsNotFoundError(err) {
		return nil
	}

	return err
}
