// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"golang.org/x/sync/errgroup"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/exposure"
	"github.com/omni-kubespan/omni-kubespan/internal/installation"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/internal/tunnel"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
)

const (
	// firstListTimeout bounds how long machines wait at start for the summaries of their clusters. Without them they stay as they are.
	firstListTimeout = 5 * time.Second
	operatorWorkers  = 8
)

// operator runs what needs the operator key. It has a runtime of its own, so that a bad key holds up no endpoint.
type operator struct {
	env         *environment
	chooser     kubespan.Chooser
	wakeMachine func(resource.ID)
	wakeSet     func(resource.ID)
	// The limiters outlive a runtime.
	patchLimiter, labelsLimiter *throttle.Limiter
}

// startOperator returns once the clusters are listed, the first try has failed, or its time is up.
func startOperator(ctx context.Context, wg *sync.WaitGroup, env *environment, wakeMachine, wakeSet func(resource.ID)) kubespan.Chooser {
	o := operator{
		env:           env,
		chooser:       kubespan.WithOperator(env.Config.KubeSpan),
		wakeMachine:   wakeMachine,
		wakeSet:       wakeSet,
		patchLimiter:  throttle.New(throttle.ObjectBurst),
		labelsLimiter: throttle.New(throttle.StatusBurst),
	}

	firstTry, tried := context.WithTimeout(ctx, firstListTimeout)

	wg.Go(func() {
		env.keepRunning(ctx, sourceOperator, func(ctx context.Context) error {
			defer tried()

			return o.run(ctx, tried)
		})
	})

	<-firstTry.Done()

	return o.chooser
}

// followNeighbors returns a channel that is closed once other providers' claims are listed, the first try has failed, or its time is up.
func followNeighbors(ctx context.Context, wg *sync.WaitGroup, env *environment, machines *exposure.Reconciler) <-chan struct{} {
	firstTry, tried := context.WithTimeout(ctx, firstListTimeout)

	wg.Go(func() {
		machines.Neighbors.Run(ctx, installation.NeighborOptions{
			Operator: env.operator, Logger: env.Logger, Provider: env.Provider, Pools: installation.PoolsOf(env.Config), OnTried: tried, OnFree: machines.PortFreed,
		})
	})

	return firstTry.Done()
}

// run fills the indexes, and then runs the cluster patch, machine labels and tunnel controllers until a watch breaks.
// The indexes watch past the runtime, whose cache would keep every user's patch and every machine's status.
func (o operator) run(ctx context.Context, onListed func()) error {
	var (
		env         = o.env
		index       = kubespan.NewIndex(env.Provider, env.Config.KubeSpan.Enable, o.wakeMachine, o.wakeSet)
		labelsWaker = wake.New("labels")
		labelIndex  = kubespan.NewLabelIndex(labelsWaker.Wake)
		tunnelWaker = wake.New("tunnels")
		tunnelIndex = kubespan.NewTunnelIndex(env.Provider, tunnelWaker.Wake)
		withLocal   = kubespan.WithLocal(index.Wrap(env.operator), kubespan.TunnelNamespace, env.tunnels)
		st          = labelsWaker.Wrap(omnistate.Tap(withLocal, func(state.Event) {}))
	)

	clusterPatch := &clusterPatchController{
		provider: env.Provider,
		cfg:      env.Config.KubeSpan,
		logger:   env.Logger,
		clusters: env.operator,
		patches:  omnistate.Throttle(owned.New(env.operator, env.Provider.ClusterPatchOwner()), o.patchLimiter),
		unowned:  omnistate.Throttle(owned.New(env.operator, ""), o.patchLimiter),
		limiter:  o.patchLimiter,
	}

	machineLabels := &machineLabelsController{
		provider:    env.Provider,
		wanted:      labelIndex,
		wantedInput: labelsWaker.Input(),
		labels:      omnistate.Throttle(owned.New(env.operator, ""), o.labelsLimiter),
	}

	observe := func(event state.Event) {
		index.Observe(event)
		labelIndex.Observe(event)
		tunnelIndex.Observe(event)
	}

	group, ctx := errgroup.WithContext(ctx)

	group.Go(func() error {
		defer o.chooser.Disconnect()

		return fmt.Errorf("the operator key %w", omnistate.Follow(ctx, st, index.Kinds(), observe, func() {
			o.chooser.Connect(index)
			env.health.set(sourceOperator, nil)
			onListed()

			group.Go(func() error {
				return env.runControllers(ctx, st, []resource.Kind{omni.NewMachineLabels("").Metadata()}, clusterPatch, machineLabels)
			})
			group.Go(func() error {
				return o.followTunnels(ctx, group, tunnelWaker.Wrap(withLocal), tunnelIndex, tunnelWaker.Input())
			})
		}))
	})

	return group.Wait()
}

// followTunnels runs the tunnel controller once the machines' configs are listed. They are many and large, so nothing else waits for them.
func (o operator) followTunnels(ctx context.Context, group *errgroup.Group, st state.State, index *kubespan.TunnelIndex, woken controller.Input) error {
	env, interval := o.env, o.env.Config.KubeSpan.PeerInterval
	tunnels := &tunnelController{machines: index, machinesInput: woken, schedule: tunnel.Schedule(interval)}

	if interval != config.Never {
		tunnels.readPeers = env.readPeers
	}

	defer env.followsTunnels.Store(false)

	return fmt.Errorf("the operator key %w", omnistate.Follow(ctx, st, index.Kinds(), index.Observe, func() {
		env.followsTunnels.Store(true)
		group.Go(func() error { return env.runControllers(ctx, st, nil, tunnels) })
	}))
}

// countTunnels adds nothing while the statuses go stale.
func (env *environment) countTunnels(snapshot *metrics.Snapshot) {
	statuses, err := safe.StateList[*kubespan.TunnelStatus](context.Background(), env.tunnels, kubespan.NewTunnelStatus("").Metadata())
	if err != nil || !env.followsTunnels.Load() {
		return
	}

	snapshot.Tunnels, snapshot.ControlPlanes = map[metrics.InCluster]int{}, map[metrics.InCluster]int{}

	for res := range statuses.All() {
		status := res.TypedSpec()
		snapshot.Tunnels[metrics.InCluster{Cluster: status.Cluster, State: string(status.Reason())}]++

		if status.ControlPlane {
			snapshot.ControlPlanes[metrics.InCluster{Cluster: status.Cluster, State: string(status.Reach())}]++
		}
	}
}

func apply(ctx context.Context, writer omnistate.Writer, write kubespan.Write) error {
	switch {
	case write.Resource == nil:
		return nil
	case write.Destroy:
		return omnistate.Destroy(ctx, writer, write.Resource.Metadata())
	default:
		return omnistate.Save(ctx, writer, write.Resource)
	}
}
