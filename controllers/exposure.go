// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"strings"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/optional"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/internal/exposure"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Workers mostly wait for the network, so there are many: a few slow machines hold up no other.
const exposureWorkers = 16

// exposureController gives each selected machine an endpoint, and has its patch announce it. internal/exposure has the chain.
// It puts no finalizer on anything: with this process dead, Omni and the provider delete machines as ever.
type exposureController struct {
	reconciler *exposure.Reconciler
	// onListed is called once the runtime has listed everything.
	onListed func()
}

func (exposureController) Name() string {
	return resources.ExposureOwner
}

func (c exposureController) Settings() controller.QSettings {
	provider := c.reconciler.Provider

	return controller.QSettings{
		Inputs: []controller.Input{
			// One primary input only: with two, a machine could be reconciled twice at once.
			input(infra.NewMachineRequestStatus(""), controller.InputQPrimary),
			input(infra.NewMachineRequest(""), controller.InputQMapped),
			input(infra.NewConfigPatchRequest(""), controller.InputQMapped),
			input(resources.NewKubeSpanExposure(provider, ""), controller.InputQMapped),
			input(resources.NewAllocatedEndpoint(provider, ""), controller.InputQMapped),
			input(resources.NewMove(provider, ""), controller.InputQMapped),
			// Services, EndpointSlices, Events, nodes, DNS, free ports and clusters.
			c.reconciler.Waker.Input(),
		},
		// It also writes AllocatedEndpoints, Moves and ConfigPatchRequests, past the runtime as they have other owners, and Services.
		Outputs:     []controller.Output{{Type: resources.NewKubeSpanExposure(provider, "").Metadata().Type(), Kind: controller.OutputExclusive}},
		Concurrency: optional.Some[uint](exposureWorkers),
		RunHook: func(ctx context.Context, _ *zap.Logger, r controller.QRuntime) error {
			err := c.reconciler.Sweep(ctx, r)
			if err == nil {
				c.onListed()
			}

			return err
		},
	}
}

func (c exposureController) MapInput(
	_ context.Context, _ *zap.Logger, _ controller.QRuntime, md controller.ReducedResourceMetadata,
) ([]resource.Pointer, error) {
	if md.Type() == resources.NewMove(c.reconciler.Provider, "").Metadata().Type() {
		return xslices.Map(c.reconciler.MachinesOf(md.ID()), primaryOf), nil
	}

	request, ours := md.ID(), true

	if md.Type() == infra.ConfigPatchRequestType {
		request, ours = strings.CutPrefix(md.ID(), c.reconciler.Provider.PatchID(""))
	} else if holder, labelled := md.Labels().Get(resources.LabelMachineRequest); labelled && md.Type() != infra.MachineRequestType {
		request = holder
	}

	if !ours {
		return nil, nil
	}

	return []resource.Pointer{primaryOf(request)}, nil
}

func primaryOf(request resource.ID) resource.Pointer {
	return infra.NewMachineRequestStatus(request).Metadata()
}

func (c exposureController) Reconcile(ctx context.Context, _ *zap.Logger, r controller.QRuntime, ptr resource.Pointer) error {
	return c.reconciler.Reconcile(ctx, r, ptr.ID())
}
