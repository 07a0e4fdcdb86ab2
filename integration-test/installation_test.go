// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func waitController(env *harness.Env) *resources.ControllerStatus {
	return harness.WaitResource(env.Omni, resources.NewControllerStatus(env.Provider))
}

func addNamespace(t *testing.T, server *kubeserver.Server, name string) {
	t.Helper()

	_, err := server.Client().CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func exposeLive(env *harness.Env) string {
	id := env.RequestMachines("prod", 1)[0]

	env.AddVMPod(id, "10.200.1.7")
	env.WaitEndpoints(id)
	env.WaitExposure(id, func(spec *resources.KubeSpanExposureSpec) bool { return len(spec.Backends) > 0 })

	return id
}

func TestASecondInstallationStandsBack(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	first := env.Embed(tenPorts)

	exposeLive(env)
	addNamespace(t, env.KubeServer, env.Namespace+"-2")

	name, writes := waitController(env).TypedSpec().Installation, env.Settle()
	second := runProbed(t, env, tenPorts, "--namespace", env.Namespace+"-2")

	second.waitNotReady("the installation " + name + " serves this provider, in the namespace " + env.Namespace)
	second.WaitLog("standing back")

	checkSays(t, checkRun(t, env, tenPorts, "--namespace", env.Namespace+"-2"), "FAIL", "installation", "OtherInstallation")
	checkSays(t, checkRun(t, env, tenPorts), "ok", "installation")

	// Its restart is no chance for the second.
	first.Stop()
	env.Embed(tenPorts).WaitReady()

	assert.Equal(t, writes, env.Settle())
	assert.Equal(t, name, waitController(env).TypedSpec().Installation)

	env.Embed(tenPorts, func(options *controllers.Options) { options.Namespace, options.DryRun = env.Namespace+"-2", true }).WaitReady()
	assert.Equal(t, name, waitController(env).TypedSpec().Installation)
}

func TestAnotherHostIsRefusedUntilTheMoveIsMeant(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	first := env.Embed(tenPorts)
	id := exposeLive(env)

	other, err := kubeserver.Start(t.Context(), kubeserver.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, other.Stop()) })
	addNamespace(t, other, env.Namespace)

	there, writes := []string{"--kubeconfig-file", other.Kubeconfig()}, env.Settle()

	refused := func(name string) {
		t.Helper()

		process := runProbed(t, env, tenPorts, there...)
		process.waitNotReady("--take-over-from=" + name)
		process.Stop()

		checkSays(t, checkRun(t, env, tenPorts, there...), "FAIL", "installation", "OtherHost", "--take-over-from="+name)
		assert.Regexp(t, `Refused: .*--take-over-from=`+name, cleanupRun(t, env, 1, append(there, "--yes")...))
		assert.NotContains(t, cleanupRun(t, env, 0, append(there, "--take-over-from", name)...), "Correct the kubeconfig")
		assert.Equal(t, writes, env.Writes())
	}

	first.Stop()

	status := waitController(env)
	require.NotEmpty(t, status.TypedSpec().Host)
	refused(status.TypedSpec().Installation)

	// As a release leaves it that writes no status.
	require.NoError(t, env.ProviderState().Destroy(t.Context(), status.Metadata(), state.WithDestroyOwner(resources.ControllerStatusOwner)))
	refused("unrecorded")

	// The way there and the user do not matter, and no permission is needed.
	role, _ := harness.Rules(kube.FeatureWatch, kube.FeatureServices)
	old := runProbed(t, env, tenPorts, checkKubeconfig(t, env, role, nil))
	old.waitReady()
	assert.Equal(t, status.TypedSpec().Host, waitController(env).TypedSpec().Host)

	takeOver := "--take-over-from=" + waitController(env).TypedSpec().Installation
	moved := runProbed(t, env, tenPorts, append(there, takeOver)...)

	old.waitNotReady("OtherHost")
	env.WaitTrue("the Service on the new host", func() bool {
		_, err := other.Client().CoreV1().Services(env.Namespace).Get(t.Context(), resources.ServiceName(id), metav1.GetOptions{})

		return err == nil
	})
	env.WaitEndpoints(id, "203.0.113.10:52000")

	// The flag is spent, and the old host's Services prove nothing.
	moved.Stop()
	runProbed(t, env, tenPorts, takeOver).waitNotReady("OtherHost")
}

func TestStatusTellsOfAControllerThatIsDown(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	u, instance := newStatusUser(t, env), env.Embed(tenPorts)
	id := exposeLive(env)

	isDown := func() bool {
		return slices.ContainsFunc(u.report().Machines[0].Warnings, func(warning report.Warning) bool { return warning.Reason == resources.ReasonControllerDown })
	}

	assert.False(t, isDown())

	env.Environ = omnictlKeyEnviron(t, env.Endpoint, env.ProviderKey)
	assert.Regexp(t, waitController(env).TypedSpec().Installation+" +"+env.Namespace, omnictlOutput(t, env, "get", "controllerstatuses"))
	assert.Contains(t, omnictlOutput(t, env, "get", "moves"), "CHANGE")

	env.Environ = nil

	instance.Stop()
	assert.True(t, isDown())
	assert.Contains(t, u.text(id), "ControllerDown")
	assert.Contains(t, u.text("--wait=Service"), "ControllerDown", "what holds is not waited for")

	require.NoError(t, env.State.Destroy(t.Context(), waitController(env).Metadata(), state.WithDestroyOwner(resources.ControllerStatusOwner)))
	assert.False(t, isDown(), "an earlier release may be running")
}

func TestTwoProvidersWithOnePool(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	u := newStatusUser(t, env)

	env.Embed(tenPorts)
	env.WaitEndpoints(env.RequestMachines("prod", 1)[0], "203.0.113.10:52000")

	key, err := env.StandIn.NewKey(t.Context(), "second", sandbox.RoleInfraProvider, 0)
	require.NoError(t, err)

	vms, err := sandbox.StartProvider(t.Context(), env.Endpoint, key, nil)
	require.NoError(t, err)
	t.Cleanup(vms.Close)
	addNamespace(t, env.KubeServer, env.Namespace+"-2")

	// It returns the only machine of a new set, once that claims the port.
	expose := func(set string, port uint16, edits ...func(*controllers.Options)) string {
		t.Helper()

		defer env.Embed(tenPorts, append(edits, func(options *controllers.Options) {
			options.ProviderID, options.State, options.Namespace = "second", env.StateAs(key), env.Namespace+"-2"
		})...).Stop()

		require.NoError(t, resources.Provider("second").Register())
		require.NoError(t, env.State.Create(t.Context(), sandbox.RequestSet{ID: set, ProviderID: "second", Count: 1}.Resource()))

		return harness.WaitResource(env.Omni, resources.NewKubeSpanExposure("second", env.WaitMachines(set, 1)[0]), func(exposure *resources.KubeSpanExposure) bool {
			return len(exposure.TypedSpec().Endpoints) > 0 && exposure.TypedSpec().Endpoints[0].Port() == port
		}).Metadata().ID()
	}

	blind := expose("blind", 52000)

	env.WaitEndpoints(env.RequestMachines("more", 1)[0], "203.0.113.10:52001")
	expose("seeing", 52002, env.WithOperatorKey)

	assert.Regexp(t, `(?s)PoolClash.*203.0.113.10:52000 is also the endpoint of prod-.*shareKey`, u.text(blind))
	assert.Contains(t, u.text("--id", "kubevirt", "--machine-set", "more"), `the pool "public" of the provider second has 52000-52009`)

	operator := "--omni-operator-key-file=" + env.OperatorKeyFile
	out := checkRun(t, env, tenPorts, operator)

	checkSays(t, out, "FAIL", "neighbors", "public: PoolClash", "the provider second")
	checkSays(t, out, "FAIL", "neighbors", "203.0.113.10:52000 is also the endpoint of "+blind)
	assert.NotContains(t, checkRun(t, env, strings.ReplaceAll(tenPorts, "520", "530"), operator), "public: PoolClash")
}
