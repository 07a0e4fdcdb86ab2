// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// firstEndpoints waits until each machine's patch announces something, and returns the first endpoint of each.
func firstEndpoints(env *harness.Env, machines ...string) map[string]netip.AddrPort {
	endpoints := map[string]netip.AddrPort{}

	for _, id := range machines {
		endpoints[id] = env.WaitEndpoints(id)[0]
	}

	return endpoints
}

func announcedPorts(env *harness.Env, machines ...string) []uint16 {
	var ports []uint16

	for _, endpoint := range firstEndpoints(env, machines...) {
		ports = append(ports, endpoint.Port())
	}

	return ports
}

func TestAMachineWaitsForAFullPool(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(tenPorts)

	before := firstEndpoints(env, env.RequestMachines("ten", 10)...)
	eleventh := env.RequestMachines("eleventh", 1)[0]

	full := env.WaitReason(eleventh, resources.ReasonPoolFull)
	assert.Contains(t, full.Message, `52000-52009 of the pool "public"`)
	assert.Contains(t, full.Cure, "Widen `ports`")
	assert.Len(t, env.Services(), 10)

	gone := env.DeleteOneMachine("ten")
	env.WaitEndpoints(eleventh, before[gone].String())

	delete(before, gone)
	assert.Equal(t, before, firstEndpoints(env, env.Machines("ten")...))
}

func TestReservedPortsGoToTheirSetOnly(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(strings.Replace(tenPorts, "expose:", "expose:\n  - {machineSet: prod, ports: 52000-52002}", 1))

	asking := env.RequestMachines("asking", 1, harness.ProviderData("kubespan: {expose: true, ports: 52002-52004}"))
	assert.Equal(t, []uint16{52003}, announcedPorts(env, asking...), "the rule wins 52002")
	assert.ElementsMatch(t, []uint16{52005, 52006}, announcedPorts(env, env.RequestMachines("other", 2)...))

	for range 2 {
		assert.ElementsMatch(t, []uint16{52000, 52001, 52002}, announcedPorts(env, env.RequestMachines("prod", 3)...))
		env.DeleteSet("prod")
	}

	env.DeleteSet("asking")
	env.WaitReleased(asking[0])

	added, _ := env.Scale("other", 4)
	assert.ElementsMatch(t, []uint16{52003, 52004}, announcedPorts(env, added...), "provider data reserves only while its set has requests")
}

// The claim is what decides: here another instance takes the port between our choice and our create.
func TestAPortThatAnotherInstanceClaimsFirstIsNotUsed(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	rival := env.RequestMachines("rival", 1, harness.ProviderData("kubespan: {expose: false}"))[0]

	var once sync.Once

	env.StandIn.AddHook(func(ctx context.Context, call sandbox.Call, next func() error) error {
		if call.Verb == sandbox.Create && call.ID == resources.ClaimID(52000) {
			once.Do(func() { assert.NoError(t, plantClaim(ctx, env, rival, 52000)) })
		}

		if call.Verb == sandbox.Update && call.ID == resources.ClaimID(52000) {
			claim, err := sandbox.Decode(call.Resource)
			assert.NoError(t, err)
			assert.Contains(t, fmt.Sprint(claim.Spec()), rival, "another machine took the claim for its own")
		}

		return next()
	})

	env.Embed(tenPorts)

	env.WaitEndpoints(env.RequestMachines("set", 1)[0], "203.0.113.10:52001")
	env.WaitEndpoints(rival, "203.0.113.10:52000")
}

func TestAClaimThatIsNotBoundIsReleased(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.Embed(tenPorts)

	id := env.RequestMachines("set", 1)[0]
	env.WaitEndpoints(id, "203.0.113.10:52000")

	require.NoError(t, plantClaim(t.Context(), env, id, 52005))
	env.WaitGone(resources.NewAllocatedEndpoint(env.Provider, resources.ClaimID(52005)).Metadata())

	assert.Len(t, env.Claims(id), 1)
	env.WaitEndpoints(id, "203.0.113.10:52000")
}

// plantClaim creates an unbound claim in the pool of tenPorts, as an instance would that then died.
func plantClaim(ctx context.Context, env *harness.Env, request string, port uint16) error {
	claim := resources.NewAllocatedEndpoint(env.Provider, resources.ClaimID(port))
	claim.Metadata().Labels().Set(resources.LabelMachineRequest, request)

	*claim.TypedSpec() = resources.AllocatedEndpointSpec{
		MachineRequest: request, Pool: "public", Port: port,
		Frozen: resources.FrozenSettings{
			Type: resources.PoolLoadBalancer, LoadBalancer: "metallb", Share: resources.SharePool, Address: []netip.Addr{netip.MustParseAddr("203.0.113.10")},
		},
		Settings: resources.Settings{Selector: map[string]string{"vm.kubevirt.io/name": request}},
	}

	return env.State.Create(ctx, claim, state.WithCreateOwner(resources.ClaimOwner(request)))
}

func TestAHangingMachineHoldsUpNoOther(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	hanging, release := make(chan struct{}, 100), make(chan struct{})

	env.StandIn.AddHook(func(ctx context.Context, call sandbox.Call, next func() error) error {
		if call.By(env.ProviderKey) && call.IsWrite() && strings.HasPrefix(call.ID, env.Provider.PatchID("slow")) {
			hanging <- struct{}{}

			select {
			case <-release:
			case <-ctx.Done():
			}
		}

		return next()
	})

	env.Embed(tenPorts)

	slow := env.RequestMachines("slow", 4)
	env.WaitTrue("the slow machines' writes to hang", func() bool { return len(hanging) >= len(slow) })

	assert.Len(t, firstEndpoints(env, env.RequestMachines("quick", 2)...), 2)
	assert.Len(t, hanging, len(slow), "the others did not have to wait for a timeout")

	close(release)
	firstEndpoints(env, slow...)
}

func TestSelection(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t) // a real Omni refuses Talos 1.7 itself
	env.Embed(strings.Replace(tenPorts, `"*"`, `"ruled-*"`, 1))

	ignored := slices.Concat(
		env.RequestMachines("unruled", 1, harness.ProviderData("cores: 2")),
		env.RequestMachines("ruled-out", 1, harness.ProviderData("kubespan: {expose: false}")),
	)

	for i, test := range []struct {
		option  harness.SetOption
		reason  resources.Reason
		message string
	}{
		{harness.ProviderData("kubespan: {expoze: true}"), resources.ReasonInvalidProviderData, "expose"},
		{harness.ProviderData("kubespan: {pool: private}"), resources.ReasonUnknownPool, `"private"`},
		{harness.TalosVersion("1.7.6"), resources.ReasonUnsupportedTalos, "Talos 1.7"},
	} {
		id := env.RequestMachines(fmt.Sprint("ruled-bad", i), 1, test.option)[0]
		condition := env.WaitReason(id, test.reason)

		assert.Contains(t, condition.Message, test.message)
		assert.NotEmpty(t, condition.Cure)
		assert.False(t, env.HasPatchRequest(id))
	}

	env.WaitEndpoints(env.RequestMachines("opted-in", 1, harness.ProviderData("cores: 2\nkubespan: {expose: true}"))[0], "203.0.113.10:52000")
	assert.Len(t, env.Services(), 1)

	for _, exposure := range env.Exposures() {
		assert.NotContains(t, ignored, exposure.Metadata().ID())
	}
}

func TestTheServiceComesEarlyAndThePatchOnceTheMachineHasJoined(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(tenPorts)
	env.VMProvider.HoldUUIDs("set")

	id := env.RequestMachines("set", 1)[0]
	env.WaitService(id)
	env.WaitReason(id, resources.ReasonWaitingForMachine)
	assert.False(t, env.HasPatchRequest(id))

	require.NoError(t, env.VMProvider.ReleaseUUIDs(t.Context(), "set"))
	env.WaitEndpoints(id, "203.0.113.10:52000")
}

func TestTheProviderKeyWritesOnlyAFormThatIsKnownToBeSafe(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.Embed(tenPorts + "kubespan: {mtu: 1320, hideLocalEndpoints: true}\n")

	old := env.RequestMachines("old", 1, harness.TalosVersion("1.12.4"))[0]
	assert.Contains(t, env.WaitPatch(old), "kubespan:\n      enabled: true\n      mtu: 1320\n      filters:")

	current := env.RequestMachines("current", 1, harness.TalosVersion("1.13.3"))[0]
	assert.NotRegexp(t, "KubeSpanConfig|kubespan:", env.WaitPatch(current))
	env.WaitReason(current, resources.ReasonKubeSpanNotEnabled)
	env.WaitReason(current, resources.ReasonSettingNotApplied)

	env.WaitExposure(old, harness.InPhase(resources.PhaseAnnounced))

	upgraded := sandbox.RequestSet{ID: "old", ProviderID: string(env.Provider), TalosVersion: "1.13.3"}
	require.NoError(t, env.StandIn.SeedMachine(t.Context(), upgraded, "old-joiner", "uuid"))
	assert.Contains(t, env.WaitPatch("old-joiner"), "kubespan:\n      enabled: true", "it inherits the form of its set")
}
