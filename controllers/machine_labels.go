// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"errors"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/optional"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// machineLabelsController shows each machine's endpoint and state in the Omni UI.
// MachineLabels are the users' too, so every write names the version that it was made from.
type machineLabelsController struct {
	provider resources.Provider
	// wanted has what the exposures say, and wantedInput brings the machines for which that has changed.
	wanted      *kubespan.LabelIndex
	wantedInput controller.Input
	// labels writes MachineLabels. They have no owner, so they are no output of the runtime's.
	labels omnistate.Writer
}

func (c *machineLabelsController) Name() string {
	return "omni-kubespan.MachineLabelsController"
}

// The primary input finds the labels of exposures that went while we were down.
func (c *machineLabelsController) Settings() controller.QSettings {
	return controller.QSettings{
		Inputs: []controller.Input{
			input(omni.NewMachineLabels(""), controller.InputQPrimary), input(kubespan.NewTunnelStatus(""), controller.InputQMapped), c.wantedInput,
		},
		Concurrency: optional.Some[uint](operatorWorkers),
	}
}

func (c *machineLabelsController) MapInput(
	_ context.Context, _ *zap.Logger, _ controller.QRuntime, md controller.ReducedResourceMetadata,
) ([]resource.Pointer, error) {
	return []resource.Pointer{omni.NewMachineLabels(md.ID()).Metadata()}, nil
}

func (c *machineLabelsController) Reconcile(ctx context.Context, _ *zap.Logger, r controller.QRuntime, ptr resource.Pointer) error {
	stored, err := omnistate.Find(ctx, r, omni.NewMachineLabels(ptr.ID()))
	if err != nil {
		return err
	}

	tunnels, err := kubespan.SpecOf(ctx, r, kubespan.NewTunnelStatus(ptr.ID()))
	if err != nil {
		return err
	}

	err = apply(ctx, c.labels, kubespan.LabelsWrite(c.provider, ptr.ID(), c.wanted.InOmni(ptr.ID()), stored, c.wanted.Of(ptr.ID()).With(tunnels, stored)))

	if refusal, throttled := errors.AsType[*throttle.Error](err); throttled {
		return controller.NewRequeueError(refusal, refusal.Wait)
	}

	// The write that won the race is on its way to us as an event.
	if omnistate.IsRace(err) {
		return nil
	}

	return err
}
