// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// cleanupConfig leaves enabling KubeSpan to the user, and gives each Service an EndpointSlice of ours.
const cleanupConfig = tenPorts + "kubespan: {enable: never}\nbackend: {addresses: [192.0.2.7]}\n"

func TestCleanupListsThenRemoves(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	prod, other := env.RequestMachines("prod", 2), env.RequestMachines("prod-eu", 1)[0]

	cleanupExpose(env, cleanupConfig, append(prod, other))

	// A leader that has stopped leaves its Lease.
	leader := runProbed(t, env, cleanupConfig, "--leader-elect")
	leader.waitMetric("leader", 1)
	leader.Stop()
	env.DeleteOneMachine("prod")

	before, writes := cleanupLeft(t, env), env.Writes()
	reader := []string{"--omni-service-account-key-file", env.WriteFile("reader.key", env.NewKey(sandbox.RoleReader, 0).Encoded), "--id", string(env.Provider)}

	listing := cleanupRun(t, env, 0, reader...)
	t.Log(listing)

	for _, left := range before {
		assert.Contains(t, listing, " "+left[strings.Index(left, "/")+1:]+"\n")
	}

	assert.Contains(t, listing, "(deleted in Omni)")
	assert.Contains(t, listing, "(alive, loses 203.0.113.10:5200")
	assert.Contains(t, cleanupRun(t, env, 0, "--yes", "--machine-set", "pro"), `Nothing to remove for "pro"`)
	assert.Contains(t, cleanupRun(t, env, 1, "--yes", "--machine-set", ""), "--machine-set is empty")
	assert.Contains(t, cleanupRun(t, env, 1, "--yes", "--cluster", "prod"), "--omni-operator-key-file")
	assert.Contains(t, cleanupRun(t, env, 1, "--yes", "--omni-operator-key-file", reader[1]), "its role is Reader")
	assert.Contains(t, cleanupRun(t, env, 1, append(reader, "--yes")...), "only an infra provider's can remove")
	assert.Contains(t, cleanupRun(t, env, 1, "--yes", "--namespace", "default"), "Give --namespace "+env.Namespace)
	assert.Contains(t, cleanupRun(t, env, 1, "--yes", "--kubeconfig-file", ""), "no Kubernetes cluster is given")
	assert.Equal(t, writes, env.Writes())

	cleanupRun(t, env, 0, "--yes", "--machine-set", "prod")
	assert.ElementsMatch(t, []string{
		"KubeSpanExposures/" + other, "AllocatedEndpoints/" + env.WaitClaim(other).Metadata().ID(), "ConfigPatchRequests/" + env.Provider.PatchID(other),
		"Services/" + resources.ServiceName(other), "EndpointSlices/" + resources.ServiceName(other) + "-ipv4",
	}, cleanupLeft(t, env))

	leases := env.Kube.CoordinationV1().Leases(env.Namespace)

	_, err := leases.Get(t.Context(), kube.LeaseName(env.Provider), metav1.GetOptions{})
	require.NoError(t, err, "a narrowed run leaves the Lease")

	cleanupRun(t, env, 0, "--yes")
	assert.Empty(t, cleanupLeft(t, env))
	env.WaitGone(omni.NewConfigPatch(env.Provider.PatchID(other)).Metadata())

	_, err = leases.Get(t.Context(), kube.LeaseName(env.Provider), metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), "%v", err)
	assert.Contains(t, cleanupRun(t, env, 0, "--yes"), "Nothing to remove.")
}

func TestCleanupLeavesWhatIsNotOurs(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	id := env.RequestMachines("prod", 1)[0]

	for name, labels := range map[string]map[string]string{
		resources.ServiceName(id):  {resources.LabelMachineRequest: id},
		"copy-of-ours":             {resources.LabelOwner: string(env.Provider), resources.LabelMachineRequest: "gone"},
		resources.ServiceName("x"): {resources.LabelOwner: "another-provider", resources.LabelMachineRequest: "x"},
	} {
		_, err := env.Kube.CoreV1().Services(env.Namespace).Create(t.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolUDP, Port: 40000, TargetPort: intstr.FromInt32(51820)}},
			},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}

	theirs := infra.NewConfigPatchRequest("hostname-" + id)
	theirs.Metadata().Labels().Set(omni.LabelMachineRequest, id)
	require.NoError(t, theirs.TypedSpec().Value.SetUncompressedData([]byte("machine: {network: {hostname: a}}")))
	require.NoError(t, env.ProviderState().Create(t.Context(), theirs, state.WithCreateOwner(env.Provider.PatchRequestOwner())))

	env.SetServiceIngress(resources.ServiceName(id), "203.0.113.20")

	before := cleanupLeft(t, env)

	cleanupExpose(env, "pools: {theirs: {type: External}}\nexpose: [{machineSet: prod}]", []string{id})
	cleanupRun(t, env, 0, "--yes", "--delete-orphans", "--disable-kubespan")
	assert.Equal(t, before, cleanupLeft(t, env))
	assert.Empty(t, env.KubeProxy.Writes())
}

func TestCleanupWithAWrongOmniDeletesNothingUnasked(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	ids := env.RequestMachines("prod", 2)

	cleanupExpose(env, cleanupConfig, ids)

	before, wrong := cleanupLeft(t, env), append(wrongOmniFlags(t, env), "--yes")

	out := cleanupRun(t, env, 0, wrong...)
	t.Log(out)
	assert.Contains(t, out, "orphan: unknown to this Omni; A BACKEND IS STILL BEHIND IT")
	assert.Contains(t, out, "add --delete-orphans")
	assert.Equal(t, before, cleanupLeft(t, env))

	cleanupRun(t, env, 0, append(wrong, "--delete-orphans", "--machine-set", "dev")...)
	assert.Equal(t, before, cleanupLeft(t, env))

	cleanupRun(t, env, 0, append(wrong, "--delete-orphans")...)
	assert.Equal(t, slices.DeleteFunc(before, func(left string) bool { return strings.Contains(left, "/kubespan-") }), cleanupLeft(t, env))
}

func TestCleanupRefusesToRaceAController(t *testing.T) {
	t.Parallel()

	for flag, want := range map[string]string{"--leader-elect=true": "holds the Lease", "--leader-elect=false": "a controller is running, so nothing was removed"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()

			env := harness.New(t)
			id := env.RequestMachines("prod", 1)[0]

			cleanupExpose(env, cleanupConfig, []string{id})
			runProbed(t, env, cleanupConfig, flag).wait(map[string]float64{"leader": 1, metricsOmni: 1})

			before, uid := cleanupLeft(t, env), env.WaitService(id).UID

			assert.Contains(t, cleanupRun(t, env, 1, "--yes", "--quiet-period=1m"), want)
			assert.Equal(t, before, cleanupLeft(t, env))
			assert.Equal(t, uid, env.WaitService(id).UID)
			assert.Empty(t, env.WaitExposure(id).TypedSpec().Warnings)
		})
	}
}

func TestCleanupSeesWhatComesBack(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	id := env.RequestMachines("prod", 1)[0]

	cleanupExpose(env, cleanupConfig, []string{id})

	env.StandIn.AddHook(func(ctx context.Context, call sandbox.Call, next func() error) error {
		exposure := resources.NewKubeSpanExposure(env.Provider, id)

		if err := next(); err != nil || call.Verb != sandbox.Destroy || call.Type != exposure.Metadata().Type() {
			return err
		}

		return env.State.Create(ctx, exposure, state.WithCreateOwner(resources.ExposureOwner))
	})

	assert.Contains(t, cleanupRun(t, env, 1, "--yes"), "has come back, so a controller is running")
}

// The run is cut off at each write in turn, while Omni's reads lag for longer than the test takes.
func TestCleanupRemovesInReverseAndResumes(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	id := env.RequestMachines("prod", 1)[0]

	cleanupExpose(env, cleanupConfig, []string{id})
	env.StandIn.LagReads(time.Hour)

	var budget atomic.Int32

	// The write takes effect, and the command never learns of it.
	cut := func(isWrite bool, next func() error) error {
		err := next()
		if isWrite && err == nil && budget.Add(-1) == 0 {
			return errors.New("cut off")
		}

		return err
	}

	env.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		isProbe := call.Verb == sandbox.Update && call.ID == id

		return cut(call.IsWrite() && call.By(env.ProviderKey) && !isProbe, next)
	})
	env.KubeProxy.AddHook(func(call harness.KubeCall, next func() error) error { return cut(call.IsWrite(), next) })

	kinds := func() []string {
		var kinds []string

		for _, left := range cleanupLeft(t, env) {
			kind, _, _ := strings.Cut(left, "/")
			kinds = append(kinds, kind)
		}

		return kinds
	}

	order := []string{"ConfigPatchRequests", "EndpointSlices", "Services", "AllocatedEndpoints", "KubeSpanExposures"}

	// The patch request takes two writes.
	for gone := range len(order) + 1 {
		budget.Store(1)
		assert.Contains(t, cleanupRun(t, env, 1, "--yes"), "run the same command again")
		require.ElementsMatch(t, order[gone:], kinds(), "after %d writes", gone+1)
	}

	assert.Regexp(t, "(?s)delete +ControllerStatus.*Made 1 changes", cleanupRun(t, env, 0, "--yes"))
	assert.Contains(t, cleanupRun(t, env, 0, "--yes"), "Nothing to remove.")
}

func TestCleanupHoldsAPortWhileItsServiceLingers(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	ids := env.RequestMachines("prod", 2)
	stuck := resources.ServiceName(ids[0])

	cleanupExpose(env, cleanupConfig, ids)
	env.EditService(stuck, func(service *corev1.Service) { service.Finalizers = []string{"example.net/lb"} })

	// One machine does not hold up another.
	withGrowingLimit(env, func(timeout time.Duration) bool {
		out := cleanupRun(t, env, 1, "--yes", "--timeout", timeout.String())

		return strings.Contains(out, fmt.Sprintf("Service %s: it is still held by the finalizers [example.net/lb]", stuck)) && len(env.Claims(ids[1])) == 0
	})
	assert.Len(t, env.Claims(ids[0]), 1)

	env.EditService(stuck, func(service *corev1.Service) { service.Finalizers = nil })
	cleanupRun(t, env, 0, "--yes")
	assert.Empty(t, cleanupLeft(t, env))
}
