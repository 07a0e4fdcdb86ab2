// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// No test of this file gives a machine a pod, so nothing is probed.

func TestAPIServerEndpointComesAndGoesWithItsSet(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.NewStandIn(t), t}
	instance := env.Embed(apiConfig)
	machines := env.RequestMachines(apiSet, 2)

	env.waitReason(resources.ReasonWaitingForAddress)

	service := env.waitService()
	require.Len(t, service.Spec.Ports, 1)

	port := service.Spec.Ports[0]
	assert.Equal(t, []any{corev1.ProtocolTCP, int32(6443), int32(6443), int32(0)}, []any{port.Protocol, port.Port, port.TargetPort.IntVal, port.NodePort})
	assert.Equal(t, []string{"192.0.2.0/24"}, service.Spec.LoadBalancerSourceRanges)
	assert.Empty(t, service.Spec.Selector)
	assert.Empty(t, service.Finalizers)
	assert.NotContains(t, service.Labels, resources.LabelMachineRequest)
	assert.NotContains(t, service.Annotations, "metallb.io/loadBalancerIPs", "the pool's address is not for the API servers")
	assert.False(t, env.has(env.patch(machines[0])), "there is no name yet")

	env.assign("203.0.113.20")
	env.waitNames(machines[0], "203.0.113.20")

	env.assign("203.0.113.21")
	env.waitNames(machines[0], "203.0.113.21", "203.0.113.20")
	env.waitNames(machines[1], "203.0.113.21", "203.0.113.20")

	env.assign()
	env.waitReason(resources.ReasonWaitingForAddress)
	instance = env.restartQuietly(instance, apiConfig, func() {})
	env.waitNames(machines[0], "203.0.113.21", "203.0.113.20")

	env.assign("lb.example.net")
	env.waitNames(machines[0], "lb.example.net", "203.0.113.21", "203.0.113.20")
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return slices.Equal(spec.Endpoints, []string{"lb.example.net:6443"})
	})

	gone := env.DeleteOneMachine(apiSet)
	env.WaitGone(env.patch(gone).Metadata())
	env.wait(func(spec *resources.APIServerEndpointSpec) bool { return len(spec.Claim.MachineRequests) == 1 })
	assert.Equal(t, service.UID, env.waitService().UID)

	env.DeleteSet(apiSet)
	env.WaitGone(env.like().Metadata())
	assert.Nil(t, env.service())

	instance.Stop()
	assert.NotContains(t, instance.Logs(), `"level":"error"`)
	assert.NotContains(t, instance.Logs(), "orphaned")
}

func TestAFlappingAPIServerAddressCostsAFewWrites(t *testing.T) {
	t.Parallel()

	const first, second = "203.0.113.20", "203.0.113.21"

	env := apiEnv{harness.NewStandIn(t), t}
	instance := env.Embed(apiConfig)
	machine := env.RequestMachines(apiSet, 1)[0]

	env.assign(first)
	env.waitNames(machine, first)
	env.assign(second)
	env.waitNames(machine, second, first)
	env.Settle()

	stored := func() *resources.APIServerEndpoint { return harness.WaitResource(env.Omni, env.like()) }
	patch, before, flaps := harness.WaitResource(env.Omni, env.patch(machine)), stored(), 0

	env.WaitTrue("a warning, and 30 flaps", func() bool {
		env.assign([]string{first, second}[flaps%2])
		flaps++

		return flaps >= 30 && slices.ContainsFunc(stored().TypedSpec().Warnings, func(warning resources.Condition) bool {
			return warning.Reason == resources.ReasonAddressFlapping
		})
	})
	assert.Less(t, stored().Metadata().Version().Value()-before.Metadata().Version().Value(), uint64(12))

	isAtFirst := func(spec *resources.APIServerEndpointSpec) bool {
		return slices.Equal(spec.Endpoints, []string{first + ":6443"}) && slices.Equal(spec.CertificateNames, []string{first}) &&
			slices.Equal(spec.RetiredNames, []string{second})
	}

	env.assign(first)
	env.wait(isAtFirst)
	instance.Stop()

	require.NoError(t, env.State.Destroy(t.Context(), env.like().Metadata(), state.WithDestroyOwner(resources.APIServerOwner)))

	instance = env.Embed(apiConfig)
	added, _ := env.Scale(apiSet, 2)

	env.wait(isAtFirst)
	env.waitNames(added[0], first, second)
	assert.Equal(t, patch.Metadata().Version(), harness.WaitResource(env.Omni, patch).Metadata().Version())
	instance.Stop()

	env.Embed(apiConfig + "kubespan: {keepRetired: false}")
	env.waitNames(machine, first)
}

func TestAPIServerEndpointHoldsUpNoDeletion(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.New(t), t}
	instance := env.Embed(apiDeclaredConfig)
	machine := env.RequestMachines(apiSet, 1)[0]

	env.waitNames(machine, "203.0.113.11", "api.example.net")
	instance.Stop()

	env.DeleteSet(apiSet)
	env.WaitGone(env.patch(machine).Metadata())

	// Even without the rule, what was left is found.
	env.Embed(noAPIServerConfig)
	env.WaitGone(env.like().Metadata())
	assert.Nil(t, env.service())
}

func TestAPIServerEndpointCostsOthersNoWatch(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.New(t), t}
	env.Embed(noAPIServerConfig)
	env.WaitEndpoints(env.RequestMachines(apiSet, 1)[0])
	env.Settle()

	assert.False(t, env.has(env.like()))

	for _, call := range env.KubeProxy.Calls() {
		assert.NotContains(t, call.Query.Get("labelSelector"), resources.LabelAPIServer)
	}
}

func TestAPIServerEndpointSurvivesConfigEdits(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.New(t), t}
	instance := env.Embed(apiDeclaredConfig)
	machine := env.RequestMachines(apiSet, 1)[0]

	env.waitNames(machine, "203.0.113.11", "api.example.net")
	env.assign("203.0.113.11")
	instance.Stop()

	instance = env.Embed(noAPIServerConfig + "    apiServer: {port: 443, address: 203.0.113.12, sourceRanges: [198.51.100.0/24]}\n")
	assert.Contains(t, env.waitReason(resources.ReasonAPIServerKept).Message, "address, port")

	service := env.waitService(func(s *corev1.Service) bool {
		return slices.Equal(s.Spec.LoadBalancerSourceRanges, []string{"198.51.100.0/24"})
	})
	assert.EqualValues(t, 6443, service.Spec.Ports[0].Port)
	assert.Equal(t, "203.0.113.11", service.Annotations["metallb.io/loadBalancerIPs"])
	instance.Stop()

	env.Embed(noAPIServerConfig)
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return len(spec.Warnings) == 1 && strings.Contains(spec.Warnings[0].Message, "no rule")
	})

	added, _ := env.Scale(apiSet, 2)
	env.waitNames(added[0], "203.0.113.11", "api.example.net")
	assert.Equal(t, service.Spec, env.service().Spec)

	env.DeleteSet(apiSet)
	env.WaitGone(env.like().Metadata())
}

func TestAPIServerSettingsCanBeCorrectedBeforeThereIsAnAddress(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.New(t), t}
	instance := env.Embed(apiDeclaredConfig)

	env.RequestMachines(apiSet, 1)
	env.waitReason(resources.ReasonWaitingForAddress)
	instance.Stop()
	env.deleteService()

	instance = env.Embed(strings.Replace(apiDeclaredConfig, "203.0.113.11", "203.0.113.12", 1))
	assert.Empty(t, env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return slices.Equal(spec.Hosts, []string{"203.0.113.12"})
	}).Warnings)
	assert.Equal(t, "203.0.113.12", env.service().Annotations["metallb.io/loadBalancerIPs"])
	instance.Stop()
	env.deleteService()

	env.Embed(noAPIServerConfig)
	env.WaitGone(env.like().Metadata())
	assert.Nil(t, env.service())
}

func TestAPIServerServiceIsRestoredAndOthersFieldsStay(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.New(t), t}
	env.Embed(apiConfig)
	env.RequestMachines(apiSet, 1)
	env.assign("203.0.113.20")
	env.wait(func(spec *resources.APIServerEndpointSpec) bool { return len(spec.Hosts) > 0 })

	env.EditService(apiService, func(s *corev1.Service) {
		s.Labels, s.Annotations["lb.example.net/note"] = nil, "theirs"
		s.Spec.LoadBalancerSourceRanges, s.Spec.Ports[0].Port, s.Spec.LoadBalancerIP = nil, 443, "203.0.113.20"
	})

	service := env.waitService(func(s *corev1.Service) bool { return len(s.Spec.LoadBalancerSourceRanges) == 1 })
	assert.EqualValues(t, 6443, service.Spec.Ports[0].Port)
	assert.Equal(t, apiSet, service.Labels[resources.LabelAPIServer])
	assert.Equal(t, "theirs", service.Annotations["lb.example.net/note"])
	assert.Equal(t, "203.0.113.20", service.Spec.LoadBalancerIP)
	env.Settle()

	env.deleteService()

	restored := env.waitService(func(s *corev1.Service) bool { return s.UID != service.UID })
	assert.Equal(t, "203.0.113.20", restored.Annotations["metallb.io/loadBalancerIPs"], "it asks for the address that clients use")
}

func TestAPIServerEndpointLeavesAForeignServiceAlone(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.New(t), t}

	theirs, err := env.Kube.CoreV1().Services(env.Namespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: apiService}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	env.Embed(apiDeclaredConfig)
	machine := env.RequestMachines(apiSet, 1)[0]
	env.waitReason(resources.ReasonServiceNameTaken)
	assert.False(t, env.has(env.patch(machine)))

	env.DeleteSet(apiSet)
	env.WaitGone(env.like().Metadata())
	assert.Equal(t, theirs, env.service())
}

func TestAPIServerServiceSurvivesAWrongOmni(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.NewStandIn(t), t}
	instance := env.Embed(apiConfig)
	env.RequestMachines(apiSet, 1)
	env.waitReason(resources.ReasonWaitingForAddress)
	env.Settle()
	instance.Stop()

	before := env.service()
	wrong := apiEnv{harness.NewStandIn(t), t}

	instance = wrong.Embed(apiConfig, inNamespace(env.Namespace))
	wrong.WaitTrue("a warning", func() bool {
		return regexp.MustCompile(`this Omni knows nothing of.*"` + apiService + `"`).MatchString(instance.Logs())
	})

	// Unlike a machine's name, a set's may well be in two Omnis.
	wrong.RequestMachines(apiSet, 1)
	assert.Contains(t, wrong.waitReason(resources.ReasonServiceNameTaken).Message, "machines that this Omni does not know")

	wrong.DeleteSet(apiSet)
	wrong.WaitGone(wrong.like().Metadata())
	assert.Equal(t, before, env.service())
}

func TestAPIServerEndpointIsRebuiltFromItsService(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.NewStandIn(t), t}
	instance := env.Embed(apiDeclaredConfig)
	machine := env.RequestMachines(apiSet, 1)[0]

	env.waitNames(machine, "203.0.113.11", "api.example.net")
	env.Settle()
	instance.Stop()

	before := env.service()

	require.NoError(t, env.State.Destroy(t.Context(), env.like().Metadata(), state.WithDestroyOwner(resources.APIServerOwner)))

	env.Embed(noAPIServerConfig)
	env.waitReason(resources.ReasonAPIServerKept)
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return slices.Equal(spec.Endpoints, []string{"api.example.net:6443"})
	})
	assert.Equal(t, before, env.service())
}

func TestABackupDoesNotMoveTheAPIServerEndpointBack(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.NewStandIn(t), t}
	instance := env.Embed(apiDeclaredConfig)
	machine := env.RequestMachines(apiSet, 1)[0]

	env.waitNames(machine, "203.0.113.11", "api.example.net")
	env.Settle()
	instance.Stop()

	backup := env.StandIn.Snapshot()
	moved := noAPIServerConfig + "    apiServer: {port: 443, address: 203.0.113.12, sourceRanges: [192.0.2.0/24]}\n"

	env.deleteService()

	instance = env.Embed(moved)
	env.waitNames(machine, "203.0.113.12", "203.0.113.11", "api.example.net")
	env.Settle()
	instance.Stop()

	before := env.service()

	require.NoError(t, env.StandIn.Restore(backup))
	env.Embed(moved)
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return slices.Equal(spec.Endpoints, []string{"203.0.113.12:443"})
	})
	env.waitNames(machine, "203.0.113.12", "203.0.113.11", "api.example.net")
	assert.Equal(t, before, env.service())
}

func TestAnInstanceThatIsCutOffKeepsANewerAPIServerAddress(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.NewStandIn(t), t}
	env.Embed(apiConfig)
	machine := env.RequestMachines(apiSet, 1)[0]

	env.assign("203.0.113.20")
	env.waitNames(machine, "203.0.113.20")
	env.Settle()
	env.KubeProxy.Stop()
	env.assign("203.0.113.21")

	// This is what an instance that still has Kubernetes would write.
	_, err := safe.StateUpdateWithConflicts(t.Context(), env.State, env.like().Metadata(), func(res *resources.APIServerEndpoint) error {
		res.TypedSpec().Hosts, res.TypedSpec().CertificateNames = []string{"203.0.113.21"}, []string{"203.0.113.21"}

		return nil
	}, state.WithUpdateOwner(resources.APIServerOwner))
	require.NoError(t, err)

	env.waitReason(resources.ReasonKubernetesUnavailable)
	env.waitNames(machine, "203.0.113.21", "203.0.113.20")
}

func TestAPIServerEndpointStandsWhileKubernetesIsDown(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.New(t), t}
	env.Embed(apiDeclaredConfig)
	env.waitNames(env.RequestMachines(apiSet, 1)[0], "203.0.113.11", "api.example.net")

	env.KubeProxy.Stop()

	added, _ := env.Scale(apiSet, 2)
	env.waitNames(added[0], "203.0.113.11", "api.example.net")

	env.DeleteSet(apiSet)
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return spec.Phase == resources.APIServerReleasing && spec.Reason == resources.ReasonKubernetesUnavailable
	})

	env.KubeProxy.Resume()
	env.WaitGone(env.like().Metadata())
	assert.Nil(t, env.service())
}

func TestAPIServerPatchOfAGoneMachineIsRemoved(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.NewStandIn(t), t}

	late := infra.NewConfigPatchRequest(env.Provider.APIServerPatchID(apiSet + "-abcdef"))
	late.Metadata().Labels().Set(omni.LabelMachineRequest, apiSet+"-abcdef")
	late.Metadata().Labels().Set(resources.LabelAPIServer, apiSet)
	require.NoError(t, late.TypedSpec().Value.SetUncompressedData([]byte(talosconfig.CertSANs{"203.0.113.11"}.Legacy())))
	require.NoError(t, env.ProviderState().Create(t.Context(), late, state.WithCreateOwner(env.Provider.PatchRequestOwner())))

	env.Embed(noAPIServerConfig)
	env.WaitGone(late.Metadata())
}

func TestAPIServerPatchIsLeftToAPersonFromTalos114(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.NewStandIn(t), t}
	env.Embed(apiDeclaredConfig)
	machine := env.RequestMachines(apiSet, 1, harness.TalosVersion("1.14.0"))[0]

	env.WaitEndpoints(machine)
	assert.Contains(t, env.waitReason(resources.ReasonCertificateNotPatched).Message, machine)
	env.Settle()
	assert.False(t, env.has(infra.NewConfigPatchRequest(env.Provider.APIServerPatchID(machine))))
	assert.Contains(t, env.wait(func(*resources.APIServerEndpointSpec) bool { return true }).ManualPatch, "certExtraSANs:\n  - 203.0.113.11\n  - api.example.net\n")
}

func TestNewControlPlanesOfAnUpgradedClusterGetTheirCertificateNames(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.NewStandIn(t), t}
	names := talosconfig.CertSANs{"203.0.113.11", "api.example.net"}

	cluster, initial, set := omni.NewCluster("prod"), omni.NewClusterConfigVersion("prod"), omni.NewMachineSet(apiSet)
	cluster.TypedSpec().Value.TalosVersion, cluster.TypedSpec().Value.KubernetesVersion = "1.14.0", "1.34.1"
	initial.TypedSpec().Value.Version = "v1.13.3"

	set.Metadata().Labels().Set(omni.LabelCluster, "prod")
	set.Metadata().Labels().Set(omni.LabelControlPlaneRole, "")

	for _, res := range []resource.Resource{cluster, initial, set} {
		require.NoError(t, env.State.Create(t.Context(), res))
	}

	instance := env.Embed(apiDeclaredConfig, env.WithOperatorKey)
	machine := env.RequestMachines(apiSet, 1, harness.TalosVersion("1.14.0"))[0]

	env.waitNames(machine, names...)
	instance.Stop()

	// Without the key the patch is kept up to date, and only a new machine is left to a person.
	instance = env.Embed(strings.Replace(apiDeclaredConfig, "API.example.net", "API.example.net, b.example.net", 1))
	added, _ := env.Scale(apiSet, 2)

	env.waitNames(machine, append(names, "b.example.net")...)
	assert.NotContains(t, env.waitReason(resources.ReasonCertificateNotPatched).Message, machine)
	instance.Stop()

	env.Embed(apiDeclaredConfig, env.WithOperatorKey)
	env.waitNames(added[0], append(names, "b.example.net")...)

	// As a provider's, since the stand-in refuses a user's patch with a document of Talos 1.14.
	moved := infra.NewConfigPatchRequest("moved")
	moved.Metadata().Labels().Set(omni.LabelMachineRequest, machine)
	require.NoError(t, moved.TypedSpec().Value.SetUncompressedData([]byte(names.Document())))
	require.NoError(t, env.ProviderState().Create(t.Context(), moved))

	env.WaitGone(env.patch(machine).Metadata())
	env.wait(func(spec *resources.APIServerEndpointSpec) bool { return spec.ManualPatch == names.Document() })
}
