// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const externalConfig = "{pools: {theirs: {type: External}}, expose: [{machineSet: prod}]}"

// laggard is a second active instance, whose view of Kubernetes can be held back.
type laggard struct {
	*harness.Embedded

	env      *harness.Env
	upstream http.RoundTripper
	proxy    *harness.KubeProxy
	key      sandbox.Key
	stalled  atomic.Bool
}

func runLaggard(t *testing.T, env *harness.Env, config string) *laggard {
	t.Helper()

	l := &laggard{env: env, key: env.NewKey(sandbox.RoleInfraProvider, 0)}
	l.proxy = env.NewKubeProxy(func(upstream http.RoundTripper) http.RoundTripper {
		l.upstream = upstream

		return l
	})
	l.Embedded = env.Embed(config, func(options *controllers.Options) {
		options.State, options.Kubernetes = env.StateAs(l.key), env.RESTConfig(l.proxy.Kubeconfig(env.KubeServer.Kubeconfig()))
	})
	l.WaitReady()

	return l
}

func (l *laggard) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := l.upstream.RoundTrip(r)
	if err == nil && r.URL.Query().Has("watch") {
		response.Body = laggardBody{ReadCloser: response.Body, stalled: &l.stalled, ended: r.Context().Done()}
	}

	return response, err
}

// waitLooked waits until the instance has been woken since the given number of its calls, and then for rest.
func (l *laggard) waitLooked(since int) {
	l.env.WaitTrue("the lagging instance to look", func() bool { return len(l.env.StandIn.Calls(l.key)) > since })
	l.env.Settle()
}

type laggardBody struct {
	io.ReadCloser

	stalled *atomic.Bool
	ended   <-chan struct{}
}

func (b laggardBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)

	if b.stalled.Load() {
		<-b.ended
	}

	return n, err
}

func TestTwoActiveInstancesAgree(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	env.Embed(tenPorts).WaitReady()
	env.Embed(tenPorts).WaitReady()

	agreeOn := func(machines int) {
		t.Helper()

		env.WaitTrue("ten machines to be announced, and the rest to wait", func() bool {
			counts := map[resources.Phase]int{}

			for _, exposure := range env.Exposures() {
				if spec := exposure.TypedSpec(); spec.Phase == resources.PhaseAnnounced || spec.Reason == resources.ReasonPoolFull {
					counts[spec.Phase]++
				}
			}

			return counts[resources.PhaseAnnounced] == 10 && counts[resources.PhasePending] == machines-10 && len(env.Exposures()) == machines
		})
		env.Settle()

		owners := map[netip.AddrPort]string{}

		for _, exposure := range env.Exposures() {
			if id := exposure.Metadata().ID(); exposure.TypedSpec().Phase == resources.PhaseAnnounced {
				endpoint := env.WaitEndpoints(id)[0]
				owners[endpoint] = id

				assert.EqualValues(t, endpoint.Port(), env.WaitService(id).Spec.Ports[0].Port)
			}
		}

		assert.Len(t, owners, 10)
		assert.Len(t, env.Claims(), 10)
		assert.Len(t, env.Services(), 10)
	}

	env.RequestMachines("prod", 14)
	agreeOn(14)

	env.Scale("prod", 10)
	agreeOn(10)
}

func TestAnInstanceWithoutKubernetesDoesNotMoveAnEndpointBack(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	first := env.Embed(lostConfig)
	id := env.RequestMachines("picked", 1)[0]

	env.SetIngress(id, "203.0.113.20")
	env.WaitEndpoints(id, "203.0.113.20:52015")

	second := runLaggard(t, env, lostConfig)

	second.proxy.Stop()
	second.WaitNotReady("failed to watch")

	env.SetIngress(id, "203.0.113.21")
	env.WaitEndpoints(id, "203.0.113.21:52015")
	first.Stop()

	env.WaitReason(id, resources.ReasonKubernetesUnavailable)
	env.Settle()
	env.WaitEndpoints(id, "203.0.113.21:52015")
}

func TestAStaleExternalServiceDoesNotMoveAnEndpointBack(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.Embed(externalConfig)

	id := env.RequestMachines("prod", 1)[0]

	env.AddForeignService("theirs", id, 53000)
	env.SetServiceIngress("theirs", "203.0.113.20")
	env.WaitEndpoints(id, "203.0.113.20:53000")

	second := runLaggard(t, env, externalConfig)

	env.Settle()
	second.stalled.Store(true)

	calls := len(env.StandIn.Calls(second.key))

	env.SetServiceIngress("theirs", "203.0.113.21")
	second.waitLooked(calls)

	env.WaitEndpoints(id, "203.0.113.21:53000")
	assert.Empty(t, slices.DeleteFunc(env.StandIn.Writes(second.key), sandbox.Call.IsHeartbeat))
}

func TestAnInstanceHeldUpBetweenItsReadsDoesNotMoveAnEndpointBack(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	id := env.RequestMachines("picked", 1)[0]
	second := runLaggard(t, env, lostConfig)

	env.SetIngress(id, "203.0.113.20")
	env.WaitEndpoints(id, "203.0.113.20:52015")
	env.Settle()

	var held atomic.Bool

	resume := make(chan struct{})

	env.StandIn.AddHook(func(ctx context.Context, call sandbox.Call, next func() error) error {
		if call.By(second.key) && call.Type == infra.ConfigPatchRequestType {
			assert.False(t, call.IsWrite(), "the lagging instance sent %s", call)
			held.Store(true)

			select {
			case <-resume:
			case <-ctx.Done():
			}
		}

		return next()
	})

	env.SetIngress(id, "203.0.113.21")
	env.WaitTrue("the instance to read the patch request", held.Load)

	first := env.Embed(lostConfig)

	env.WaitEndpoints(id, "203.0.113.21:52015")

	// With no address on the Service, the claim says which endpoint stands.
	env.SetIngress(id)
	env.WaitReason(id, resources.ReasonWaitingForAddress)
	first.Stop()

	calls := len(env.StandIn.Calls(second.key))

	close(resume)
	second.waitLooked(calls)
	env.WaitEndpoints(id, "203.0.113.21:52015")
}

func TestAnExternalServiceThatOneInstanceHasNotSeenKeepsItsEndpoint(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	id := env.RequestMachines("prod", 1)[0]

	// Without a Service of its own, the machine would lose its endpoint to this one.
	env.AddForeignService("rival", "another-machine", 53000)
	env.SetServiceIngress("rival", "203.0.113.20")

	second := runLaggard(t, env, externalConfig)

	env.WaitReason(id, resources.ReasonExternalServiceMissing)
	env.Settle()
	second.stalled.Store(true)

	env.AddForeignService("theirs", id, 53000)
	env.SetServiceIngress("theirs", "203.0.113.20")

	calls, status := len(env.StandIn.Calls(second.key)), env.WaitExposure(id).Metadata().Type()

	// Judged as they come, because two instances that undo each other's writes never come to rest.
	env.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		if call.IsWrite() && !call.IsHeartbeat() && call.By(second.key) {
			assert.Equal(t, status, call.Type, "the lagging instance sent %s", call)
		}

		return next()
	})

	env.Embed(externalConfig)
	env.WaitEndpoints(id, "203.0.113.20:53000")
	second.waitLooked(calls)
}

// Another instance may destroy a claim late, just as the machine announces its endpoint again.
func TestAnExternalEndpointIsNotTakenWhileAPatchHasIt(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.Embed(externalConfig)

	machines := env.RequestMachines("prod", 2)
	holder, rival := machines[0], machines[1]

	env.AddForeignService("holder", holder, 53000)
	env.SetServiceIngress("holder", "203.0.113.20")
	env.WaitEndpoints(holder, "203.0.113.20:53000")

	env.AddForeignService("rival", rival, 53000)
	env.SetServiceIngress("rival", "203.0.113.20")
	env.WaitReason(rival, resources.ReasonEndpointConflict)

	claim := env.WaitClaim(holder).Metadata()
	allow := env.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		if call.Type == claim.Type() && call.Resource != nil && call.Resource.Metadata().Labels().Raw()[resources.LabelMachineRequest] == holder {
			return errors.New("not yet")
		}

		return next()
	})

	require.NoError(t, env.State.Destroy(t.Context(), claim, state.WithDestroyOwner(resources.ClaimOwner(holder))))
	env.WaitReason(holder, resources.ReasonOmniRejected)

	// An edit has the rival's chain run again, whatever else wakes it.
	env.SetServiceIngress("rival", "203.0.113.20", "203.0.113.21")
	env.WaitEndpoints(rival, "203.0.113.21:53000")

	allow()
	env.WaitClaim(holder)
	env.WaitEndpoints(holder, "203.0.113.20:53000")

	env.SetServiceIngress("holder", "203.0.113.22")
	env.WaitEndpoints(rival, "203.0.113.20:53000", "203.0.113.21:53000")
}

func TestAServiceThatIsGoneIsNoEvidenceAgainstAnEndpoint(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	first := env.Embed(tenPorts)
	old := env.RequestMachines("old", 1)[0]

	env.SetIngress(old, "203.0.113.10")
	env.WaitEndpoints(old, "203.0.113.10:52000")

	second := runLaggard(t, env, tenPorts)
	second.stalled.Store(true)

	// The stalled instance would pass over the port, so it must not be the one to choose.
	allow := env.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		if call.IsWrite() && call.By(second.key) {
			return errors.New("not yet")
		}

		return next()
	})

	env.DeleteMachine(old)
	env.WaitReleased(old)

	heir := env.RequestMachines("new", 1)[0]

	env.WaitEndpoints(heir, "203.0.113.10:52000")

	patchVersion := func() string {
		return harness.WaitResource(env.Omni, infra.NewConfigPatchRequest(env.Provider.PatchID(heir))).Metadata().Version().String()
	}
	patch, service := patchVersion(), env.WaitService(heir)

	first.Stop()
	allow()
	env.Settle()
	assert.Equal(t, patch, patchVersion())
	assert.Equal(t, service, env.WaitService(heir))
}
