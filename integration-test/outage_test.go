// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// outageWitness returns a function that requires a machine's patch request and Service never to have been written since.
func outageWitness(t *testing.T, env *harness.Env, id string) (untouched func()) {
	t.Helper()

	env.WaitEndpoints(id)

	versions := func() (resource.Version, string) {
		return harness.WaitResource(env.Omni, infra.NewConfigPatchRequest(env.Provider.PatchID(id))).Metadata().Version(), env.WaitService(id).ResourceVersion
	}

	patch, service := versions()

	return func() {
		t.Helper()

		patchNow, serviceNow := versions()
		assert.Equal(t, patch.String(), patchNow.String(), "the version of the patch request of %s", id)
		assert.Equal(t, service, serviceNow, "the version of the Service of %s", id)
	}
}

func TestAnOutageRemovesNothingAndIsCaughtUp(t *testing.T) {
	t.Parallel()

	for _, tc := range []struct {
		name, source string
		atStart      bool
	}{
		{"Omni at start", "omni", true},
		{"Omni later", "omni", false},
		{"Kubernetes at start", "kubernetes", true},
		{"Kubernetes later", "kubernetes", false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()

			env := harness.NewStandIn(t)
			process := runProbed(t, env, tenPorts)
			machines := env.RequestMachines("prod", 2)
			untouched := outageWitness(t, env, machines[0])

			env.WaitEndpoints(machines[1])
			process.waitReady()

			stop, resume, cause := env.StandIn.Stop, env.StandIn.Resume, "failed to watch Omni"
			if tc.source == "kubernetes" {
				stop, resume, cause = env.KubeProxy.Stop, env.KubeProxy.Resume, "failed to watch"
			}

			if tc.atStart {
				process.Stop()
				stop()

				process = runProbed(t, env, tenPorts)
			} else {
				stop()
			}

			process.waitNotReady(cause)
			process.WaitLog("cannot watch")
			process.waitMetric(`watch_healthy{source="`+tc.source+`"}`, 0)

			require.NoError(t, env.StandIn.DeleteRequest(t.Context(), machines[1]))
			require.NoError(t, env.State.Create(t.Context(), sandbox.RequestSet{ID: "late", ProviderID: string(env.Provider), Count: 1}.Resource()))

			if tc.source == "omni" {
				tries := process.scrape()[metricsRestarts]

				env.WaitTrue("another try", func() bool { return process.scrape()[metricsRestarts] > tries })
			} else if !tc.atStart {
				env.WaitReason(env.WaitMachines("late", 1)[0], resources.ReasonKubernetesUnavailable)
				env.WaitExposure(machines[1], harness.InPhase(resources.PhaseReleasing))
			}

			process.waitNotReady(cause)
			assert.Len(t, env.Services(), 2)
			assert.Len(t, env.Claims(machines[1]), 1, "its port is not free while its Service may exist")

			resume()

			process.waitReady()
			process.waitMetric(`watch_healthy{source="`+tc.source+`"}`, 1)
			env.WaitReleased(machines[1])
			env.WaitEndpoints(env.WaitMachines("late", 1)[0])
			untouched()
		})
	}
}

// A refused connection takes another path through client-go than the broken one of the proxy.
func TestARestartOfTheAPIServerIsRiddenOut(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t, harness.WithOwnKube(kubeserver.Options{}))
	process := runProbed(t, env, tenPorts, "--kubeconfig-file", env.KubeServer.Kubeconfig())
	first := env.RequestMachines("prod", 1)[0]
	untouched := outageWitness(t, env, first)

	env.KubeServer.StopAPIServer()
	process.waitNotReady("failed to watch")

	added, _ := env.Scale("prod", 2)
	env.WaitReason(added[0], resources.ReasonKubernetesUnavailable)

	require.NoError(t, env.KubeServer.StartAPIServer(t.Context()))

	process.waitReady()
	env.WaitEndpoints(added[0], "203.0.113.10:52001")
	untouched()
}

// A server that takes connections and then drops them is what a TCP load balancer without a backend looks like.
func TestAnAPIServerThatHangsUpIsNotReady(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	proxy := newOutageProxy(t, env)
	process := runProbed(t, env, tenPorts, "--kubeconfig-file", proxy.kubeconfig)
	untouched := outageWitness(t, env, env.RequestMachines("prod", 1)[0])

	process.waitReady()
	proxy.hangUp(true)
	process.waitNotReady("failed to watch")

	proxy.hangUp(false)
	process.waitReady()
	untouched()
}

func TestAnIncompleteListRemovesNothing(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	instance := env.Embed(tenPorts)
	untouched := outageWitness(t, env, env.RequestMachines("prod", 1)[0])
	writes := env.Settle()

	instance.Stop()

	var withheld atomic.Bool

	env.StandIn.DelayWatches(func(watch sandbox.Call) time.Duration {
		if watch.Type != infra.MachineRequestType || !watch.By(env.ProviderKey) {
			return 0
		}

		withheld.Store(true)

		return time.Hour
	})

	probed := runProbed(t, env, tenPorts)

	env.WaitTrue("the list of requests to be withheld", withheld.Load)
	probed.waitMetric(metricsKube, 1)

	added, _ := env.Scale("prod", 2)

	probed.waitNotReady("first list")
	assert.Equal(t, writes, env.Writes())

	env.StandIn.DelayWatches(nil)
	env.StandIn.CutStreams()

	probed.waitReady()
	env.WaitEndpoints(added[0], "203.0.113.10:52001")
	untouched()
}

func TestStreamsThatAreCutAgainLoseNothing(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	process := runProbed(t, env, tenPorts)
	first := env.RequestMachines("prod", 1)[0]
	untouched := outageWitness(t, env, first)

	for cuts := 1; cuts <= 2; cuts++ {
		process.waitReady()
		env.StandIn.CutStreams()
		env.KubeProxy.CutStreams()

		added, _ := env.Scale("prod", cuts+1)

		env.WaitEndpoints(added[0])
		process.waitMetric(metricsRestarts, float64(cuts))
	}

	assert.False(t, slices.ContainsFunc(env.OmniWrites(), func(call sandbox.Call) bool { return call.Verb == sandbox.Destroy }))
	assert.False(t, slices.ContainsFunc(env.KubeProxy.Writes(), func(call harness.KubeCall) bool { return call.Method == http.MethodDelete }))
	untouched()
}

// An embedder's state has COSI's own retry. That gives up when a watch is too old, and just so when Omni refuses its bookmark.
func TestAnEmbedderOutlivesAWatchThatHasGivenUp(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	cfg, err := config.Load(env.WriteFile("config.yaml", tenPorts))
	require.NoError(t, err)

	var (
		ready   atomic.Bool
		losses  atomic.Int32
		running sync.WaitGroup
	)

	options := controllers.Options{
		State: env.ProviderState(), ProviderID: string(env.Provider), Config: cfg, Kubernetes: env.KubeServer.RESTConfig(), Namespace: env.Namespace,
		OnReady: func(err error) {
			if ready.Swap(err == nil) && err != nil {
				losses.Add(1)
			}
		},
	}

	ctx, cancel := context.WithCancel(t.Context())

	defer running.Wait()
	defer cancel()

	running.Go(func() { assert.NoError(t, controllers.Run(ctx, options)) })

	untouched := outageWitness(t, env, env.RequestMachines("prod", 1)[0])

	env.WaitTrue("readiness", ready.Load)
	require.NoError(t, env.StandIn.Restore(env.StandIn.Snapshot()))
	env.WaitTrue("the watch to give up, and a new one to stand", func() bool { return losses.Load() > 0 && ready.Load() })

	added, _ := env.Scale("prod", 2)

	env.WaitEndpoints(added[0], "203.0.113.10:52001")
	untouched()
}
