// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"context"
	"slices"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// index is what one runtime's watches have shown of all machines.
type index struct {
	ledger *allocator.Ledger
	census *census
}

// FollowKubernetes returns once the Services have been listed, as an incomplete list would make taken ports look free.
// It reports false if the context ends first.
func (r *Reconciler) FollowKubernetes(ctx context.Context, wg *sync.WaitGroup) bool {
	if r.cache == nil {
		return true
	}

	wg.Go(func() { r.cache.Run(ctx) })

	if !r.cache.WaitForSync(ctx) {
		return false
	}

	r.listed.Store(true)
	r.kubernetesChanged()

	return true
}

// FollowOmni starts a new index for a runtime that watches the kinds. It returns the state for that runtime, and what to call at its end.
func (r *Reconciler) FollowOmni(kinds []resource.Kind) (state.State, func()) {
	idx := &index{
		ledger: allocator.New(r.Provider, r.Config, kinds, r.PortFreed),
		census: newCensus(func(machineSet string) { r.Waker.Notify(topicSet(machineSet)) }),
	}
	r.index.Store(idx)

	return omnistate.Tap(r.Omni, func(event state.Event) {
		idx.census.observe(event)
		idx.ledger.Observe(event)
	}), func() { r.index.Store(nil) }
}

// PortFreed wakes the machines that wait for a port.
func (r *Reconciler) PortFreed() {
	r.Waker.Notify(topicFreePort)
}

func (r *Reconciler) completeIndex(ctx context.Context) (*index, error) {
	idx := r.index.Load()

	select {
	case <-idx.ledger.Synced():
		return idx, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Sweep wakes the machines that a runtime does not list at its start: those that were deleted while we were down.
func (r *Reconciler) Sweep(ctx context.Context, caches omnistate.Reader) error {
	idx, err := r.completeIndex(ctx)
	if err != nil {
		return err
	}

	requests := slices.Concat(idx.ledger.Requests(), idx.census.requests(""), r.orphans.IDs())

	if r.cache != nil {
		for _, svc := range r.cache.Services() {
			requests = append(requests, requestOf(svc))
		}
	}

	slices.Sort(requests)

	for _, request := range slices.Compact(requests) {
		status, err := omnistate.Find(ctx, caches, infra.NewMachineRequestStatus(request))
		if err != nil {
			return err
		}

		if status == nil {
			r.Waker.Wake(request)
		}
	}

	return nil
}

// MachinesOf returns the machines that a change of a set's move concerns.
func (r *Reconciler) MachinesOf(machineSet string) []resource.ID {
	return r.index.Load().census.requests(machineSet)
}

func (r *Reconciler) kubernetesChanged() {
	// Each informer calls this, and an error that was read earlier must not be reported later.
	r.healthMu.Lock()
	defer r.healthMu.Unlock()

	switch err := r.cache.Err(); {
	case err != nil:
		r.OnKubernetes(err)
	case r.listed.Load():
		r.OnKubernetes(nil)
		r.Waker.Notify(topicKubernetes)
	}
}

func (r *Reconciler) serviceChanged(old, current *corev1.Service) {
	var oldPorts, ports []uint16

	if current != nil {
		ports = service.OutsidePorts(current)
		r.wakeFor(current)

		for _, endpoint := range service.ClusterEndpoints(current) {
			r.Waker.Notify(topicEndpoint(endpoint))
		}
	}

	if old == current { // only its slices or Events have changed
		return
	}

	if old != nil {
		oldPorts = service.OutsidePorts(old)
		r.wakeFor(old)
	}

	for _, port := range slices.Concat(oldPorts, ports) {
		r.Waker.Notify(topicPort(port))

		if !slices.Contains(ports, port) {
			r.Waker.Notify(topicFreePort)
		}
	}
}

func (r *Reconciler) wakeFor(svc *corev1.Service) {
	r.Waker.Wake(requestOf(svc))
	r.Waker.Notify(topicLabel(svc.Labels[resources.LabelMachineRequest]))
}

func requestOf(svc *corev1.Service) resource.ID {
	if claim, ok := service.ClaimOf(svc); ok {
		return claim.MachineRequest
	}

	return svc.Labels[resources.LabelMachineRequest]
}

// Metrics returns the figures for a scrape, or false while the index is not complete.
func (r *Reconciler) Metrics() (metrics.Snapshot, bool) {
	idx := r.index.Load()
	if idx == nil {
		return metrics.Snapshot{}, false
	}

	select {
	case <-idx.ledger.Synced():
	default:
		return metrics.Snapshot{}, false
	}

	snapshot := metrics.Snapshot{PoolPorts: map[string]int{}, PoolClaims: idx.ledger.ClaimsByPool(), OrphanedServices: len(r.orphans.IDs())}
	snapshot.Machines, snapshot.Moves = idx.census.counts()

	for name, pool := range r.Config.Pools {
		snapshot.PoolClaims[name] += 0

		if !pool.Ports.IsZero() {
			snapshot.PoolPorts[name] = pool.Ports.Len()
		}
	}

	return snapshot, true
}
