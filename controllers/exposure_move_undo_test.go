// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestUndoingStableShowsTheAddressesAgain(t *testing.T) {
	t.Parallel()

	// The machine announces its own addresses as its neighbours may have no other path.
	const pool = "type: Static, ports: 52000-52009, address: " + oldAddress

	env := harness.New(t)
	s := &liveSet{Env: env, instance: env.Embed(poolAndRule(pool, ""))}
	id := requestWhileRunning(t, env)
	require.NotContains(t, env.WaitPatch(id), hidingFilter)

	s.instance.Reload(poolAndRule(pool+", hairpin: true", "running: follow") + "kubespan: {endpoints: stable}")
	s.WaitReason(id, resources.ReasonMoving)
	require.Contains(t, env.WaitPatch(id), hidingFilter)

	// Without a path it shows them anyway, so the claim of a hairpin stays.
	s.instance.Reload(poolAndRule(pool+", hairpin: true", ""))
	s.Settle()
	assert.NotContains(t, env.WaitPatch(id), hidingFilter)
}

func TestAnUndoneMoveSaysWhereItLeads(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 1)
	id := s.ids[0]

	s.instance.Reload(poolAndRule(sharedAt(newAddress), follow))
	s.waitNewService(id)
	s.WaitReason(id, resources.ReasonMoveStalled)

	s.instance.Reload(poolAndRule(sharedAt(oldAddress), "running: follow, pause: 3s"))
	s.waitNewService(id)
	s.WaitEndpoints(id, oldAddress+":52000")
	assert.NotContains(t, s.WaitExposure(id).TypedSpec().Warnings[0].Message, "to ["+newAddress+"]")
}

func TestUndoingTheSharingOfAnAddress(t *testing.T) {
	t.Parallel()

	const alone = "ports: 52000, loadBalancer: metallb, address: " + oldAddress

	env := harness.New(t)
	s := startSet(t, env, 1, env.Embed(poolAndRule(alone, "")))
	id := s.ids[0]

	s.instance.Reload(poolAndRule(sharedAt(oldAddress)+", class: example.com/none", follow))
	s.waitNewService(id)
	s.WaitReason(id, resources.ReasonMoveStalled)

	s.instance.Reload(poolAndRule(alone, follow))
	s.waitNewService(id)
	s.SetIngress(id, oldAddress)
	s.waitAtRest()
}

func TestUndoingAMoveToAnotherKeyWithoutADeclaredAddress(t *testing.T) {
	t.Parallel()

	const shared = "ports: 52000-52009, loadBalancer: metallb, share: pool"

	env := harness.New(t)
	s := startSet(t, env, 2, env.Embed(poolAndRule(shared, "")))

	s.instance.Reload(poolAndRule(shared+", class: example.com/none", follow))
	id := s.waitMover()
	s.waitNewService(id)
	s.WaitReason(id, resources.ReasonMoveStalled)

	s.instance.Reload(poolAndRule(shared, follow))
	back, _ := s.waitNewService(id)
	assert.Equal(t, oldAddress, back.Annotations["metallb.io/loadBalancerIPs"])
}

func TestUndoingWhileTheLoadBalancerHoldsTheOldService(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 1)
	id := s.ids[0]
	name := s.services[id].Name

	s.EditService(name, func(service *corev1.Service) {
		service.Finalizers = []string{"service.kubernetes.io/load-balancer-cleanup"}
	})
	s.instance.Reload(poolAndRule("type: NodePort, advertise: 198.51.100.1", follow))
	s.WaitService(id, func(service *corev1.Service) bool { return service.DeletionTimestamp != nil })
	s.WaitReason(id, resources.ReasonMoveStalled)
	s.instance.Reload(poolAndRule(sharedAt(oldAddress), follow))
	s.Settle()
	s.EditService(name, func(service *corev1.Service) { service.Finalizers = nil })

	back, old := s.waitNewService(id)
	assert.Equal(t, old.Spec.ClusterIP, back.Spec.ClusterIP)
	s.SetIngress(id, oldAddress)
	s.waitAtRest()
}

func TestUndoingFollowAloneBringsTheMachineBack(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 1)
	id := s.ids[0]

	s.instance.Reload(poolAndRule(sharedAt(newAddress), ""))
	s.WaitReason(id, resources.ReasonPoolChanged)
	s.instance.Reload(poolAndRule(sharedAt(newAddress), follow))
	s.waitNewService(id)
	s.WaitReason(id, resources.ReasonMoveStalled)

	s.instance.Reload(poolAndRule(sharedAt(newAddress), ""))
	s.WaitService(id, func(service *corev1.Service) bool { return service.Spec.Ports[0].TargetPort.IntVal == 9 })
	assert.Contains(t, harness.WaitResource(s.Omni, resources.NewMove(s.Provider, "set")).TypedSpec().Change, "to ["+oldAddress+"]")
}

func TestUndoingLeadsBackToEveryTypeOfPool(t *testing.T) {
	t.Parallel()

	for name, pool := range map[string]string{
		"NodePort": "type: NodePort, advertise: 198.51.100.1",
		"Static":   "type: Static, ports: 52000-52009, address: 198.51.100.1",
		"External": "type: External",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			env := harness.New(t)
			s := &liveSet{Env: env, t: t, instance: env.Embed(poolAndRule(pool, "")), ids: env.RequestMachines("set", 1)}
			id := s.ids[0]
			env.AddVMPod(id, "10.244.0.10")

			if name == "External" {
				env.AddForeignService("theirs", id, 51820, func(service *corev1.Service) { service.Spec.Selector = map[string]string{"vm.kubevirt.io/name": id} })
				env.SetServiceIngress("theirs", "198.51.100.1")
			}

			before := env.WaitExposure(id, harness.InPhase(resources.PhaseAnnounced), isWhole).TypedSpec().Endpoints

			s.instance.Reload(poolAndRule(sharedAt(newAddress), follow))
			s.WaitReason(id, resources.ReasonWaitingForAddress)
			s.WaitReason(id, resources.ReasonMoveStalled)

			s.instance.Reload(poolAndRule(pool, follow))
			s.WaitEndpoints(id, before[0].String())
			s.waitAtRest()
			assert.False(t, slices.ContainsFunc(s.Services(), func(service corev1.Service) bool {
				return service.Name != "theirs" && service.Spec.Type == corev1.ServiceTypeLoadBalancer
			}))
		})
	}
}

func TestAMachineThatHasArrivedStaysThoughALinkBreaks(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 1)
	id := s.ids[0]

	s.instance.Reload(poolAndRule(sharedAt(newAddress), follow))
	s.waitNewService(id)
	s.instance.Reload(poolAndRule(sharedAt(newAddress), "running: follow"))
	s.SetIngress(id, newAddress)
	s.WaitExposure(id, says(resources.ReasonMoving, "pauses until"))

	s.instance.Reload(poolAndRule(sharedAt(newAddress), ""))
	s.services[id] = s.EditServiceStatus(s.services[id].Name, func(service *corev1.Service) { service.Status.LoadBalancer.Ingress = nil })
	s.WaitReason(id, resources.ReasonWaitingForAddress)
	s.Settle()
	s.assertUntouched()
}

func TestReleasedMachinesHideTheirAddressesOneAtATime(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 2)
	s.instance.Reload(poolAndRule(sharedAt(oldAddress), "expose: false, "+follow))

	for _, id := range s.ids {
		s.WaitExposure(id, harness.InPhase(resources.PhaseReleased), func(spec *resources.KubeSpanExposureSpec) bool { return len(spec.Claims) == 0 })
	}

	s.waitAtRest()

	// Each has a claim for some passes before it has an endpoint.
	s.instance.Reload(poolAndRule("ports: 52000-52009", "running: follow") + "kubespan: {endpoints: stable}")

	for _, id := range s.ids {
		s.WaitReason(id, resources.ReasonWaitingForAddress)
	}

	s.Settle()

	for _, id := range s.ids {
		assert.NotContains(t, s.WaitPatch(id), hidingFilter)
		s.SetIngress(id, oldAddress)
	}

	first := s.waitMover()
	second := s.ids[1-slices.Index(s.ids, first)]

	s.WaitReason(second, resources.ReasonMovePending)
	s.WaitExposure(first, says(resources.ReasonMoving, "pauses until"))
	assert.Contains(t, s.WaitPatch(first), hidingFilter)
	assert.NotContains(t, s.WaitPatch(second), hidingFilter)
}
