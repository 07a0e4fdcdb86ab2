// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// The load balancer puts this on the Services that it serves, as an annotation and as a finalizer.
	loadBalancerMark = "example.net/load-balancer"
	askedAddress     = "metallb.io/loadBalancerIPs"

	foreignPrefix = "theirs-"
	bystanderName = "kubespan-bystander"
)

var withService = []string{poolShared, poolPicked, poolRanged, poolAnyPort, setMovers, setRovers, setStayers}

func (w *world) createMachine() bool {
	pool := pick(w.rng, allSets...)
	if size := len(w.machinesOf(pool)); size >= machinesPerSet || (roams(pool) && size >= roamersPerSet) {
		return false
	}

	w.addMachine(pool)

	return true
}

func (w *world) addMachine(pool string) string {
	w.created++

	request := infra.NewMachineRequest(fmt.Sprintf("%s-%03d", pool, w.created))
	request.Metadata().Labels().Set(omni.LabelInfraProviderID, string(w.Provider))
	request.Metadata().Labels().Set(omni.LabelMachineRequestSet, setOf(pool))
	request.TypedSpec().Value.TalosVersion = cmp.Or(talosOf[clusterOf[pool]], pick(w.rng, oldTalos, oldTalos, newTalos))

	require.NoError(w.t, w.State.Create(w.t.Context(), request, state.WithCreateOwner(sandbox.RequestOwner)))
	require.NoError(w.t, w.State.Create(w.t.Context(), omni.NewMachineStatus(sandbox.MachineUUID(request.Metadata().ID()))))

	w.live = append(w.live, request.Metadata().ID())

	return request.Metadata().ID()
}

func (w *world) deleteMachine() bool {
	// A roaming machine should live to see a few moves, and the first ones to see the opening edit.
	sets := pick(w.rng, pools, allSets)
	if !w.check.hasOpened() {
		sets = pools
	}

	id, ok := w.machineOf(sets...)
	if ok {
		w.removeMachine(id)
	}

	return ok
}

// emptySet ends an API server endpoint, and the set's next machine begins another.
func (w *world) emptySet() bool {
	ids := w.machinesOf(pick(w.rng, controlPlanes...))

	for _, id := range ids {
		w.removeMachine(id)
	}

	return len(ids) > 0
}

func (w *world) removeMachine(id string) {
	require.NoError(w.t, w.StandIn.ReplaceRequest(w.t.Context(), id))
	require.NoError(w.t, w.State.Destroy(w.t.Context(), omni.NewMachineStatus(sandbox.MachineUUID(id)).Metadata()))

	w.live = step.Without(w.live, []string{id})
}

func (w *world) letJoin() {
	for _, pool := range allSets {
		require.NoError(w.t, w.VMProvider.ReleaseUUIDs(w.t.Context(), setOf(pool)))
	}
}

func (w *world) holdOrJoin() bool {
	w.letJoin()
	w.VMProvider.HoldUUIDs(setOf(pick(w.rng, allSets...)))

	return true
}

// newAddress never repeats itself and only counts up, so that the checker can tell a stale address from a new one.
// It is from the range for benchmarks, and nothing is sent to it.
func (w *world) newAddress() string {
	w.addresses++

	return netip.AddrFrom4([4]byte{198, 18, byte(w.addresses >> 8), byte(w.addresses)}).String()
}

func setIngress(service *corev1.Service, address string) {
	service.Status.LoadBalancer.Ingress = nil

	if address != "" {
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: address}}
	}
}

// playLoadBalancer does one round of a load balancer's work, and removes the External Services of machines that are gone.
// What fails is done the next time.
//
//nolint:errcheck
func (w *world) playLoadBalancer() bool {
	ctx := w.t.Context()

	list, err := w.services.List(ctx, metav1.ListOptions{})
	if err != nil {
		return false
	}

	for _, service := range list.Items {
		id := service.Labels[resources.LabelMachineRequest]

		switch {
		case service.DeletionTimestamp != nil:
			service.Finalizers = nil

			w.services.Update(ctx, &service, metav1.UpdateOptions{})
		case service.Name == foreignPrefix+id && !slices.Contains(w.live, id):
			w.services.Delete(ctx, service.Name, metav1.DeleteOptions{})
		case isForeign(service.Name) || service.Spec.Type != corev1.ServiceTypeLoadBalancer || len(service.Status.LoadBalancer.Ingress) > 0:
		case service.Annotations[loadBalancerMark] == "":
			metav1.SetMetaDataAnnotation(&service.ObjectMeta, loadBalancerMark, "served")
			service.Finalizers = []string{loadBalancerMark}

			if marked, err := w.services.Update(ctx, &service, metav1.UpdateOptions{}); err == nil {
				w.assignAddress(marked)
			}
		default:
			w.assignAddress(&service)
		}
	}

	w.equipRoamers()

	return true
}

func (w *world) assignAddress(service *corev1.Service) {
	address := service.Annotations[askedAddress]
	if address == "" {
		address = w.newAddress()
	}

	setIngress(service, address)
	w.services.UpdateStatus(w.t.Context(), service, metav1.UpdateOptions{}) //nolint:errcheck // It is tried again.
}

func (w *world) moveAddress() bool {
	id, ok := w.machineOf(poolPicked, poolShared, pick(w.rng, roaming...))
	address := pick(w.rng, "", w.newAddress())

	if poolOf(id) != poolPicked {
		address = ""
	}

	return ok && w.moveTo(resources.ServiceName(id), address)
}

func (w *world) moveTo(name, address string) bool {
	return w.editService(name, func(service *corev1.Service) { setIngress(service, address) }, w.services.UpdateStatus)
}

func (w *world) moveNode() bool {
	patch := fmt.Appendf(nil, `{"status":{"addresses":[{"type":"ExternalIP","address":%q}]}}`, w.newAddress())

	_, err := w.Kube.CoreV1().Nodes().Patch(w.t.Context(), pick(w.rng, w.nodes...), types.MergePatchType, patch, metav1.PatchOptions{}, "status")

	return err == nil
}

func (w *world) editByHand() bool {
	id, ok := w.machineOf(withService...)
	edit := pick(w.rng,
		func(s *corev1.Service) { s.Spec.Selector = map[string]string{"app": "other"} },
		changeTargetPort,
		func(s *corev1.Service) { s.Spec.Ports[0].Port = 4000 },
		func(s *corev1.Service) { delete(s.Labels, resources.LabelPool) },
		func(s *corev1.Service) { delete(s.Labels, resources.LabelMachineRequest) },
		func(s *corev1.Service) { delete(s.Annotations, resources.AnnotationClaim) },
		func(s *corev1.Service) {
			s.Spec.Type, s.Spec.ExternalTrafficPolicy, s.Spec.Ports[0].NodePort = corev1.ServiceTypeClusterIP, "", 0
			s.Spec.AllocateLoadBalancerNodePorts, s.Spec.LoadBalancerSourceRanges = nil, nil
		},
	)

	return ok && w.editService(resources.ServiceName(id), edit, w.services.Update)
}

func (w *world) deleteByHand() bool {
	id, ok := w.machineOf(append(withService, poolExternal)...)

	return ok && w.services.Delete(w.t.Context(), serviceOf(id), metav1.DeleteOptions{}) == nil
}

func serviceOf(id string) string {
	if poolOf(id) == poolExternal {
		return foreignPrefix + id
	}

	return resources.ServiceName(id)
}

// produceExternal draws from so few endpoints that Services collide and swap. One port also lies in a pool's range.
func (w *world) produceExternal() bool {
	id, ok := w.machineOf(poolExternal)
	address, port := pick(w.rng, "198.51.100.1", "198.51.100.2"), pick(w.rng, 53000, 53000, 53001, 53001, int32(firstPorts[poolShared]))

	if !ok {
		return false
	}

	desired := udpService(foreignPrefix+id, port, map[string]string{resources.LabelMachineRequest: id})

	_, err := w.services.Create(w.t.Context(), desired, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		w.editService(desired.Name, func(service *corev1.Service) { service.Spec.Ports = desired.Spec.Ports }, w.services.Update)
	}

	return w.moveTo(desired.Name, address)
}

// equipRoamers gives each roaming machine a backend, without which its set does not move, and a rover an External Service to move to.
// Nothing is sent to a backend, as these sets have no API server endpoint.
func (w *world) equipRoamers() {
	for _, id := range step.Without(w.machinesOf(roaming...), w.equipped) {
		if w.addBackend(id, resources.ServiceName(id)) && (poolOf(id) != setRovers || w.addExternal(id)) {
			w.equipped = append(w.equipped, id)
		}
	}
}

func (w *world) addBackend(id, service string) bool {
	_, err := w.Kube.DiscoveryV1().EndpointSlices(w.Namespace).Create(w.t.Context(), &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service, resources.LabelMachineRequest: id}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{w.newAddress()}}},
	}, metav1.CreateOptions{})

	return err == nil || apierrors.IsAlreadyExists(err)
}

func (w *world) addExternal(id string) bool {
	name := foreignPrefix + id
	_, err := w.services.Create(w.t.Context(), udpService(name, 53100, map[string]string{resources.LabelMachineRequest: id}), metav1.CreateOptions{})

	return (err == nil || apierrors.IsAlreadyExists(err)) && w.addBackend(id, name) && w.moveTo(name, w.newAddress())
}

func bystander() *corev1.Service {
	return udpService(bystanderName, 54000, map[string]string{resources.LabelMachineRequest: "bystander", resources.LabelOwner: "another-provider"})
}

func udpService(name string, port int32, labels map[string]string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, AllocateLoadBalancerNodePorts: new(false), Selector: map[string]string{"vm": name},
			Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolUDP, Port: port, TargetPort: intstr.FromInt32(resources.KubeSpanPort)}},
		},
	}
}
