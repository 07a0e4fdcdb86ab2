// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestEachMachineGetsAPortAndAPatchOfItsOwn(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	process := env.Run("", "--expose", "*-control-planes")
	workers := env.RequestMachines("prod-workers", 1)
	machines := env.RequestMachines("prod-control-planes", 3)

	var ports []int32

	for _, id := range machines {
		waiting := env.WaitExposure(id, harness.HasReason(resources.ReasonWaitingForAddress))
		assert.Empty(t, waiting.TypedSpec().Endpoints)

		service := env.SetIngress(id, "203.0.113.10")
		require.Len(t, service.Spec.Ports, 1)

		port := service.Spec.Ports[0]
		ports = append(ports, port.Port)

		assert.Equal(t, corev1.ServiceTypeLoadBalancer, service.Spec.Type)
		assert.Equal(t, corev1.ProtocolUDP, port.Protocol)
		assert.EqualValues(t, 51820, port.TargetPort.IntVal)
		assert.Equal(t, map[string]string{"vm.kubevirt.io/name": id}, service.Spec.Selector)

		env.WaitEndpoints(id, fmt.Sprintf("203.0.113.10:%d", port.Port))
		env.WaitReason(id, resources.ReasonNoBackend)
	}

	assert.ElementsMatch(t, []int32{52000, 52001, 52002}, ports)

	env.AddVMPod(machines[0], "10.244.1.7")

	healthy := env.WaitExposure(machines[0], func(spec *resources.KubeSpanExposureSpec) bool { return spec.Reason == "" }).TypedSpec()
	assert.Equal(t, resources.PhaseAnnounced, healthy.Phase)
	assert.Equal(t, []netip.Addr{netip.MustParseAddr("10.244.1.7")}, healthy.Backends)

	assert.Len(t, env.Exposures(), 3, "%s is not selected", workers[0])

	env.WaitReleased(env.DeleteOneMachine("prod-control-planes"))
	assert.Len(t, env.Services(), 2)

	process.Stop()
	assert.NotContains(t, process.Logs(), "context canceled")
}

func TestRunRefusesBadInput(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	reader := env.WriteFile("reader.key", env.NewKey(sandbox.RoleReader, 0).Encoded)

	for want, args := range map[string][]string{
		`:3.*prots.*ports`:             env.Args("run", "pools:\n  a:\n    prots: 1-2\n"),
		`--expose "\["`:                env.Args("run", "", "--expose", "["),
		`is no URL.*https://`:          env.Args("run", "", "--omni-api-endpoint", "localhost:1"),
		`--id is "other"`:              env.Args("run", "", "--id", "other"),
		`not an infra provider's`:      env.Args("run", "", "--omni-service-account-key-file", reader),
		`holds the provider key`:       env.Args("run", "", "--omni-operator-key-file", env.ProviderKeyFile),
		`no namespace's name`:          env.Args("run", "", "--namespace", "A B"),
		`failed to read the kubeconfi`: env.Args("run", "", "--kubeconfig", "missing"),
		`--log-level "loud"`:           env.Args("run", "", "--log-level", "loud"),
	} {
		result := env.Exec(args...)

		assert.Equal(t, 1, result.ExitCode, want)
		assert.Regexp(t, want, result.Stderr)
	}

	assert.Zero(t, env.Writes())
}

func TestRunTakesItsSettingsFromTheEnvironment(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Environ = []string{"OMNI_ENDPOINT=" + env.Endpoint, "OMNI_SERVICE_ACCOUNT_KEY=" + env.ProviderKey.Encoded, "KUBECONFIG=" + env.KubeconfigFile}

	assert.NotContains(t, env.Exec("run", "--help").Stdout, env.ProviderKey.Encoded)
	assert.Regexp(t, `^omni-kubespan \S+ \(go`, env.Exec("version").Stdout)

	process := env.Start("run", "--namespace", env.Namespace, "--expose", "set")
	env.WaitService(env.RequestMachines("set", 1)[0])
	process.Stop()
}

func TestAStaticPoolNeedsNoKubernetes(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	config := env.WriteFile("static.yaml", "{pools: {router: {type: Static, ports: 52000-52009, address: 203.0.113.10}}, expose: [{machineSet: set}]}")
	process := env.Start(append([]string{"run", "--config", config}, env.OmniFlags()...)...)

	id := env.RequestMachines("set", 1)[0]
	env.WaitEndpoints(id, "203.0.113.10:52000")
	assert.Empty(t, env.WaitExposure(id, harness.InPhase(resources.PhaseAnnounced)).TypedSpec().Reason)

	env.DeleteSet("set")
	env.WaitReleased(id)
	process.Stop()

	assert.Empty(t, env.KubeProxy.Calls())
}

func TestStatusPrintsTheCertificateNamesThatAPersonMustAdd(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.Embed(planAPIServer)
	env.RequestMachines("prod-control-planes", 1, harness.TalosVersion("1.14.0"))

	harness.WaitResource(env.Omni, resources.NewAPIServerEndpoint(env.Provider, "prod-control-planes"), func(endpoint *resources.APIServerEndpoint) bool {
		return endpoint.TypedSpec().ManualPatch != ""
	})
	env.Settle()

	result := env.Exec(append([]string{"status"}, env.OmniFlags()...)...)
	require.Zero(t, result.ExitCode, result.Stderr)
	assert.Regexp(t, `prod-control-planes +api.example.net:6443 +Pending`, result.Stdout)
	assert.Contains(t, result.Stdout, "    kind: KubeAPIServerConfig\n    certExtraSANs:\n      - 203.0.113.11\n      - api.example.net\n")
}
