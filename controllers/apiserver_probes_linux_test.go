// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build netns

package controllers_test

import (
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// apiIsolated is set in the process that has its own network namespace.
const apiIsolated = "OMNI_KUBESPAN_TEST_ISOLATED"

// TestAPIServerProbes runs again in a user and a network namespace of its own: EndpointSlices refuse loopback addresses, and no probe
// may leave the test. Each subtest has one 172.x.0.0/16 on the loopback device as its pod network.
func TestAPIServerProbes(t *testing.T) {
	t.Parallel()

	if os.Getenv(apiIsolated) == "" {
		rerunIsolated(t)

		return
	}

	interfaces, err := net.Interfaces()
	require.NoError(t, err)
	require.False(t, slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 }), "unset %s", apiIsolated)

	apiLink(t, "lo", true)

	for name, test := range map[string]func(*testing.T){
		"only machines that answer are served":     apiServesThoseThatAnswer,
		"backends stand when the pods are cut off": apiStandsWhenCutOff,
		"backends stand when Omni loses its state": apiStandsWhenOmniForgets,
		"backends stand when Omni is restored":     apiStandsWhenOmniIsRestored,
		"a backend outlives its KubeSpan Service":  apiOutlivesAKubeSpanService,
		"a failed write keeps no deleted machine":  apiDropsADeletedMachineAfterAFailedWrite,
		"a failed write keeps no dead address":     apiDropsADeadAddressAfterAFailedWrite,
		"a wrong namespace gets no second Service": apiIgnoresAWrongNamespace,
		"a live migration":                         apiFollowsALiveMigration,
		"machines of a Static pool":                apiServesStaticMachines,
		"two instances that disagree back off":     apiBacksOffInAFight,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func apiServesThoseThatAnswer(t *testing.T) {
	apiPodNetwork(t, "lo:1", "172.21.0.1")

	env := apiEnv{harness.NewStandIn(t), t}
	instance := env.Embed(apiConfig)
	machines := env.RequestMachines(apiSet, 3)

	env.assign("203.0.113.20")
	env.AddVMPod(machines[0], "172.21.0.10")
	env.AddVMPod(machines[1], "172.21.0.11")
	pod := env.AddVMPod(machines[2], "172.21.0.12")

	env.wait(apiProbes(resources.ProbeRefuses, resources.ProbeRefuses, resources.ProbeRefuses))
	env.waitReason(resources.ReasonNoAPIServer)
	assert.Empty(t, env.served())

	first, second := startAPIBackend(t, "172.21.0.10", "203.0.113.20"), startAPIBackend(t, "172.21.0.11")
	env.wait(apiProbes(resources.ProbeAnswers, resources.ProbeAnswers, resources.ProbeRefuses))
	env.waitServed("172.21.0.10") // the second one's certificate lacks the address
	assert.Contains(t, env.waitReason(resources.ReasonAPIServerDown).Message, machines[2])
	assert.Contains(t, env.waitReason(resources.ReasonCertificatePending).Message, "certificate of "+machines[1]+" does")

	// After a restart it takes several probes to have a verdict on the third machine again.
	instance = env.restartQuietly(instance, apiConfig, func() { first.waitProbes(env, 3) })

	before := env.writes()

	instance.Reload(apiConfig + "  - {machineSet: another}\n")
	first.waitProbes(env, 2)
	assert.Equal(t, before, env.writes(), "a reload takes out no backend")

	first.failOnce.Store(true)
	first.waitProbes(env, 3)
	assert.Equal(t, before, env.writes(), "one failed probe changes nothing")

	require.NoError(t, second.Close())

	second = startAPIBackend(t, "172.21.0.11", "203.0.113.20")

	env.waitServed("172.21.0.10", "172.21.0.11")

	require.NoError(t, second.Close())
	env.waitServed("172.21.0.10")

	startAPIBackend(t, "172.21.0.11", "203.0.113.20")
	startAPIBackend(t, "172.21.0.13", "203.0.113.20")
	env.DeletePod(pod)
	env.AddVMPod(machines[2], "172.21.0.13")
	env.waitServed("172.21.0.10", "172.21.0.11", "172.21.0.13")
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return spec.Phase == resources.APIServerServing && spec.Reason == ""
	})

	env.DeleteMachine(machines[0])
	env.waitServed("172.21.0.11", "172.21.0.13")

	env.DeleteSet(apiSet)
	env.WaitGone(env.like().Metadata())
	assert.Empty(t, env.served())

	instance.Stop()
	assert.NotContains(t, instance.Logs(), `"level":"error"`)
}

func apiFollowsALiveMigration(t *testing.T) {
	apiPodNetwork(t, "lo:11", "172.31.0.1")

	env := apiEnv{harness.NewStandIn(t), t}
	env.Embed(apiConfig)
	machine := env.RequestMachines(apiSet, 1)[0]

	// The certificate has only the needed name, as before Omni applies a patch that keeps the other.
	env.assign("203.0.113.19")
	env.waitNames(machine, "203.0.113.19")
	env.assign("203.0.113.20")
	startAPIBackend(t, "172.31.0.10", "203.0.113.20")

	pods := env.Kube.CoreV1().Pods(env.Namespace)
	source, err := pods.Get(t.Context(), env.AddVMPod(machine, "172.31.0.10"), metav1.GetOptions{})
	require.NoError(t, err)
	env.waitServed("172.31.0.10")

	source.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}
	_, err = pods.UpdateStatus(t.Context(), source, metav1.UpdateOptions{})
	require.NoError(t, err)

	startAPIBackend(t, "172.31.0.11", "203.0.113.20")
	env.AddVMPod(machine, "172.31.0.11")
	env.waitServed("172.31.0.11")
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return spec.Phase == resources.APIServerServing && spec.Reason == "" && len(spec.RetiredNames) == 1
	})
}

func apiStandsWhenCutOff(t *testing.T) {
	apiPodNetwork(t, "lo:2", "172.22.0.1")

	env := apiEnv{harness.NewStandIn(t), t}
	instance := env.Embed(apiConfig)
	machines := env.RequestMachines(apiSet, 2)

	startAPIBackend(t, "172.22.0.10")
	env.AddVMPod(machines[0], "172.22.0.10")
	env.waitServed("172.22.0.10")

	apiLink(t, "lo:2", false)
	env.AddVMPod(machines[1], "172.22.0.11")
	env.wait(apiProbes(resources.ProbeUnreachable, resources.ProbeUnreachable))
	env.waitReason(resources.ReasonAPIServersUnreachable)
	env.restartQuietly(instance, apiConfig, func() {})
	assert.Equal(t, []string{"172.22.0.10"}, env.served(), "the one that answered stays, and the other does not get in")
}

func apiStandsWhenOmniForgets(t *testing.T) {
	apiPodNetwork(t, "lo:3", "172.23.0.1")

	env := apiEnv{harness.NewStandIn(t), t}
	instance := env.Embed(apiConfig)
	machine := env.RequestMachines(apiSet, 1)[0]

	startAPIBackend(t, "172.23.0.10")
	env.AddVMPod(machine, "172.23.0.10")
	env.waitServed("172.23.0.10")
	env.Settle()
	instance.Stop()

	require.NoError(t, env.State.Destroy(t.Context(), env.like().Metadata(), state.WithDestroyOwner(resources.APIServerOwner)))
	require.NoError(t, env.State.Destroy(t.Context(), resources.NewKubeSpanExposure(env.Provider, machine).Metadata(),
		state.WithDestroyOwner(resources.ExposureOwner)))

	// The exposure comes back last.
	rebuilt := make(chan struct{})

	env.KubeProxy.AddHook(func(call harness.KubeCall, next func() error) error {
		if strings.HasSuffix(call.Path, resources.ServiceName(machine)) {
			select {
			case <-rebuilt:
			case <-t.Context().Done():
			}
		}

		return next()
	})

	before := len(env.KubeProxy.Writes())

	env.Embed(apiConfig)
	env.waitReason(resources.ReasonWaitingForAddress)
	close(rebuilt)
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return apiProbes(resources.ProbeAnswers)(spec) && spec.Backends[0].MachineRequest == machine
	})

	for _, call := range env.KubeProxy.Writes()[before:] {
		assert.Contains(t, call.Path, "/events")
	}
}

func apiStandsWhenOmniIsRestored(t *testing.T) {
	apiPodNetwork(t, "lo:6", "172.26.0.1")

	env := apiEnv{harness.NewStandIn(t), t}
	instance := env.Embed(apiDeclaredConfig)
	machine := env.RequestMachines(apiSet, 1)[0]

	old := startAPIBackend(t, "172.26.0.10", "203.0.113.11", "api.example.net")
	pod := env.AddVMPod(machine, "172.26.0.10")
	env.waitServed("172.26.0.10")
	env.Settle()

	backup := env.StandIn.Snapshot()

	// Since the backup the VM has restarted at another address, and a second one has come.
	require.NoError(t, old.Close())
	env.DeletePod(pod)
	startAPIBackend(t, "172.26.0.11", "203.0.113.11", "api.example.net")
	env.AddVMPod(machine, "172.26.0.11")

	younger := startAPIBackend(t, "172.26.0.12", "203.0.113.11", "api.example.net")
	added, _ := env.Scale(apiSet, 2)

	env.AddVMPod(added[0], "172.26.0.12")
	env.waitServed("172.26.0.11", "172.26.0.12")
	env.Settle()
	instance.Stop()

	require.NoError(t, env.StandIn.Restore(backup))

	before := len(env.KubeProxy.Writes())

	env.Embed(apiDeclaredConfig)
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return apiProbes(resources.ProbeAnswers, resources.ProbeAnswers)(spec) && spec.Backends[0].Address.String() == "172.26.0.11"
	})

	for _, call := range env.KubeProxy.Writes()[before:] {
		assert.NotContains(t, call.Path, "/endpointslices")
	}

	require.NoError(t, younger.Close())
	env.waitServed("172.26.0.11")
	env.wait(apiProbes(resources.ProbeAnswers))
}

func apiOutlivesAKubeSpanService(t *testing.T) {
	apiPodNetwork(t, "lo:7", "172.27.0.1")

	env := apiEnv{harness.NewStandIn(t), t}
	env.Embed(apiDeclaredConfig)
	machine := env.RequestMachines(apiSet, 1)[0]

	server := startAPIBackend(t, "172.27.0.10", "203.0.113.11", "api.example.net")
	pod := env.AddVMPod(machine, "172.27.0.10")
	env.waitServed("172.27.0.10")

	// To the controller, this is what a KubeSpan Service looks like from its restoration until Kubernetes has given it slices.
	env.DeletePod(pod)
	env.WaitExposure(machine, func(spec *resources.KubeSpanExposureSpec) bool { return len(spec.Backends) == 0 })
	server.waitProbes(env, 2)
	assert.Equal(t, []string{"172.27.0.10"}, env.served())

	// Another cluster's machine gets the address.
	require.NoError(t, server.Close())
	startAPIBackend(t, "172.27.0.10")
	env.waitServed()
}

func apiDropsADeletedMachineAfterAFailedWrite(t *testing.T) {
	apiPodNetwork(t, "lo:9", "172.29.0.1")

	env := apiEnv{harness.NewStandIn(t), t}
	env.Embed(apiConfig)

	machines := env.RequestMachines(apiSet, 2)

	for i, address := range []string{"172.29.0.10", "172.29.0.11"} {
		startAPIBackend(t, address)
		env.AddVMPod(machines[i], address)
	}

	env.waitServed("172.29.0.10", "172.29.0.11")
	env.wait(apiProbes(resources.ProbeAnswers, resources.ProbeAnswers))

	repair := env.failSliceWrites()

	// Its API server goes on answering, as while the VM shuts down.
	env.DeleteMachine(machines[0])
	env.waitReason(resources.ReasonKubernetesUnavailable)
	repair()

	env.waitServed("172.29.0.11")
	env.wait(apiProbes(resources.ProbeAnswers))
}

func apiDropsADeadAddressAfterAFailedWrite(t *testing.T) {
	apiPodNetwork(t, "lo:10", "172.30.0.1")

	env := apiEnv{harness.NewStandIn(t), t}
	env.Embed(apiConfig)
	machine := env.RequestMachines(apiSet, 1)[0]

	server := startAPIBackend(t, "172.30.0.10")
	pod := env.AddVMPod(machine, "172.30.0.10")
	env.waitServed("172.30.0.10")

	env.DeletePod(pod)
	env.WaitExposure(machine, func(spec *resources.KubeSpanExposureSpec) bool { return len(spec.Backends) == 0 })

	repair := env.failSliceWrites()

	require.NoError(t, server.Close())
	env.waitReason(resources.ReasonKubernetesUnavailable)
	assert.Equal(t, machine, env.wait(apiProbes(resources.ProbeRefuses)).Backends[0].MachineRequest)

	repair()
	env.waitServed()
}

func (env apiEnv) failSliceWrites() (repair func()) {
	return env.KubeProxy.AddHook(func(call harness.KubeCall, next func() error) error {
		if call.IsWrite() && strings.Contains(call.Path, "/endpointslices") {
			return errors.New("etcd is away")
		}

		return next()
	})
}

func apiIgnoresAWrongNamespace(t *testing.T) {
	apiPodNetwork(t, "lo:8", "172.28.0.1")
	startAPIBackend(t, "172.28.0.10", "203.0.113.20")

	env, wrong := apiEnv{harness.NewStandIn(t), t}, apiEnv{harness.NewStandIn(t), t}
	instance := env.Embed(apiConfig)

	env.AddVMPod(env.RequestMachines(apiSet, 1)[0], "172.28.0.10")
	env.assign("203.0.113.20")
	env.wait(func(spec *resources.APIServerEndpointSpec) bool { return spec.Phase == resources.APIServerServing })
	instance.Stop()

	instance = env.Embed(apiConfig, inNamespace(wrong.Namespace))
	assert.Contains(t, env.waitReason(resources.ReasonNamespaceChanged).Message, env.Namespace)
	assert.Nil(t, wrong.service())

	env.DeleteSet(apiSet)
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return spec.Phase == resources.APIServerReleasing && spec.Reason == resources.ReasonNamespaceChanged
	})
	instance.Stop()

	env.Embed(apiConfig)
	env.WaitGone(env.like().Metadata())
	assert.Nil(t, env.service())
}

func apiServesStaticMachines(t *testing.T) {
	const config = `
pools:
  router: {type: Static, ports: 53000-53009, address: 198.51.100.7}
  api: {annotations: {lb.example.net/tier: api}}
expose:
  - {machineSet: prod-control-planes, pool: router, apiServer: {pool: api, port: 443, sourceRanges: [192.0.2.0/24]}}
`

	apiPodNetwork(t, "lo:4", "172.24.0.1")

	server := startAPIBackend(t, "172.24.0.10", "203.0.113.20")
	env := apiEnv{harness.NewStandIn(t), t}
	instance := env.Embed(config + `backend: {addresses: ["172.24.0.{{ .InfraID }}"]}`)
	machine := env.RequestMachines(apiSet, 1, harness.TalosVersion("1.14.0"))[0]

	env.assign("203.0.113.20")
	env.WaitEndpoints(machine)
	env.Settle()

	_, err := safe.StateUpdateWithConflicts(t.Context(), env.State, infra.NewMachineRequestStatus(machine).Metadata(),
		func(status *infra.MachineRequestStatus) error {
			status.Metadata().Labels().Set(omni.LabelMachineInfraID, "10")

			return nil
		}, state.WithUpdateOwner(env.Provider.PatchRequestOwner()))
	require.NoError(t, err)

	env.waitServed("172.24.0.10")

	// Somebody has added the name by hand, so there is nothing to warn of.
	spec := env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return spec.Phase == resources.APIServerServing && spec.Reason == ""
	})
	assert.Equal(t, []string{"203.0.113.20:443"}, spec.Endpoints)
	assert.Empty(t, spec.ManualPatch)
	assert.Equal(t, "api", env.service().Annotations["lb.example.net/tier"])

	instance.Stop()
	env.Embed(config)
	server.waitProbes(env, 2)
	assert.Equal(t, []string{"172.24.0.10"}, env.served(), "backend.addresses is gone from the config")
}

func apiBacksOffInAFight(t *testing.T) {
	apiPodNetwork(t, "lo:5", "172.25.0.1")
	startAPIBackend(t, "172.25.0.10")

	env := apiEnv{harness.NewStandIn(t), t}

	env.Embed(apiConfig)
	env.AddVMPod(env.RequestMachines(apiSet, 1)[0], "172.25.0.10")
	env.wait(apiProbes(resources.ProbeAnswers))
	env.Settle()

	kubeWrites := func() []harness.KubeCall { return slices.DeleteFunc(env.KubeProxy.Writes(), harness.KubeCall.IsEvent) }
	before, rounds := kubeWrites(), 0

	for !slices.ContainsFunc(env.wait(apiProbes(resources.ProbeAnswers)).Warnings, func(warning resources.Condition) bool {
		return warning.Reason == resources.ReasonBackingOff
	}) {
		rounds++
		require.Less(t, rounds, throttle.StatusBurst+5)

		// This is what an instance on another network would write.
		_, err := safe.StateUpdateWithConflicts(t.Context(), env.State, env.like().Metadata(), func(res *resources.APIServerEndpoint) error {
			res.TypedSpec().Backends[0].Probe = resources.ProbeUnreachable

			return nil
		}, state.WithUpdateOwner(resources.APIServerOwner))
		require.NoError(t, err)
	}

	assert.Equal(t, before, kubeWrites())
	assert.Equal(t, []string{"172.25.0.10"}, env.served())
}

func apiProbes(want ...resources.ProbeResult) func(*resources.APIServerEndpointSpec) bool {
	return func(spec *resources.APIServerEndpointSpec) bool {
		return slices.EqualFunc(spec.Backends, want, func(backend resources.APIServerBackend, probe resources.ProbeResult) bool {
			return backend.Probe == probe
		})
	}
}
