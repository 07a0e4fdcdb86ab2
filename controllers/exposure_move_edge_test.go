// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestNoMachineMovesWhileAnotherHasNoAddress(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	s := startSet(t, env, 2, env.Embed(poolAndRule(sharedAt(oldAddress), "")))
	s.instance.Reload(poolAndRule(sharedAt(newAddress), follow))

	first := s.waitMover()
	s.WaitReason(first, resources.ReasonMoveStalled)

	// The new machine gets the address that the load balancer does not serve.
	added, _ := s.Scale("set", 3)
	s.AddVMPod(added[0], "10.244.0.99")
	s.WaitExposure(added[0], func(spec *resources.KubeSpanExposureSpec) bool { return len(spec.Backends) > 0 })
	s.WaitReason(added[0], resources.ReasonWaitingForAddress)

	s.DeleteMachine(first)
	s.WaitReleased(first)
	s.Settle()
	s.assertUntouched(first)
}

func TestMachinesThatJoinTogetherFollowTheirRulesByUUID(t *testing.T) {
	t.Parallel()

	for name, rule := range map[string]string{"pinned": "ports: 5200%d", "denied": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			env := harness.New(t)
			instance := env.Embed(poolAndRule(sharedAt(oldAddress), ""))
			env.VMProvider.HoldUUIDs("set")

			ids, rules := env.RequestMachines("set", 2), ""

			for i, id := range ids {
				env.AddVMPod(id, fmt.Sprintf("10.244.0.%d", i+10))
				env.WaitReason(id, resources.ReasonWaitingForMachine)

				own := "expose: false"
				if name == "pinned" {
					own = fmt.Sprintf(rule, 7+i)
				}

				rules += fmt.Sprintf(", {machine: %s, %s}", sandbox.MachineUUID(id), own)
			}

			instance.Reload(fmt.Sprintf("pools: {public: {%s}}\nexpose: [{machineSet: set}%s]", sharedAt(oldAddress), rules))
			require.NoError(t, env.VMProvider.ReleaseUUIDs(t.Context(), "set"))
			env.WaitMachines("set", 2)
			env.Settle()

			for i, id := range ids {
				if name == "pinned" {
					env.WaitEndpoints(id, fmt.Sprintf("%s:5200%d", oldAddress, 7+i))
				} else {
					assert.False(t, env.HasPatchRequest(id))
				}
			}
		})
	}
}

func TestANewMachineWithARuleByUUIDHoldsUpNoSet(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	instance := env.Embed(poolAndRule(sharedAt(oldAddress), ""))
	env.VMProvider.HoldUUIDs("set")

	id := env.RequestMachines("set", 1)[0]
	env.AddVMPod(id, "10.244.0.10")
	env.WaitReason(id, resources.ReasonWaitingForMachine)

	instance.Reload(fmt.Sprintf("pools: {public: {%s}}\nexpose: [{machineSet: set}, {machine: %s, ports: 52007}]", sharedAt(oldAddress), sandbox.MachineUUID(id)))
	require.NoError(t, env.VMProvider.ReleaseUUIDs(t.Context(), "set"))
	env.WaitEndpoints(id, oldAddress+":52007")
	env.SetIngress(id, oldAddress)
	env.WaitExposure(id, isWhole)
	env.Settle()
	assert.Empty(t, env.WaitExposure(id).TypedSpec().Warnings)
}

func TestAMachineOfAnExternalPoolFollowsToStable(t *testing.T) {
	t.Parallel()

	env := harness.New(t, harness.WithOwnKube(kubeserver.Options{ServiceRanges: []netip.Prefix{netip.MustParsePrefix("172.30.0.0/24")}}))
	instance := env.Embed(poolAndRule("type: External", ""))
	id := requestWhileRunning(t, env)

	env.AddForeignService("theirs", id, 51820, func(service *corev1.Service) { service.Spec.Selector = map[string]string{"vm": "a"} })
	env.SetServiceIngress("theirs", oldAddress)
	env.WaitEndpoints(id, oldAddress+":51820")

	instance.Reload(poolAndRule("type: External", follow) + "kubespan: {endpoints: stable}")
	env.Settle()
	assert.Contains(t, env.WaitPatch(id), hidingFilter, env.WaitExposure(id).TypedSpec().Warnings)
}

func TestAMovedClaimHasItsNewPoolsLabel(t *testing.T) {
	t.Parallel()

	const static = "{type: Static, ports: 52000-52009, address: " + oldAddress + "}"

	env := harness.New(t)
	instance := env.Embed("pools: {a: " + static + "}\nexpose: [{machineSet: set, pool: a}]")
	id := env.RequestMachines("set", 1)[0]
	env.WaitEndpoints(id, oldAddress+":52000")

	instance.Reload("pools: {b: " + static + "}\nexpose: [{machineSet: set, pool: b, " + follow + "}]")
	env.WaitExposure(id, isAtRest, func(spec *resources.KubeSpanExposureSpec) bool { return spec.Pool == "b" })
	assert.Equal(t, "b", env.WaitClaim(id).Metadata().Labels().Raw()[resources.LabelPool])
	assert.Equal(t, "b", env.WaitExposure(id).Metadata().Labels().Raw()[resources.LabelPool])
}

func TestAMoveToOtherFamiliesKeepsTheClusterIP(t *testing.T) {
	t.Parallel()

	for name, families := range map[string][2]string{
		"second":  {", ipFamilies: [IPv4]", ", ipFamilies: [IPv4, IPv6]"},
		"swapped": {", ipFamilies: [IPv4, IPv6]", ", ipFamilies: [IPv6, IPv4]"},
		"default": {", ipFamilies: [IPv4, IPv6]", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			env := harness.New(t)
			s := startSet(t, env, 1, env.Embed(poolAndRule("ports: 52000-52009"+families[0], "")))

			s.instance.Reload(poolAndRule("ports: 52000-52009"+families[1], follow))

			current, old := s.waitNewService(s.ids[0])
			assert.Contains(t, current.Spec.ClusterIPs, old.Spec.ClusterIP)
		})
	}
}

func TestAHiddenMachineThatIsNoPodStaysHiddenInAMove(t *testing.T) {
	t.Parallel()

	const rest = "kubespan: {endpoints: stable}\nbackend: {addresses: [10.0.0.5]}"

	env := harness.New(t)
	s := &liveSet{Env: env, t: t, instance: env.Embed(poolAndRule("ports: 52000-52009, hairpin: true", "") + rest), services: map[string]*corev1.Service{}}
	env.VMProvider.HoldUUIDs("set")

	id := env.RequestMachines("set", 1)[0]
	s.services[id] = env.SetIngress(id, oldAddress)
	require.NoError(t, env.VMProvider.ReleaseUUIDs(t.Context(), "set"))
	require.Contains(t, env.WaitPatch(id), hidingFilter)

	s.instance.Reload(poolAndRule("ports: 53000-53009, hairpin: true", follow) + rest)
	s.waitNewService(id)
	s.WaitReason(id, resources.ReasonWaitingForAddress)
	s.Settle()
	assert.Contains(t, env.WaitPatch(id), hidingFilter)
}

func TestAPoolWithoutNodeAddressesClosesNothing(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 1)

	s.instance.Reload(poolAndRule("type: NodePort, addressRanges: [192.0.2.128/25]", follow))
	s.WaitReason(s.ids[0], resources.ReasonMoveBlocked)
	s.Settle()
	s.assertUntouched()
}

func TestATakenNodePortClosesNothing(t *testing.T) {
	t.Parallel()

	// The API server picks node ports this low only when all others are gone.
	const nodes = "type: NodePort, advertise: 198.51.100.1, ports: 30000-30009"

	env := harness.New(t, harness.WithOwnKube(kubeserver.Options{ControllerManager: true}))
	s := startSet(t, env, 1, env.Embed(poolAndRule("ports: 30000-30009", "")))
	id := s.ids[0]

	for _, port := range []int32{30000, 30001, 30002} {
		env.AddForeignService(fmt.Sprintf("theirs-%d", port), "", 53, func(service *corev1.Service) { service.Spec.Ports[0].NodePort = port })
	}

	for rule, port := range map[string]string{follow: "30000", "ports: 30001-30002, " + follow: "30002"} {
		s.instance.Reload(poolAndRule(nodes, rule))
		s.WaitExposure(id, says(resources.ReasonMoveBlocked, "the node port "+port))
		s.Settle()
		s.assertUntouched()
	}

	s.instance.Reload(poolAndRule(nodes, "ports: 30001-30003, "+follow))
	s.WaitEndpoints(id, "198.51.100.1:30003")
	s.waitAtRest()

	// Its own Service is no rival.
	s.instance.Reload(poolAndRule(strings.Replace(nodes, "100.1", "100.2", 1), follow))
	s.WaitEndpoints(id, "198.51.100.2:30003")
}

func TestAMoveToANodePortWaitsForItsDryRun(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 1)

	s.KubeProxy.AddHook(func(call harness.KubeCall, next func() error) error {
		if call.Query.Has("dryRun") {
			return errors.New("no answer")
		}

		return next()
	})

	s.instance.Reload(poolAndRule("type: NodePort, advertise: 198.51.100.1, ports: 30000-30009", follow))
	s.WaitReason(s.ids[0], resources.ReasonMoveBlocked)
	s.assertUntouched()
}

func TestAReleaseOfADocumentSurvivesARestart(t *testing.T) {
	t.Parallel()

	for _, version := range []string{"1.13.3", "1.14.0"} {
		for _, enable := range []string{"auto", "document"} {
			t.Run(version+enable, func(t *testing.T) {
				t.Parallel()

				rest := "kubespan: {enable: " + enable + "}"
				env := harness.NewStandIn(t)
				instance := env.Embed(poolAndRule(sharedAt(oldAddress), "") + rest)
				id := env.RequestMachines("set", 1, harness.TalosVersion(version))[0]
				before := env.WaitPatch(id)

				instance.Reload(poolAndRule(sharedAt(oldAddress), "expose: false, "+follow) + rest)
				env.WaitTrue("no claim", func() bool { return len(env.Claims()) == 0 })
				env.Settle()
				instance.Stop()
				env.Embed(poolAndRule(sharedAt(oldAddress), "expose: false") + rest)
				env.Settle()

				if strings.Contains(before, "enabled: true") {
					assert.Contains(t, env.WaitPatch(id), "enabled: true")
					assert.NotContains(t, env.WaitPatch(id), hidingFilter)
				} else {
					assert.False(t, env.HasPatchRequest(id))
				}
			})
		}
	}
}

func TestASiblingThatLostItsAddressStopsTheSet(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 2)
	up, down := s.ids[0], s.ids[1]

	s.EditServiceStatus(s.services[down].Name, func(service *corev1.Service) { service.Status.LoadBalancer.Ingress = nil })
	s.WaitReason(down, resources.ReasonWaitingForAddress)

	s.instance.Reload(fmt.Sprintf("pools: {public: {%s}}\nexpose: [{machineSet: set}, {machine: %s, ports: 52007, %s}]", sharedAt(oldAddress), up, follow))
	s.Settle()
	s.assertUntouched(down)
}

func TestAMoveThatIsHeldBackKeepsThePortThatItHasReserved(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 1)
	id := s.ids[0]

	// The old Service is closed for ten seconds, and the new port is claimed before.
	s.instance.Reload(poolAndRule("ports: 53000-53009", "running: follow"))
	s.WaitReason(id, resources.ReasonMoving)

	s.instance.Reload(poolAndRule("type: External", "running: follow"))
	s.WaitService(id, func(service *corev1.Service) bool {
		return service.Spec.Ports[0].TargetPort.IntVal == resources.KubeSpanPort
	})
	s.Settle()
	assert.Len(t, s.Claims(id), 2)
}

func TestAServiceThatIsRestoredDuringAMoveKeepsItsClusterIP(t *testing.T) {
	t.Parallel()

	const all = "kubespan: {endpoints: all}"

	env := harness.New(t)
	s := startSet(t, env, 1, env.Embed(poolAndRule(sharedAt(oldAddress), "")+all))
	id := s.ids[0]

	s.instance.Reload(poolAndRule(sharedAt(newAddress), follow) + all)
	current, old := s.waitNewService(id)
	s.WaitReason(id, resources.ReasonMoveStalled)

	// The target has no Service, so the move is held back.
	s.instance.Reload(poolAndRule("type: External", follow) + all)
	s.WaitExposure(id, says(resources.ReasonMoveStalled, "no Service in the namespace"))
	require.NoError(t, s.Kube.CoreV1().Services(s.Namespace).Delete(t.Context(), current.Name, metav1.DeleteOptions{}))

	restored, _ := s.waitNewService(id)
	assert.Equal(t, old.Spec.ClusterIP, restored.Spec.ClusterIP)
}

// An instance that was held up since before the move restores the Service that it finds missing.
func TestAServiceThatComesBackAfterAMoveIsClosed(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 1)
	id := s.ids[0]
	old := s.WaitService(id)

	static := "type: Static, ports: 53000, address: " + newAddress

	s.instance.Reload(poolAndRule(static, follow))
	s.WaitExposure(id, isAtRest, func(spec *resources.KubeSpanExposureSpec) bool { return len(spec.Retired) > 0 })
	s.waitAtRest()
	s.instance.Reload(poolAndRule(static, ""))

	patch := harness.WaitResource(s.Omni, infra.NewConfigPatchRequest(s.Provider.PatchID(id))).Metadata().Version()

	old.ResourceVersion, old.Spec.ClusterIP, old.Spec.ClusterIPs, old.Spec.Ports[0].NodePort = "", "", nil, 0

	_, err := s.Kube.CoreV1().Services(s.Namespace).Create(t.Context(), old, metav1.CreateOptions{})
	require.NoError(t, err)

	s.WaitTrue("the Service to go", func() bool { return len(s.Services()) == 0 })
	s.waitAtRest()
	assert.Equal(t, patch, harness.WaitResource(s.Omni, infra.NewConfigPatchRequest(s.Provider.PatchID(id))).Metadata().Version())
}

// stopWithoutNodePort leaves a machine whose Service has given its node port back, and no controller.
func stopWithoutNodePort(t *testing.T) (*harness.Env, string) {
	t.Helper()

	env := harness.NewStandIn(t)
	allow := env.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		if call.IsWrite() && call.Type == resources.NewAllocatedEndpoint(env.Provider, "").Metadata().Type() {
			return errors.New("not yet")
		}

		return next()
	})

	instance := env.Embed(poolAndRule("type: NodePort, advertise: 198.51.100.1", ""))
	id := env.RequestMachines("set", 1)[0]

	env.WaitReason(id, resources.ReasonOmniRejected)
	instance.Stop()
	allow()
	env.EditService(resources.ServiceName(id), func(svc *corev1.Service) { *svc = *service.WithoutNodePort(svc) })

	return env, id
}

func TestAMachineThatWaitsForANodePortTakesItsRulesNewPool(t *testing.T) {
	t.Parallel()

	env, id := stopWithoutNodePort(t)

	env.Embed(poolAndRule(sharedAt(newAddress), ""))
	env.WaitEndpoints(id, newAddress+":52000")
}

func TestAServiceWithoutAPortOrAClaimGoesWithItsExposure(t *testing.T) {
	t.Parallel()

	env, id := stopWithoutNodePort(t)
	env.EditService(resources.ServiceName(id), func(svc *corev1.Service) { svc.Annotations = nil })

	env.Embed("pools: {public: {" + sharedAt(newAddress) + "}}")
	env.WaitGone(resources.NewKubeSpanExposure(env.Provider, id).Metadata())
	assert.Empty(t, env.Services())
}
