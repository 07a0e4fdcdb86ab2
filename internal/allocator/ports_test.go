// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/ensure"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

var (
	threePorts = config.PortRange{First: 52000, Last: 52002}
	endpoint   = netip.MustParseAddrPort("203.0.113.10:52000")
)

// watched is a ledger that counts how often it has said that a port may be free.
type watched struct {
	*allocator.Ledger

	freed int
}

func watch(existing ...resource.Resource) *watched {
	w := &watched{}
	w.Ledger = allocator.New(provider, config.Default(), nil, func() { w.freed++ })

	for _, res := range existing {
		w.put(res)
	}

	return w
}

func (w *watched) put(res resource.Resource) {
	w.Observe(state.Event{Type: state.Updated, Resource: res})
}

func (w *watched) destroy(res resource.Resource) {
	w.Observe(state.Event{Type: state.Destroyed, Resource: res})
}

func claimOn(request string, port uint16, endpoints ...netip.AddrPort) *resources.AllocatedEndpoint {
	claim := resources.NewAllocatedEndpoint(provider, resources.ClaimID(port))
	*claim.TypedSpec() = allocator.Claim{MachineRequest: request, Pool: "default", Port: port, Endpoints: endpoints}

	return claim
}

func exposureOn(request string, port uint16) *resources.KubeSpanExposure {
	exposure := resources.NewKubeSpanExposure(provider, request)
	exposure.TypedSpec().Claims = []resource.ID{resources.ClaimID(port)}

	return exposure
}

// patchOn announces the endpoint, and has a copy of the request's claim.
func patchOn(id, request string, port uint16, poolType resources.PoolType) *infra.ConfigPatchRequest {
	claim := allocator.Claim{MachineRequest: request, Port: port, Frozen: resources.FrozenSettings{Type: poolType}}

	patch := infra.NewConfigPatchRequest(id)
	patch.Metadata().Annotations().Set(resources.AnnotationClaim, allocator.EncodeClaim(claim))
	ensure.NoError(patch.TypedSpec().Value.SetUncompressedData(fmt.Appendf(nil, "apiVersion: v1alpha1\nkind: KubeSpanEndpointsConfig\nextraAnnouncedEndpoints: [%q]\n", endpoint)))

	return patch
}

func requestFor(id string, of resources.Provider, providerData string) *infra.MachineRequest {
	request := infra.NewMachineRequest(id)
	request.Metadata().Labels().Set(omni.LabelInfraProviderID, string(of))
	request.Metadata().Labels().Set(omni.LabelMachineRequestSet, "set")
	request.TypedSpec().Value.TalosVersion, request.TypedSpec().Value.ProviderData = "v1.12.4", providerData

	return request
}

func TestWhatHoldsAPort(t *testing.T) {
	t.Parallel()

	for name, test := range map[string]struct {
		resource         resource.Resource
		holds, announces bool
	}{
		"a claim":                   {claimOn("a", 52000), true, false},
		"a claim with its endpoint": {claimOn("a", 52000, endpoint), true, true},
		"an exposure":               {exposureOn("a", 52000), true, false},
		"a patch request":           {patchOn(provider.PatchID("a"), "a", 52000, resources.PoolStatic), true, false},
		"an External patch request": {patchOn(provider.PatchID("a"), "a", 0, resources.PoolExternal), false, true},
		"a copy under another ID":   {patchOn("copy", "a", 52000, resources.PoolStatic), false, false},
		"a patch with no claim":     {infra.NewConfigPatchRequest(provider.PatchID("a")), false, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			ledger := watch(test.resource, test.resource)
			_, announced := ledger.Announcer(endpoint, "b")
			_, announcedByAnother := ledger.Announcer(endpoint, "a")

			assert.Equal(t, test.holds, ledger.HeldByOther(52000, "b"))
			assert.Equal(t, test.announces, announced)
			assert.False(t, ledger.HeldByOther(52000, "a") || announcedByAnother, "a request is not in its own way")
			assert.Zero(t, ledger.freed, "an event that changes nothing wakes nobody")

			ledger.destroy(test.resource)

			assert.Empty(t, ledger.Requests())
			assert.Equal(t, 3, ledger.Unheld(threePorts))
			assert.Equal(t, test.holds || test.announces, ledger.freed == 1)
		})
	}
}

func TestAnEndpointThatIsGivenUpWakesWhoWaitsForIt(t *testing.T) {
	t.Parallel()

	ledger := watch(claimOn("a", 52000, endpoint))
	ledger.put(claimOn("a", 52000, netip.MustParseAddrPort("203.0.113.11:52000")))

	_, announced := ledger.Announcer(endpoint, "b")
	assert.False(t, announced)
	assert.Equal(t, 1, ledger.freed)
}

func TestAChoiceHoldsUntilItIsSettled(t *testing.T) {
	t.Parallel()

	ledger, machine := watch(), machineOf("a", "")
	choose := func(skip func(uint16) bool) uint16 {
		port, found := ledger.Choose(machine, threePorts, skip)
		require.True(t, found)

		return port
	}

	assert.EqualValues(t, 52000, choose(nil))
	assert.EqualValues(t, 52000, choose(nil), "a retry gets the same")
	assert.EqualValues(t, 52001, choose(func(port uint16) bool { return port == 52000 }))
	assert.Equal(t, []uint16{52000, 52002}, ledger.Available(machineOf("b", "").Sibling(), threePorts), "a request has one choice at a time")

	ledger.Settle(machine.RequestID, 52001)
	assert.True(t, ledger.HeldByOther(52001, "b"), "the watch may not have shown the claim yet")

	ledger.freed = 0
	ledger.Settle(machine.RequestID, 0)

	assert.Equal(t, 3, ledger.Unheld(threePorts))
	assert.Equal(t, 1, ledger.freed)
}

func TestProviderDataReservesPortsWhileARequestHasIt(t *testing.T) {
	t.Parallel()

	first, second := requestFor("first", provider, "kubespan: {ports: 52000}"), requestFor("second", provider, "kubespan: {ports: 52000}")
	ledger := watch(first, first, second, requestFor("foreign", "another", "kubespan: {ports: 52001}"))

	ledger.destroy(first)
	assert.Equal(t, []uint16{52001, 52002}, ledger.Available(machineOf("other", "").Sibling(), threePorts))
	assert.Zero(t, ledger.freed)

	ledger.destroy(second)
	assert.True(t, ledger.Allows(machineOf("other", "").Sibling(), 52000))
	assert.Equal(t, 1, ledger.freed)
}

func TestConcurrentChoicesDiffer(t *testing.T) {
	t.Parallel()

	var (
		ledger  = allocator.NewOffline(config.Default())
		chosen  = make([]uint16, 100)
		workers sync.WaitGroup
	)

	for i := range chosen {
		workers.Go(func() {
			chosen[i], _ = ledger.Choose(machineOf(fmt.Sprint(i), ""), config.PortRange{First: 1, Last: 100}, nil)
		})
	}

	workers.Wait()
	slices.Sort(chosen)

	for i, port := range chosen {
		require.EqualValues(t, i+1, port)
	}
}

// Claims, exposures and patch requests come, change and go in any order. The ledger must tell what those that exist say.
func TestTheLedgerDependsOnlyOnWhatExists(t *testing.T) {
	t.Parallel()

	type hold struct {
		request string
		port    uint16
	}

	requests := []string{"a", "b", "c"}

	for seed := range uint64(50) {
		var (
			random = rand.New(rand.NewPCG(seed, 0))
			ledger = watch()
			model  = map[[2]string]hold{}
		)

		for range 100 {
			next := hold{requests[random.IntN(3)], threePorts.First + uint16(random.IntN(3))}
			res := []resource.Resource{
				claimOn(next.request, next.port), exposureOn(next.request, next.port),
				patchOn(provider.PatchID(next.request), next.request, next.port, resources.PoolStatic),
			}[random.IntN(3)]
			key := [2]string{res.Metadata().Type(), res.Metadata().ID()}
			old, existed := model[key]

			if ledger.freed = 0; random.IntN(2) == 0 {
				model[key] = next
				ledger.put(res)
			} else {
				delete(model, key)
				ledger.destroy(res)
			}

			holds := slices.Collect(maps.Values(model))
			require.Equal(t, existed && !slices.Contains(holds, old), ledger.freed > 0, "seed %d: woken exactly when a request lets go of a port", seed)
			require.Equal(t, slices.ContainsFunc(holds, func(h hold) bool { return h.port == next.port && h.request != next.request }),
				ledger.HeldByOther(next.port, next.request), "seed %d", seed)

			claims, holders, total := map[string][]resource.ID{}, map[string]bool{}, 0

			for key, held := range model {
				holders[held.request] = true

				if key[0] == claimOn("", 0).Metadata().Type() {
					claims[held.request] = append(claims[held.request], key[1])
					total++
				}
			}

			require.ElementsMatch(t, slices.Collect(maps.Keys(holders)), ledger.Requests(), "seed %d", seed)
			require.ElementsMatch(t, claims[next.request], ledger.ClaimsOf(next.request), "seed %d", seed)
			require.Equal(t, total, ledger.ClaimsByPool()["default"], "seed %d", seed)
		}
	}
}
