// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/exposure"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// What a machine can wait for.
const (
	topicFreePort   wake.Topic = "free port"
	topicNodes      wake.Topic = "nodes"
	topicKubernetes wake.Topic = "kubernetes"
)

func topicHost(name string) wake.Topic { return wake.Topic("host " + name) }
func topicPort(port uint16) wake.Topic { return wake.Topic("port " + strconv.Itoa(int(port))) }

// machines is the part of the exposure controller that outlives a runtime: its view of Kubernetes and DNS, and who is woken by what.
type machines struct {
	*environment

	// cache is nil without a cluster.
	cache    *kube.Cache
	resolver *dns.Resolver
	waker    *wake.Waker
	// apiServers runs on the same runtime, whose caches it shares.
	apiServers *apiServerController
	chooser    kubespan.Chooser

	// current is the index of the runtime that runs now, if one does.
	current atomic.Pointer[allocator.Ledger]
	census  atomic.Pointer[exposure.Census]
	listed  atomic.Bool
	// orphans has the IDs of the requests whose Service this Omni knows nothing of.
	orphans sync.Map
	// maybeLate has the IDs of the requests for which takeBackLateService has failed, and must be tried again.
	maybeLate sync.Map
	// paused has the IDs of the requests that are not to ask for another node port yet.
	paused sync.Map
}

func newMachines(ctx context.Context, env *environment) (*machines, error) {
	m := &machines{environment: env, waker: wake.NewPaced("machines"), chooser: kubespan.WithoutOperator(env.cfg.KubeSpan)}
	m.resolver = dns.New(ctx, env.dns, func(name string) { m.waker.Notify(topicHost(name)) })

	if env.kube == nil {
		return m, nil
	}

	var err error

	m.cache, err = env.kube.NewCache(kube.CacheOptions{
		Label:     resources.LabelMachineRequest,
		Ports:     service.OutsidePorts,
		OnService: m.serviceChanged,
		OnNodes:   func() { m.waker.Notify(topicNodes) },
		OnHealth:  m.kubernetesChanged,
	})

	return m, err
}

// run runs the exposure controller until a watch breaks.
func (m *machines) run(ctx context.Context) error {
	kinds := []resource.Kind{
		infra.NewMachineRequest("").Metadata(),
		infra.NewMachineRequestStatus("").Metadata(),
		infra.NewConfigPatchRequest("").Metadata(),
		resources.NewKubeSpanExposure(m.provider, "").Metadata(),
		resources.NewAllocatedEndpoint(m.provider, "").Metadata(),
	}

	idx := allocator.New(m.provider, m.cfg, kinds, func() { m.waker.Notify(topicFreePort) })

	census := exposure.NewCensus()

	m.census.Store(census)
	m.current.Store(idx)
	defer m.current.Store(nil)

	ctrl := &exposureController{machines: m, index: idx, kinds: kinds}
	relay := exposureRelay{waker: m.waker, provider: m.provider, kinds: kinds}

	st := m.apiServers.waker.Wrap(m.waker.Wrap(omnistate.Tap(m.omni, func(event state.Event) {
		census.Observe(event)
		idx.Observe(event)
	})))

	return m.runControllers(ctx, st, slices.Concat(kinds, []resource.Kind{m.apiServers.kind()}), ctrl, relay, m.apiServers)
}

func (m *machines) kubernetesListed() {
	m.listed.Store(true)
	m.kubernetesChanged()
}

func (m *machines) kubernetesChanged() {
	switch err := m.cache.Err(); {
	case err != nil:
		m.health.set(sourceKubernetes, err)
	case m.listed.Load():
		m.health.set(sourceKubernetes, nil)
		m.waker.Notify(topicKubernetes)
	}
}

func (m *machines) serviceChanged(old, current *corev1.Service) {
	var oldPorts, ports []uint16

	if current != nil {
		ports = service.OutsidePorts(current)

		m.wakeFor(current)
	}

	if old == current { // only its slices or Events have changed
		return
	}

	if old != nil {
		oldPorts = service.OutsidePorts(old)

		m.wakeFor(old)
	}

	for _, port := range slices.Concat(oldPorts, ports) {
		m.waker.Notify(topicPort(port))

		if !slices.Contains(ports, port) {
			m.waker.Notify(topicFreePort)
		}
	}
}

// wakeFor wakes the request that a Service is for. Between runtimes there is no need: the next one starts with all of them.
func (m *machines) wakeFor(svc *corev1.Service) {
	if idx := m.current.Load(); idx != nil {
		m.waker.Wake(requestOf(idx, svc))
	}
}

func requestOf(idx *allocator.Ledger, svc *corev1.Service) resource.ID {
	if claim, ok := allocator.DecodeClaim(svc.Annotations); ok && resources.ServiceName(claim.MachineRequest) == svc.Name {
		return claim.MachineRequest
	}

	return idx.RequestOf(svc.Labels[resources.LabelMachineRequest])
}

func (m *machines) snapshot() (metrics.Snapshot, bool) {
	idx := m.current.Load()
	if idx == nil {
		return metrics.Snapshot{}, false
	}

	select {
	case <-idx.Synced():
	default:
		return metrics.Snapshot{}, false
	}

	snapshot := metrics.Snapshot{Machines: m.census.Load().ByStatus(), PoolPorts: map[string]int{}, PoolClaims: idx.ClaimsByPool()}

	for name, pool := range m.cfg.Pools {
		snapshot.PoolClaims[name] += 0

		if !pool.Ports.IsZero() {
			snapshot.PoolPorts[name] = pool.Ports.Len()
		}
	}

	for range m.orphans.Range {
		snapshot.OrphanedServices++
	}

	for range m.apiServers.orphans.Range {
		snapshot.OrphanedServices++
	}

	return snapshot, true
}
