// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package wake

import (
	"context"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"
	"go.uber.org/zap"
)

// Relay splits a controller in two, so that its mapped inputs reach it through its waker, which must be paced.
//
// COSI scans a controller's queue at each push, and holds a mapped input there until all that came before it is reconciled.
// With thousands of machines waiting, the echoes of our own writes would pile up, several for each machine.
// In the relay's queue they wait for nothing, and go on as one entry for each.
func (w *Waker) Relay(ctrl controller.QController) []controller.QController {
	return []controller.QController{worker{ctrl, w}, relay{ctrl, w}}
}

func isRelayed(input controller.Input) bool {
	return input.Kind == controller.InputQMapped && input.Namespace != Namespace
}

type worker struct {
	controller.QController

	waker *Waker
}

func (w worker) Settings() controller.QSettings {
	settings := w.QController.Settings()

	for i, input := range settings.Inputs {
		// A kind must be an input to be read. This is the sort that triggers least.
		if isRelayed(input) {
			settings.Inputs[i].Kind = controller.InputQMappedDestroyReady
		}
	}

	return settings
}

func (w worker) MapInput(ctx context.Context, logger *zap.Logger, r controller.QRuntime, md controller.ReducedResourceMetadata) ([]resource.Pointer, error) {
	w.waker.Reached()

	return w.QController.MapInput(ctx, logger, r, md)
}

// relay has no primary input, and so is never asked to reconcile.
type relay struct {
	controller.QController

	waker *Waker
}

func (r relay) Name() string {
	return r.QController.Name() + "Relay"
}

func (r relay) Settings() controller.QSettings {
	return controller.QSettings{Inputs: xslices.Filter(r.QController.Settings().Inputs, isRelayed)}
}

// MapInput runs once the runtime's cache has the change, so the woken ID will see it.
func (r relay) MapInput(ctx context.Context, logger *zap.Logger, rt controller.QRuntime, md controller.ReducedResourceMetadata) ([]resource.Pointer, error) {
	targets, err := r.QController.MapInput(ctx, logger, rt, md)
	for _, target := range targets {
		r.waker.Wake(target.ID())
	}

	return nil, err
}
