// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/guests"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	follow     = "running: follow, pause: 100ms"
	oldAddress = "203.0.113.10"
	newAddress = "203.0.113.20"
)

func sharedAt(address string) string {
	return "ports: 52000-52009, loadBalancer: metallb, share: pool, address: " + address
}

func poolAndRule(pool, rule string) string {
	return "pools: {public: {" + pool + "}}\nexpose: [{machineSet: set, " + rule + "}]\n"
}

// liveSet is a set of running VMs, and plays their load balancer.
type liveSet struct {
	*harness.Env

	t        *testing.T
	instance *harness.Embedded
	ids      []string
	// services are those that the machines had last.
	services map[string]*corev1.Service
}

// startSet returns once the machines are announced at the old address.
func startSet(t *testing.T, env *harness.Env, count int, instance *harness.Embedded) *liveSet {
	t.Helper()

	s := &liveSet{Env: env, t: t, instance: instance, services: map[string]*corev1.Service{}}
	s.ids = env.RequestMachines("set", count)

	for i, id := range s.ids {
		env.AddVMPod(id, fmt.Sprintf("10.244.0.%d", i+10))
		s.services[id] = env.SetIngress(id, oldAddress)
		env.WaitExposure(id, harness.InPhase(resources.PhaseAnnounced), isWhole)
	}

	return s
}

func startSharedSet(t *testing.T, count int) *liveSet {
	t.Helper()

	env := harness.New(t)

	return startSet(t, env, count, env.Embed(poolAndRule(sharedAt(oldAddress), "")))
}

func isWhole(spec *resources.KubeSpanExposureSpec) bool {
	return !slices.ContainsFunc(spec.Links, func(link resources.Link) bool { return link.State == resources.LinkBroken })
}

func isAtRest(spec *resources.KubeSpanExposureSpec) bool {
	return spec.Reason == ""
}

func says(reason resources.Reason, text string) func(*resources.KubeSpanExposureSpec) bool {
	return func(spec *resources.KubeSpanExposureSpec) bool {
		condition, _ := harness.ConditionOf(spec, reason)

		return strings.Contains(condition.Message, text)
	}
}

// waitMover returns the machine whose turn it is, once that is none of the earlier ones.
func (s *liveSet) waitMover(earlier ...string) string {
	s.t.Helper()

	return harness.WaitResource(s.Omni, resources.NewMove(s.Provider, "set"), func(move *resources.Move) bool {
		return !slices.Contains(earlier, move.TypedSpec().MachineRequest)
	}).TypedSpec().MachineRequest
}

// waitNewService returns a machine's next Service, and the one before.
func (s *liveSet) waitNewService(id string) (current, old *corev1.Service) {
	s.t.Helper()

	old = s.services[id]
	s.services[id] = s.WaitService(id, isOtherThan(old))

	return s.services[id], old
}

func (s *liveSet) assertUntouched(except ...string) {
	s.t.Helper()

	for _, id := range s.ids {
		if !slices.Contains(except, id) {
			assert.Equal(s.t, s.services[id].ResourceVersion, s.WaitService(id).ResourceVersion, id)
		}
	}
}

func (s *liveSet) waitAtRest() {
	s.t.Helper()

	for _, id := range s.ids {
		s.WaitExposure(id, isAtRest)
	}

	s.WaitGone(resources.NewMove(s.Provider, "set").Metadata())
	s.Settle()
}

func endpointOf(address string, service *corev1.Service) string {
	return fmt.Sprintf("%s:%d", address, service.Spec.Ports[0].Port)
}

func TestASetIsRenumberedOneMachineAtATime(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 3)

	s.instance.Reload(poolAndRule(sharedAt(newAddress), ""))
	assert.Contains(t, s.WaitReason(s.ids[0], resources.ReasonPoolChanged).Cure, "running: follow")
	s.Settle()
	s.assertUntouched()

	s.instance.Reload(poolAndRule(sharedAt(newAddress), follow))

	var moved []string

	for range s.ids {
		id := s.waitMover(moved...)
		moved = append(moved, id)

		current, old := s.waitNewService(id)
		assert.Equal(t, old.Spec.ClusterIP, current.Spec.ClusterIP)
		assert.Equal(t, old.Spec.Ports[0].Port, current.Spec.Ports[0].Port)

		// Without an address it stops the set, until it has one.
		assert.Contains(t, s.WaitReason(id, resources.ReasonMoveStalled).Message, "address ["+oldAddress+"] to ["+newAddress+"]")
		s.instance.WaitGauge(`omni_kubespan_moves{reason="MoveStalled"}`, 1)
		s.instance.WaitGauge(`omni_kubespan_moves{reason="MovePending"}`, float64(len(s.ids)-len(moved)))
		s.assertUntouched(moved...)

		s.services[id] = s.SetIngress(id, newAddress)
		s.WaitEndpoints(id, endpointOf(newAddress, current))
		assert.Contains(t, s.WaitPatch(id), endpointOf(oldAddress, old))
	}

	s.waitAtRest()

	for _, reason := range []string{"Moving", "MoveStalled", "Moved"} {
		s.WaitTrue("the Event "+reason, func() bool {
			events, err := s.Kube.CoreV1().Events(s.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason})

			return err == nil && len(events.Items) > 0
		})
	}
}

func TestUndoingAnEditBringsBackTheMachineWhoseMoveFailed(t *testing.T) {
	t.Parallel()

	const pool = "loadBalancer: metallb, ports: "

	env := harness.New(t)
	s := startSet(t, env, 2, env.Embed(poolAndRule(pool+"52000-52009", "")+"kubespan: {keepRetired: false}"))

	s.instance.Reload(poolAndRule(pool+"53000-53009, class: example.com/none", follow) + "kubespan: {keepRetired: false}")

	id := s.waitMover()
	_, first := s.waitNewService(id)
	s.WaitReason(id, resources.ReasonMoveStalled)

	// With `running` goes the pause, so the move then lasts.
	s.instance.Reload(poolAndRule(pool+"52000-52009", "") + "kubespan: {keepRetired: false}")
	s.WaitService(id, func(service *corev1.Service) bool { return service.Spec.Ports[0].TargetPort.IntVal == 9 })
	s.instance.Reload(poolAndRule(pool+"52000-52009", follow) + "kubespan: {keepRetired: false}")

	back, _ := s.waitNewService(id)
	assert.Nil(t, back.Spec.LoadBalancerClass)
	assert.Equal(t, oldAddress, back.Annotations["metallb.io/loadBalancerIPs"])

	s.SetIngress(id, oldAddress)
	s.WaitEndpoints(id, endpointOf(oldAddress, first))
	s.waitAtRest()
	s.assertUntouched(id)
	assert.Len(t, s.Claims(id), 1)
}

func TestAMachineMovesThroughEveryTypeOfPool(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 1)
	id := s.ids[0]

	s.instance.Reload(poolAndRule("type: NodePort, advertise: 198.51.100.1", follow))

	nodePort, first := s.waitNewService(id)
	assert.Equal(t, first.Spec.ClusterIP, nodePort.Spec.ClusterIP)
	assert.NotContains(t, nodePort.Annotations, "metallb.io/loadBalancerIPs")
	s.WaitEndpoints(id, fmt.Sprintf("198.51.100.1:%d", nodePort.Spec.Ports[0].NodePort))
	s.waitAtRest()
	assert.NotContains(t, s.WaitPatch(id), hidingFilter, "its neighbours may reach neither the node nor the cluster IP")

	s.instance.Reload(poolAndRule("type: External", follow))
	assert.Contains(t, s.WaitReason(id, resources.ReasonMoveBlocked).Message, "no Service")
	assert.Equal(t, nodePort.UID, s.WaitService(id).UID)

	s.AddForeignService("theirs", id, 51820, func(service *corev1.Service) { service.Spec.Selector = first.Spec.Selector })
	s.SetServiceIngress("theirs", "198.51.100.2")
	s.WaitEndpoints(id, "198.51.100.2:51820")
	s.waitAtRest()
	assert.Len(t, s.Services(), 1)

	s.instance.Reload(poolAndRule("type: Static, address: 198.51.100.3, ports: 52000", follow))
	s.WaitEndpoints(id, "198.51.100.3:52000")
	s.waitAtRest()
	assert.Empty(t, s.WaitExposure(id).TypedSpec().Service)
	s.DeleteService("theirs")

	s.instance.Reload(poolAndRule(sharedAt(newAddress), follow))
	s.SetIngress(id, newAddress)
	s.WaitEndpoints(id, newAddress+":52000")
	s.waitAtRest()

	s.DeleteSet("set")
	s.WaitReleased(id)
}

func TestAMoveThatCannotWorkClosesNothing(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 2)

	s.instance.Reload(poolAndRule(sharedAt(oldAddress)+", shareKey: edge", follow))
	assert.Contains(t, s.WaitReason(s.ids[0], resources.ReasonMoveBlocked).Cure, "shareKey: "+s.services[s.ids[0]].Annotations["metallb.io/allow-shared-ip"])

	kept, other := s.ids[0], s.ids[1]
	taken := s.services[kept].Spec.Ports[0].Port

	s.instance.Reload(poolAndRule(sharedAt(oldAddress), fmt.Sprintf("ports: %d, %s", taken, follow)))
	s.WaitExposure(kept, isAtRest)
	s.WaitExposure(other, says(resources.ReasonMoveBlocked, "taken"))
	s.Settle()
	s.assertUntouched()
}

func TestAMachineDoesNotMoveWhileAnotherOfItsSetIsDown(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 1)
	up := s.ids[0]

	added, _ := s.Scale("set", 2)
	s.SetIngress(added[0], oldAddress)
	s.WaitExposure(added[0], harness.InPhase(resources.PhaseAnnounced), harness.HasReason(resources.ReasonNoBackend))

	s.instance.Reload(fmt.Sprintf("pools: {public: {%s}}\nexpose: [{machineSet: set}, {machine: %s, ports: 52007, %s}]", sharedAt(oldAddress), up, follow))
	assert.Contains(t, s.WaitReason(up, resources.ReasonMoveBlocked).Message, added[0])
	s.assertUntouched()

	s.AddVMPod(added[0], "10.244.0.99")
	s.WaitEndpoints(up, oldAddress+":52007")
}

func TestDeletingTheMachineThatMovesLetsTheNextGo(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	s := startSet(t, env, 2, env.Embed(poolAndRule(sharedAt(oldAddress), "")))
	s.instance.Reload(poolAndRule(sharedAt(newAddress), follow))

	first := s.waitMover()
	s.WaitReason(first, resources.ReasonMoveStalled)
	s.DeleteMachine(first)
	s.waitMover(first)

	s.instance.Stop()
	s.DeleteSet("set")
	s.Embed(tenPorts)
	s.WaitGone(resources.NewMove(s.Provider, "set").Metadata())
}

func TestAReleasedMachineKeepsKubeSpanOnAndCanComeBack(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	s := &liveSet{Env: env, t: t, instance: env.Embed(poolWith(sharedAt(oldAddress)))}
	s.ids = env.RequestMachines("set", 2, harness.ProviderData("kubespan: {expose: true}"))

	for _, id := range s.ids {
		s.WaitExposure(id, harness.InPhase(resources.PhaseAnnounced))
	}

	s.instance.Reload(poolAndRule(sharedAt(oldAddress), "expose: false"))
	assert.Contains(t, s.WaitReason(s.ids[0], resources.ReasonNoLongerSelected).Cure, "running: follow")

	s.instance.Reload(poolAndRule(sharedAt(oldAddress), "expose: false, running: follow"))

	first := s.waitMover()
	second := s.ids[1-slices.Index(s.ids, first)]

	s.WaitExposure(first, harness.InPhase(resources.PhaseReleased))
	s.WaitReason(second, resources.ReasonMovePending)
	assert.Len(t, s.Claims(), 2, "discovery still has the endpoint")

	s.instance.Reload(poolAndRule(sharedAt(oldAddress), "expose: false, "+follow))

	for _, id := range s.ids {
		s.WaitExposure(id, harness.InPhase(resources.PhaseReleased), isAtRest)

		patch := s.WaitAnnounced(id)
		assert.Contains(t, patch, "enabled: true")
		assert.NotContains(t, patch, hidingFilter)
	}

	s.waitAtRest()
	assert.Empty(t, s.Claims())
	assert.Empty(t, s.Services())

	s.instance.Reload(poolWith(sharedAt(oldAddress)))
	s.WaitExposure(first, harness.InPhase(resources.PhaseAnnounced))
	s.Settle()
	assert.NotContains(t, s.WaitPatch(first), hidingFilter)
}

func TestNothingIsLeftOfAReleasedMachineWhosePatchOnlyAnnounced(t *testing.T) {
	t.Parallel()

	const never = "kubespan: {enable: never}"

	env := harness.New(t)
	s := startSet(t, env, 1, env.Embed(poolAndRule(sharedAt(oldAddress), "")+never))

	s.instance.Reload(poolAndRule(sharedAt(oldAddress), "expose: false, "+follow) + never)
	s.WaitReleased(s.ids[0])
	s.WaitGone(resources.NewMove(s.Provider, "set").Metadata())
	s.Settle()
}

func TestHidingARunningMachineWaitsOutItsOutage(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	s := startSet(t, env, 2, env.Embed(poolAndRule(sharedAt(oldAddress), "")+"kubespan: {endpoints: all}"))

	s.instance.Reload(poolAndRule(sharedAt(oldAddress), "running: follow") + "kubespan: {endpoints: stable}")

	first := s.waitMover()
	second := s.ids[1-slices.Index(s.ids, first)]
	arrived := harness.WaitResource(s.Omni, resources.NewMove(s.Provider, "set"), func(move *resources.Move) bool { return !move.TypedSpec().ArrivedAt.IsZero() })

	assert.Contains(t, s.WaitReason(first, resources.ReasonMoving).Message, arrived.TypedSpec().ArrivedAt.Add(50*time.Minute).UTC().Format(time.RFC3339))
	assert.Contains(t, s.WaitPatch(first), hidingFilter)
	s.WaitReason(second, resources.ReasonMovePending)
	assert.NotContains(t, s.WaitPatch(second), hidingFilter)

	s.instance.Reload(poolAndRule(sharedAt(oldAddress), follow) + "kubespan: {endpoints: stable}")
	s.waitAtRest()
	assert.Contains(t, s.WaitPatch(second), hidingFilter)
	s.assertUntouched()
}

func TestTheNextMachineWaitsForPeersWhereTheyCanBeSeen(t *testing.T) {
	t.Parallel()

	const static = "type: Static, ports: 52000-52009, address: "

	env := harness.NewStandIn(t)
	cluster, err := guests.Start(t.Context(), env.StandIn)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Close()) })

	const legacy = "kubespan: {enable: legacy}"

	s := &liveSet{Env: env, instance: env.Embed(poolAndRule(static+oldAddress, "")+legacy, env.WithOperatorKey), ids: env.RequestMachines("set", 2)}
	machines := make([]guests.Machine, len(s.ids))

	for i, id := range s.ids {
		s.WaitExposure(id, harness.InPhase(resources.PhaseAnnounced))
		machines[i] = guests.Machine{UUID: sandbox.MachineUUID(id), Hostname: id, Cluster: "prod", Locked: i == 1}
	}

	require.NoError(t, cluster.Set(t.Context(), machines...))

	// The first needs no pause, and a locked one would be cut off.
	s.instance.Reload(poolAndRule(static+newAddress, "running: follow, pause: 24h") + legacy)
	s.WaitExposure(s.ids[0], isAtRest, func(spec *resources.KubeSpanExposureSpec) bool {
		return spec.Endpoints[0].Addr().String() == newAddress
	})
	assert.Contains(t, s.WaitReason(s.ids[1], resources.ReasonMoveBlocked).Message, "locked")
}

func TestAnAddressThatWasNeverAssignedIsCorrected(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	instance := env.Embed(poolWith(sharedAt("203.0.133.10")))
	id := env.RequestMachines("set", 1)[0]

	env.WaitEndpoints(id, "203.0.133.10:52000")
	mistyped := env.WaitService(id)

	instance.Reload(poolWith(sharedAt(oldAddress)))
	env.WaitEndpoints(id, oldAddress+":52000")
	env.WaitService(id, func(service *corev1.Service) bool {
		return service.UID == mistyped.UID && service.Annotations["metallb.io/loadBalancerIPs"] == oldAddress
	})

	instance.Reload(poolWith("ports: 52000-52009, loadBalancer: metallb, share: pool, class: example.com/other, address: " + newAddress))
	env.WaitReason(id, resources.ReasonPoolChanged)
}

func TestAMoveThatOmniHasForgottenStands(t *testing.T) {
	t.Parallel()

	s := startSharedSet(t, 1)
	id := s.ids[0]
	backup := s.WaitClaim(id)

	s.instance.Reload(poolAndRule(sharedAt(newAddress), follow))
	s.waitNewService(id)
	s.services[id] = s.SetIngress(id, newAddress)
	s.waitAtRest()
	s.instance.Stop()

	backup.Metadata().SetVersion(s.WaitClaim(id).Metadata().Version())
	require.NoError(t, s.ProviderState().Update(t.Context(), backup, state.WithUpdateOwner(backup.Metadata().Owner())))

	s.Embed(poolAndRule(sharedAt(oldAddress), ""))
	s.WaitReason(id, resources.ReasonPoolChanged)
	s.Settle()
	s.WaitEndpoints(id, newAddress+":52000")
	s.assertUntouched()
}
