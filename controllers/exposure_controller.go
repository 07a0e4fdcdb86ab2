// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/optional"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// Workers mostly wait for the network, so there are many: a few slow machines hold up no other.
	exposureWorkers = 16
	// maxPasses bounds how often one reconcile starts over after losing a race, before it backs off.
	maxPasses = 5
)

// exposureController runs the whole chain for a machine, from its request to its patch request and back.
// It puts no finalizer on anything: with this process dead, Omni and the provider delete machines as ever.
type exposureController struct {
	*machines

	index *allocator.Ledger
	kinds []resource.Kind
}

// Name implements controller.QController.
func (c *exposureController) Name() string {
	return resources.ExposureOwner
}

// Settings implements controller.QController.
func (c *exposureController) Settings() controller.QSettings {
	inputs := []controller.Input{c.waker.Input()}

	for _, kind := range c.kinds {
		// A kind must be an input to be read. This is the sort that triggers least: changes come through the relay.
		input := controller.Input{Namespace: kind.Namespace(), Type: kind.Type(), Kind: controller.InputQMappedDestroyReady}

		// One primary input only: with two, a machine could be reconciled twice at once.
		if kind.Type() == infra.MachineRequestStatusType {
			input.Kind = controller.InputQPrimary
		}

		inputs = append(inputs, input)
	}

	return controller.QSettings{
		Inputs: inputs,
		// Claims and patch requests have other owners, so they are not written through the runtime.
		Outputs:     []controller.Output{{Type: resources.NewKubeSpanExposure(c.provider, "").Metadata().Type(), Kind: controller.OutputExclusive}},
		Concurrency: optional.Some[uint](exposureWorkers),
		RunHook:     c.sweep,
	}
}

// MapInput implements controller.QController.
func (c *exposureController) MapInput(
	_ context.Context, _ *zap.Logger, _ controller.QRuntime, md controller.ReducedResourceMetadata,
) ([]resource.Pointer, error) {
	c.waker.Reached()

	request, ours := requestBehind(c.provider, md)
	if !ours {
		return nil, nil
	}

	return []resource.Pointer{infra.NewMachineRequestStatus(request).Metadata()}, nil
}

// sweep wakes the machines that the runtime does not list at start: those that were deleted while we were down.
func (c *exposureController) sweep(ctx context.Context, _ *zap.Logger, r controller.QRuntime) error {
	if err := c.waitForIndex(ctx); err != nil {
		return err
	}

	requests := append(c.index.Requests(), c.census.Load().Requests()...)

	for request := range c.orphans.Range {
		requests = append(requests, fmt.Sprint(request))
	}

	if c.cache != nil {
		for _, service := range c.cache.Services() {
			requests = append(requests, requestOf(c.index, service))
		}
	}

	slices.Sort(requests)

	for _, request := range slices.Compact(requests) {
		status, err := omnistate.Find(ctx, r, infra.NewMachineRequestStatus(request))
		if err != nil {
			return err
		}

		if status == nil {
			c.waker.Wake(request)
		}
	}

	c.health.set(sourceOmni, nil)

	return nil
}

func (c *exposureController) waitForIndex(ctx context.Context) error {
	select {
	case <-c.index.Synced():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Reconcile implements controller.QController.
//
// The first pass reads the caches, and in the usual case finds nothing to do. If it finds something, a second one reads afresh.
func (c *exposureController) Reconcile(ctx context.Context, _ *zap.Logger, r controller.QRuntime, ptr resource.Pointer) error {
	if err := c.waitForIndex(ctx); err != nil {
		return err
	}

	var (
		p   *pass
		err error
	)

	for attempt := range maxPasses {
		p = &pass{exposureController: c, runtime: r, id: ptr.ID(), trusted: attempt > 0}

		if err = p.run(ctx); !isStale(err) {
			break
		}
	}

	c.index.Settle(p.id, p.boundPort())

	return err
}

// errStale ends a pass whose view may be out of date.
var errStale = errors.New("the resources keep changing")

func isStale(err error) bool {
	return errors.Is(err, errStale) || omnistate.IsRace(err) || kube.IsRace(err)
}
