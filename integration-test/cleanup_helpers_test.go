// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func cleanupArgs(env *harness.Env, flags ...string) []string {
	return env.Args("cleanup", "", slices.Concat([]string{"--quiet-period=50ms"}, flags)...)
}

// cleanupRun runs `cleanup`, requires the exit code, and returns all that it says.
func cleanupRun(t *testing.T, env *harness.Env, code int, flags ...string) string {
	t.Helper()

	result := env.Exec(cleanupArgs(env, flags...)...)
	require.Equal(t, code, result.ExitCode, result.Stdout+result.Stderr)

	return result.Stdout + result.Stderr
}

// cleanupExpose runs the controller until the machines are announced, and stops it.
func cleanupExpose(env *harness.Env, config string, ids []string) {
	instance := env.Embed(config)

	for _, id := range ids {
		env.WaitEndpoints(id)
		env.WaitExposure(id, harness.InPhase(resources.PhaseAnnounced))
	}

	env.Settle()
	instance.Stop()
}

// cleanupLeft names all that is stored for the provider, but for what takes the operator key.
func cleanupLeft(t *testing.T, env *harness.Env) []string {
	t.Helper()

	var left []string

	add := func(kind resource.Resource, query ...resource.LabelQueryOption) {
		for _, res := range cleanupList(t, env, kind, query...) {
			kind, _, _ := strings.Cut(res.Metadata().Type(), ".")
			left = append(left, kind+"/"+res.Metadata().ID())
		}
	}

	add(resources.NewKubeSpanExposure(env.Provider, ""))
	add(resources.NewAllocatedEndpoint(env.Provider, ""))
	add(resources.NewAPIServerEndpoint(env.Provider, ""))
	add(resources.NewMove(env.Provider, ""))
	add(infra.NewConfigPatchRequest(""), resource.LabelEqual(omni.LabelInfraProviderID, string(env.Provider)))

	for _, service := range env.Services() {
		left = append(left, "Services/"+service.Name)
	}

	endpointSlices, err := env.Kube.DiscoveryV1().EndpointSlices(env.Namespace).List(t.Context(), metav1.ListOptions{
		LabelSelector: "endpointslice.kubernetes.io/managed-by=omni-kubespan.dev",
	})
	require.NoError(t, err)

	for _, slice := range endpointSlices.Items {
		left = append(left, "EndpointSlices/"+slice.Name)
	}

	return left
}

func prodPatch(t *testing.T, id, text string) *omni.ConfigPatch {
	t.Helper()

	patch := omni.NewConfigPatch(id)
	patch.Metadata().Labels().Set(omni.LabelCluster, "prod")
	require.NoError(t, patch.TypedSpec().Value.SetUncompressedData([]byte(text)))

	return patch
}

// cleanupCluster creates a cluster with a control plane set, and returns both names. They are unique, as a real Omni outlives the test.
func cleanupCluster(t *testing.T, env *harness.Env, name string) (string, string) {
	t.Helper()

	cluster := omni.NewCluster(name + "-" + env.Namespace)
	cluster.TypedSpec().Value.TalosVersion, cluster.TypedSpec().Value.KubernetesVersion = sandbox.DefaultTalosVersion, "1.34.1"

	set := omni.NewMachineSet(omni.ControlPlanesResourceID(cluster.Metadata().ID()))
	set.Metadata().Labels().Set(omni.LabelCluster, cluster.Metadata().ID())
	set.Metadata().Labels().Set(omni.LabelControlPlaneRole, "")

	require.NoError(t, env.State.Create(t.Context(), cluster))
	require.NoError(t, env.State.Create(t.Context(), set))

	t.Cleanup(func() {
		_, err := env.State.Teardown(context.Background(), cluster.Metadata())
		assert.True(t, err == nil || state.IsNotFoundError(err), "%v", err)
	})

	return cluster.Metadata().ID(), set.Metadata().ID()
}

// cleanupPatches returns the ConfigPatches that have a label.
func cleanupPatches(t *testing.T, env *harness.Env, key, value string) []*omni.ConfigPatch {
	t.Helper()

	return cleanupList(t, env, omni.NewConfigPatch(""), resource.LabelEqual(key, value))
}

// cleanupList watches, because a real Omni answers a List from a cache that lags.
func cleanupList[T resource.Resource](t *testing.T, env *harness.Env, like T, query ...resource.LabelQueryOption) (all []T) {
	t.Helper()

	ctx, listed := context.WithCancel(t.Context())
	defer listed()

	err := omnistate.Follow(ctx, env.State, []resource.Kind{like.Metadata()}, func(event state.Event) {
		if res, ok := event.Resource.(T); ok && ctx.Err() == nil {
			all = append(all, res)
		}
	}, listed, state.WatchWithLabelQuery(query...))
	require.ErrorIs(t, err, context.Canceled)

	return all
}
