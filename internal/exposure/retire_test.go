// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func (s site) advertise(host int) {
	pool := s.Config.Pools["default"]
	pool.Advertise = []config.Host{config.Host(fmt.Sprintf("198.51.100.%d", host))}
	s.Config.Pools["default"] = pool
}

// moveThrough has the pool advertise each of the addresses 198.51.100.N in turn, and returns the machine afterwards.
func (s site) moveThrough(id resource.ID, hosts ...int) observed {
	for _, host := range hosts {
		s.advertise(host)
		// An edit takes a restart, which forgets the back-offs.
		s.Reconciler = NewReconciler(s.t.Context(), s.Options)

		require.NoError(s.t, s.run(id, false).Err)
	}

	return s.read(id)
}

func TestARetiredEndpointStaysBehindTheCurrentOne(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	s.serve("a")

	moved := s.moveThrough("a", 1, 2)
	assert.Equal(t, endpoints("198.51.100.2:52000", "198.51.100.1:52000", "203.0.113.1:52000"), moved.announced())
	assert.Equal(t, endpoints("198.51.100.2:52000"), moved.status().Endpoints)

	back := s.moveThrough("a", 1)
	assert.Equal(t, moved.announced(), back.announced(), "only the order has changed")
	assert.Equal(t, endpoints("198.51.100.1:52000"), back.status().Endpoints)
	assert.Equal(t, endpoints("198.51.100.2:52000", "203.0.113.1:52000"), back.status().Retired)

	s.destroy(back.exposure)
	require.NoError(t, s.run("a", false).Err)
	assert.ElementsMatch(t, moved.announced(), s.read("a").announced(), "after the exposure is lost")

	s.Config.KubeSpan.KeepRetired = new(false)
	assert.Equal(t, endpoints("198.51.100.3:52000"), s.moveThrough("a", 3).announced())
}

func TestOneMachineOfASetAnHourWithdrawsItsOldestEndpoint(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	s.serve("a")
	s.serve("b")

	first := s.moveThrough("a", 1, 2, 3, 4, 5)
	assert.Equal(t, endpoints("198.51.100.4:52000", "198.51.100.3:52000", "198.51.100.2:52000", "198.51.100.1:52000"), first.status().Retired)
	assert.Len(t, first.announced(), 5)

	// A restart knows of the turn from the exposure.
	s.idx.census = newCensus(func(string) {})
	s.idx.census.observe(state.Event{Type: state.Created, Resource: first.exposure})

	assert.Len(t, s.moveThrough("b", 1, 2, 3, 4, 5).status().Retired, 5)
	assert.InDelta(t, time.Hour, s.run("b", false).Recheck, float64(10*time.Minute))

	s.idx.census.turns["cp"] = turn{start: time.Now().Add(-time.Hour), request: "a"}

	assert.NotContains(t, s.moveThrough("b", 5).announced(), endpoints("203.0.113.1:52001")[0])
	assert.Len(t, s.moveThrough("a", 6).status().Retired, 5, "it is b's turn")
}

func TestARetiredEndpointGoesOnceItIsAnotherMachines(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	s.serve("a")
	s.moveThrough("a", 1)

	other := resources.NewAllocatedEndpoint(provider, "udp-52000-203.0.113.1")
	*other.TypedSpec() = resources.AllocatedEndpointSpec{MachineRequest: "b", Port: 52000, Endpoints: endpoints("203.0.113.1:52000")}
	require.NoError(t, other.Metadata().SetOwner(resources.ClaimOwner("b")))
	s.idx.ledger.Observe(state.Event{Type: state.Created, Resource: other})

	assert.Len(t, s.moveThrough("a", 1).announced(), 2, "the ledger may be behind")

	require.NoError(t, s.Omni.Create(t.Context(), other, state.WithCreateOwner(resources.ClaimOwner("b"))))
	assert.Equal(t, endpoints("198.51.100.1:52000"), s.moveThrough("a", 1).announced())
}

func TestAStaleClaimDoesNotBringARetiredEndpointBack(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	s.serve("a")

	old := s.moveThrough("a", 1)
	seen := s.moveThrough("a", 2)

	// A load balancer moves an address with no change of the settings, or of their copy.
	s.advertise(1)
	seen.cached, seen.claims = true, old.claims
	seen.patch.Metadata().Annotations().Set(resources.AnnotationClaim, old.patch.Metadata().Annotations().Raw()[resources.AnnotationClaim])

	runtime := owned.New(s.Omni, resources.ExposureOwner)

	require.ErrorIs(t, s.pass(t.Context(), runtime, s.idx, seen, s.writers(runtime, seen)).Err, step.ErrStale)
	assert.Equal(t, endpoints("198.51.100.2:52000"), s.read("a").status().Endpoints)
}

func TestAStaleCacheWithdrawsNoClusterEndpoint(t *testing.T) {
	t.Parallel()

	server, err := kubeserver.Start(t.Context(), kubeserver.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Stop()) })

	s := newSite(t, balanced)
	s.Kube, err = kube.NewClient(server.RESTConfig(), metav1.NamespaceDefault, false, s.Logger)
	require.NoError(t, err)

	claim := allocator.Claim{MachineRequest: "b", Port: 52000}
	claim.Frozen.Type, claim.Settings.Selector = resources.PoolLoadBalancer, map[string]string{"vm": "b"}

	services := server.Client().CoreV1().Services(metav1.NamespaceDefault)
	other, err := services.Create(t.Context(), service.ForMachine(provider, claim, nil), metav1.CreateOptions{})
	require.NoError(t, err)

	around := s.viewOf("a", s.idx)
	around.cache = s.Kube.NewCache(kube.CacheOptions{Label: resources.LabelMachineRequest, OnService: func(_, _ *corev1.Service) {}, OnHealth: func() {}})

	// The cache stops once it has the Service.
	ctx, stop := context.WithCancel(t.Context())

	go func() {
		defer stop()

		around.cache.WaitForSync(ctx)
	}()

	around.cache.Run(ctx)

	announced := service.ClusterEndpoints(other)
	require.NotEmpty(t, announced)

	taken, err := othersClusterEndpoints(t.Context(), around, announced)
	require.NoError(t, err)
	assert.Equal(t, announced, taken)

	taken, err = othersClusterEndpoints(ctx, around, announced)
	require.ErrorIs(t, err, context.Canceled, "it is tried again")
	assert.Empty(t, taken)

	require.NoError(t, services.Delete(t.Context(), other.Name, metav1.DeleteOptions{}))

	taken, err = othersClusterEndpoints(t.Context(), around, announced)
	require.NoError(t, err)
	assert.Empty(t, taken)
}

func TestTheWarningOfAFlappingAddressIsNeverTheOnlyChange(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	before := s.serve("a").exposure.Metadata().Version()

	s.returns.Count("a")
	require.Positive(t, s.returns.Wait("a"))
	require.NoError(t, s.run("a", false).Err)
	assert.Equal(t, before, s.read("a").exposure.Metadata().Version(), "another instance would take it off")

	s.advertise(1)
	require.NoError(t, s.run("a", false).Err)

	warnings := s.read("a").status().Warnings
	assert.Equal(t, resources.ReasonAddressFlapping, warnings[len(warnings)-1].Reason)
}
