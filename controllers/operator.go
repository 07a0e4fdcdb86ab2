// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"golang.org/x/sync/errgroup"

	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// firstSightTimeout bounds how long machines wait at start for the view of their clusters. Without it they stand as they are.
	firstSightTimeout = 5 * time.Second
	operatorWorkers   = 8
)

// operator runs what needs the Operator key. It has a runtime of its own, so that a bad key holds up no endpoint.
type operator struct {
	*environment

	wakeMachine func(resource.ID)
	// waiting has the requests that were decided without a view.
	waiting sync.Map
	// view is nil unless it is complete and follows Omni.
	view atomic.Pointer[kubespan.View]
}

// startOperator returns once the clusters can be seen, the first try has failed, or its time is up.
func startOperator(ctx context.Context, wg *sync.WaitGroup, env *environment, wakeMachine func(resource.ID)) kubespan.Chooser {
	o := &operator{environment: env, wakeMachine: wakeMachine}

	env.health.set(sourceOperator, errNotListed)

	firstTry, tried := context.WithTimeout(ctx, firstSightTimeout)

	wg.Go(func() {
		env.keepRunning(ctx, sourceOperator, func(ctx context.Context) error {
			defer tried()

			return o.run(ctx, tried)
		})
	})

	<-firstTry.Done()

	return o
}

// run runs the cluster patch and machine labels controllers until a watch breaks.
func (o *operator) run(ctx context.Context, onSight func()) error {
	var (
		clusterWaker = wake.New("clusters")
		view         = kubespan.New(o.provider, o.cfg.KubeSpan, o.wakeMachine, clusterWaker.Wake)
		labels       = newLabelsController(o.environment)
		listed       = make(chan struct{})
	)

	group, ctx := errgroup.WithContext(ctx)

	group.Go(func() error {
		defer o.view.Store(nil)

		err := omnistate.Follow(ctx, o.operator, kubespan.Kinds(o.provider), func(event state.Event) {
			view.Observe(event)
			labels.observe(event)
		}, func() {
			o.view.Store(view)

			for request := range o.waiting.Range {
				o.waiting.Delete(request)
				o.wakeMachine(fmt.Sprint(request))
			}

			view.WakeExposed()
			o.health.set(sourceOperator, nil)
			onSight()
			close(listed)
		})

		return fmt.Errorf("the operator key %w", err)
	})

	group.Go(func() error {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-listed:
		}

		cached := []resource.Kind{omni.NewMachineLabels("").Metadata(), omni.NewCluster("").Metadata()}

		return o.runControllers(ctx, labels.waker.Wrap(clusterWaker.Wrap(o.operator)), cached,
			labels, &clusterPatchController{environment: o.environment, view: view, waker: clusterWaker})
	})

	return group.Wait()
}

// Choose implements kubespan.Chooser.
func (o *operator) Choose(machine kubespan.Machine) (kubespan.Setup, []resources.Condition) {
	if o.view.Load() == nil {
		o.waiting.Store(machine.RequestID, nil)
	}

	if view := o.view.Load(); view != nil {
		return view.Choose(machine)
	}

	return kubespan.ChooseWhileDisconnected(machine, o.cfg.KubeSpan)
}
