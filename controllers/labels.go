// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/optional"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// labelsController shows each machine's endpoint and state in the Omni UI.
// MachineLabels are the users' too, so every write names the version that it was made from.
type labelsController struct {
	*environment

	waker *wake.Waker
	// shown has the labels by machine and request. A machine that is reused has two requests for a moment.
	shown     map[resource.ID]map[resource.ID]machineLabels
	machineOf map[resource.ID]resource.ID
	mu        sync.Mutex
}

type machineLabels struct {
	endpoint, state string
}

func newLabelsController(env *environment) *labelsController {
	return &labelsController{
		environment: env, waker: wake.New("labels"),
		shown: map[resource.ID]map[resource.ID]machineLabels{}, machineOf: map[resource.ID]resource.ID{},
	}
}

// labelsOf leaves warnings out, so that filtering by the state Announced finds every machine whose links hold.
func labelsOf(spec *resources.KubeSpanExposureSpec) machineLabels {
	labels := machineLabels{state: string(spec.Phase)}

	if i := slices.IndexFunc(spec.Links, isBroken); i >= 0 {
		labels.state = string(spec.Links[i].Condition.Reason)
	}

	if len(spec.Endpoints) > 0 {
		labels.endpoint = spec.Endpoints[0].String()
	}

	return labels
}

// observe follows the exposures. All have been seen before the controller runs.
func (c *labelsController) observe(event state.Event) {
	exposure, ok := event.Resource.(*resources.KubeSpanExposure)
	if !ok {
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()

	request, spec := exposure.Metadata().ID(), exposure.TypedSpec()

	if machine, known := c.machineOf[request]; known {
		if delete(c.shown[machine], request); len(c.shown[machine]) == 0 {
			delete(c.shown, machine)
		}

		delete(c.machineOf, request)
		c.waker.Wake(machine)
	}

	if event.Type == state.Destroyed || spec.Phase == resources.PhaseReleasing || spec.MachineID == "" {
		return
	}

	if c.shown[spec.MachineID] == nil {
		c.shown[spec.MachineID] = map[resource.ID]machineLabels{}
	}

	c.shown[spec.MachineID][request], c.machineOf[request] = labelsOf(spec), spec.MachineID

	c.waker.Wake(spec.MachineID)
}

func (c *labelsController) wanted(machine resource.ID) (machineLabels, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()

	if len(c.shown[machine]) == 0 {
		return machineLabels{}, false
	}

	return c.shown[machine][slices.Min(slices.Collect(maps.Keys(c.shown[machine])))], true
}

// Name implements controller.QController.
func (c *labelsController) Name() string {
	return "omni-kubespan.MachineLabelsController"
}

// Settings implements controller.QController. The primary input finds the labels of exposures that went while we were down.
func (c *labelsController) Settings() controller.QSettings {
	kind := omni.NewMachineLabels("").Metadata()

	return controller.QSettings{
		Inputs:      []controller.Input{{Namespace: kind.Namespace(), Type: kind.Type(), Kind: controller.InputQPrimary}, c.waker.Input()},
		Concurrency: optional.Some[uint](operatorWorkers),
	}
}

// MapInput implements controller.QController.
func (c *labelsController) MapInput(
	_ context.Context, _ *zap.Logger, _ controller.QRuntime, md controller.ReducedResourceMetadata,
) ([]resource.Pointer, error) {
	return []resource.Pointer{omni.NewMachineLabels(md.ID()).Metadata()}, nil
}

// Reconcile implements controller.QController.
func (c *labelsController) Reconcile(ctx context.Context, _ *zap.Logger, r controller.QRuntime, ptr resource.Pointer) error {
	stored, err := omnistate.Find(ctx, r, omni.NewMachineLabels(ptr.ID()))
	if err != nil {
		return err
	}

	switch wanted, exposed := c.wanted(ptr.ID()); {
	case exposed && (stored == nil || stored.Metadata().Phase() == resource.PhaseRunning):
		err = c.show(ctx, ptr.ID(), stored, wanted)
	case stored != nil:
		err = c.remove(ctx, stored)
	}

	// The write that won the race is on its way to us as an event.
	if err != nil && !omnistate.IsRace(err) {
		return fmt.Errorf("failed to write the machine's labels: %w", err)
	}

	return nil
}

func (c *labelsController) show(ctx context.Context, machine resource.ID, stored *omni.MachineLabels, wanted machineLabels) error {
	labels := omni.NewMachineLabels(machine)
	md := labels.Metadata()

	if stored == nil {
		md.Annotations().Set(resources.AnnotationCreated, "")
	} else {
		*md = stored.Metadata().Copy()
	}

	if provider, ok := md.Annotations().Get(resources.AnnotationLabelledBy); (ok && provider != string(c.provider)) || md.Owner() != "" {
		return nil
	}

	md.Annotations().Set(resources.AnnotationLabelledBy, string(c.provider))
	md.Labels().Set(resources.LabelState, wanted.state)

	if wanted.endpoint == "" {
		md.Labels().Delete(resources.LabelEndpoint)
	} else {
		md.Labels().Set(resources.LabelEndpoint, wanted.endpoint)
	}

	switch {
	case stored == nil:
		return c.operator.Create(ctx, labels)
	case md.Equal(*stored.Metadata()):
		return nil
	default:
		return c.operator.Update(ctx, labels)
	}
}

// remove takes two steps to destroy the resource. Destroy checks no version, but the teardown does, and Omni refuses a user's edit after it.
func (c *labelsController) remove(ctx context.Context, stored *omni.MachineLabels) error {
	labels := stored.DeepCopy()
	changed, destroy := c.provider.RemoveMachineLabels(labels.Metadata())

	switch running := stored.Metadata().Phase() == resource.PhaseRunning; {
	case destroy && running:
		return startTeardown(ctx, c.operator, stored)
	case destroy && stored.Metadata().Finalizers().Empty():
		return c.operator.Destroy(ctx, stored.Metadata())
	case changed && running:
		return c.operator.Update(ctx, labels)
	default:
		return nil
	}
}
