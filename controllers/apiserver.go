// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/optional"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/internal/apiserver"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const apiServerWorkers = 8

// apiServerController gives a machine set one Service to its API servers. internal/apiserver has the chain.
// It reads exposures and never writes them, and like their controller it puts no finalizer on anything.
type apiServerController struct {
	reconciler *apiserver.Reconciler
}

func (apiServerController) Name() string {
	return resources.APIServerOwner
}

func (c apiServerController) Settings() controller.QSettings {
	endpoint := resources.NewAPIServerEndpoint(c.reconciler.Provider, "")

	return controller.QSettings{
		Inputs: []controller.Input{
			input(endpoint, controller.InputQPrimary),
			input(infra.NewMachineRequest(""), controller.InputQMapped),
			input(infra.NewMachineRequestStatus(""), controller.InputQMapped),
			input(infra.NewConfigPatchRequest(""), controller.InputQMapped),
			input(resources.NewKubeSpanExposure(c.reconciler.Provider, ""), controller.InputQMapped),
			input(resources.NewMove(c.reconciler.Provider, ""), controller.InputQMapped),
			// Services, EndpointSlices, Events, DNS and probes.
			c.reconciler.Waker.Input(),
		},
		// It also writes Moves and ConfigPatchRequests, past the runtime as they have other owners, and Services and EndpointSlices.
		Outputs:     []controller.Output{{Type: endpoint.Metadata().Type(), Kind: controller.OutputExclusive}},
		Concurrency: optional.Some[uint](apiServerWorkers),
		RunHook: func(ctx context.Context, _ *zap.Logger, r controller.QRuntime) error {
			return c.reconciler.Sweep(ctx, r)
		},
	}
}

func (c apiServerController) MapInput(
	ctx context.Context, _ *zap.Logger, r controller.QRuntime, md controller.ReducedResourceMetadata,
) ([]resource.Pointer, error) {
	var set string

	_, ofMachine := md.Labels().Get(resources.LabelMachineRequest)

	switch {
	case md.Namespace() == wake.Namespace, md.Type() == resources.NewMove(c.reconciler.Provider, "").Metadata().Type() && !ofMachine:
		set = md.ID()
	case md.Type() == infra.ConfigPatchRequestType:
		set, _ = md.Labels().Get(resources.LabelAPIServer)
	default:
		var labelled bool

		if set, labelled = md.Labels().Get(omni.LabelMachineRequestSet); !labelled {
			set, _ = md.Labels().Get(resources.LabelMachineSet)
		}

		if !c.reconciler.IsConfigured(set) {
			if stored, err := omnistate.Find(ctx, r, resources.NewAPIServerEndpoint(c.reconciler.Provider, set)); stored == nil {
				return nil, err
			}
		}
	}

	if set == "" {
		return nil, nil
	}

	return []resource.Pointer{resources.NewAPIServerEndpoint(c.reconciler.Provider, set).Metadata()}, nil
}

func (c apiServerController) Reconcile(ctx context.Context, _ *zap.Logger, r controller.QRuntime, ptr resource.Pointer) error {
	return c.reconciler.Reconcile(ctx, r, ptr.ID())
}
