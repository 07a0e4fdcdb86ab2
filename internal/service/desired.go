// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package service says what our Services should be and where they are reached, and keeps them so.
package service

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"

	"github.com/siderolabs/gen/ensure"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// PortName names the one port of our Services.
const PortName = "kubespan"

// ForMachine returns the Service that a claim calls for: a new one, or a copy of the current one with only our fields changed.
func ForMachine(provider resources.Provider, claim allocator.Claim, current *corev1.Service) *corev1.Service {
	clusterIPs := AddressesOf(claim.Announcement.ClusterEndpoints)

	// It is chosen after the Service is made, and would cost a write.
	claim.Announcement = resources.Announcement{}

	shape := outline{
		name:        resources.ServiceName(claim.MachineRequest),
		port:        kubeSpanPort(int32(claim.Port), 0)[0],
		labels:      map[string]string{resources.LabelMachineRequest: resources.LabelValue(claim.MachineRequest)},
		annotations: map[string]string{resources.AnnotationClaim: allocator.EncodeClaim(claim)},
	}

	if current != nil {
		previous, _ := allocator.DecodeClaim(current.Annotations)
		shape.previous, current = previous.Settings, withoutOldAddress(current, previous.Frozen, claim.Frozen)
	}

	service := build(provider, claim, shape, current)

	delete(service.Annotations, resources.AnnotationClosed)

	if asked := clusterIPsFor(service, clusterIPs); current == nil && len(asked) > 0 {
		service.Spec.ClusterIP, service.Spec.ClusterIPs = asked[0], asked
	}

	return service
}

// withoutOldAddress returns the Service, or a copy that asks for no address if the declared one has been corrected.
func withoutOldAddress(current *corev1.Service, previous, now resources.FrozenSettings) *corev1.Service {
	if len(previous.Address) == 0 || slices.Equal(previous.Address, now.Address) {
		return current
	}

	service := current.DeepCopy()
	service.Spec.LoadBalancerIP = ""

	preset, _ := loadbalancer.Lookup(previous.LoadBalancer)
	for _, key := range preset.AddressAnnotations() {
		delete(service.Annotations, key)
	}

	return service
}

// clusterIPsFor returns those of the IPs that a new Service can ask for. After a move its families may be others, and it cannot ask for the second alone.
func clusterIPsFor(service *corev1.Service, ips []netip.Addr) []string {
	if len(service.Spec.IPFamilies) == 0 {
		return xslices.Map(ips[:min(len(ips), 1)], netip.Addr.String)
	}

	var asked []string

	for _, family := range familiesOf(service) {
		found := OfFamilies(ips, []resources.IPFamily{family})
		if len(found) == 0 {
			break
		}

		asked = append(asked, found[0].String())
	}

	return asked
}

// ForAPIServer does the same for a set's API servers.
func ForAPIServer(provider resources.Provider, claim resources.APIServerClaim, current *corev1.Service) *corev1.Service {
	shape := outline{
		name: resources.APIServerServiceName(claim.MachineSet),
		port: corev1.ServicePort{Name: "https", Protocol: corev1.ProtocolTCP, Port: int32(claim.Port), TargetPort: intstr.FromInt32(resources.APIServerPort)},

		labels:      map[string]string{resources.LabelAPIServer: resources.LabelValue(claim.MachineSet)},
		annotations: map[string]string{resources.AnnotationAPIServer: string(ensure.Value(json.Marshal(claim)))},
	}

	if previous, ok := APIServerClaimOf(current); ok {
		shape.previous, current = previous.Settings, withoutOldAddress(current, previous.Frozen, claim.Frozen)
	}

	return build(provider, AsMachineClaim(claim), shape, current)
}

// AsMachineClaim lets the functions for a machine's Service work on a set's.
func AsMachineClaim(claim resources.APIServerClaim) allocator.Claim {
	return allocator.Claim{
		MachineSet: claim.MachineSet, Pool: claim.Pool, Port: claim.Port, Assigned: claim.Assigned, Frozen: claim.Frozen, Settings: claim.Settings,
	}
}

// outline is what differs between a machine's Service and that of a set's API servers.
type outline struct {
	labels      map[string]string
	annotations map[string]string
	name        string
	// previous is what we set last time, and so what is ours to remove.
	previous resources.Settings
	port     corev1.ServicePort
}

func build(provider resources.Provider, claim allocator.Claim, shape outline, current *corev1.Service) *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: shape.name}}
	if current != nil {
		service = current.DeepCopy()
	}

	preset, _ := loadbalancer.Lookup(claim.Frozen.LoadBalancer)

	var request loadbalancer.Request

	if claim.Frozen.Type == resources.PoolLoadBalancer {
		address := claim.Frozen.Address

		// Asked for once and then not ours, so that a person can remove it if the address has gone to another.
		switch {
		case current != nil || len(address) > 0:
		case claim.Frozen.DHCP:
			address = []netip.Addr{netip.IPv4Unspecified()}
		case preset.Reassigns:
			address = claim.Assigned
		}

		request = preset.Request(address, SharingKey(provider, claim))
	}

	service.Labels = overlay(service.Labels, shape.previous.Labels, claim.Settings.Labels, shape.labels, map[string]string{
		resources.LabelOwner:      resources.LabelValue(string(provider)),
		resources.LabelMachineSet: resources.LabelValue(claim.MachineSet),
		resources.LabelPool:       resources.LabelValue(claim.Pool),
	})
	service.Annotations = overlay(service.Annotations, shape.previous.Annotations, claim.Settings.Annotations, request.Annotations, shape.annotations)

	spec := &service.Spec
	spec.Selector = maps.Clone(claim.Settings.Selector)
	spec.ExternalName = ""
	spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyCluster

	if claim.Settings.TrafficPolicy == resources.TrafficPolicyLocal {
		spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	}

	SetIPFamilies(spec, claim.Frozen)

	if claim.Frozen.Type == resources.PoolNodePort {
		setNodePort(spec, claim.Port)
	} else {
		setLoadBalancer(spec, claim, shape, request.LoadBalancerIP)
	}

	return service
}

func kubeSpanPort(port, nodePort int32) []corev1.ServicePort {
	return []corev1.ServicePort{
		{Name: PortName, Protocol: corev1.ProtocolUDP, Port: port, TargetPort: intstr.FromInt32(resources.KubeSpanPort), NodePort: nodePort},
	}
}

func setNodePort(spec *corev1.ServiceSpec, port uint16) {
	spec.Type = corev1.ServiceTypeNodePort
	spec.Ports = kubeSpanPort(resources.KubeSpanPort, int32(port))

	// Left over from an edit of the type, these would be refused.
	spec.AllocateLoadBalancerNodePorts, spec.LoadBalancerClass, spec.LoadBalancerSourceRanges = nil, nil, nil
}

func setLoadBalancer(spec *corev1.ServiceSpec, claim allocator.Claim, shape outline, address netip.Addr) {
	previous, port := shape.previous, shape.port

	spec.Type = corev1.ServiceTypeLoadBalancer

	if claim.Frozen.Class != "" {
		spec.LoadBalancerClass = new(claim.Frozen.Class)
	}

	if address.IsValid() {
		spec.LoadBalancerIP = address.String()
	}

	if len(claim.Settings.SourceRanges) > 0 || len(previous.SourceRanges) > 0 {
		spec.LoadBalancerSourceRanges = xslices.Map(claim.Settings.SourceRanges, netip.Prefix.String)
	}

	allocate := claim.Settings.AllocateNodePorts
	if allocate != nil || previous.AllocateNodePorts != nil {
		spec.AllocateLoadBalancerNodePorts = new(allocate == nil || *allocate)
	}

	// The node port is the API server's, and a cloud load balancer sends traffic to it: keep it.
	if i := slices.IndexFunc(spec.Ports, func(old corev1.ServicePort) bool { return old.Name == port.Name }); i >= 0 && (allocate == nil || *allocate) {
		port.NodePort = spec.Ports[i].NodePort
	}

	spec.Ports = []corev1.ServicePort{port}
}

// SetIPFamilies sets the configured families, or else those of the declared addresses. With neither, the cluster decides.
func SetIPFamilies(spec *corev1.ServiceSpec, frozen resources.FrozenSettings) {
	families := frozen.IPFamilies
	if len(families) == 0 {
		families = xslices.Map(frozen.Address, resources.FamilyOf)
	}

	if len(families) == 0 {
		return
	}

	spec.IPFamilies = xslices.Map(families, func(family resources.IPFamily) corev1.IPFamily { return corev1.IPFamily(family) })
	spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)

	if len(families) == 1 {
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
		spec.ClusterIPs = spec.ClusterIPs[:min(len(spec.ClusterIPs), 1)]
	}
}

// WithoutNodePort returns the Service as a ClusterIP one. That is the only way to have the API server pick another node port.
func WithoutNodePort(current *corev1.Service) *corev1.Service {
	service := current.DeepCopy()
	service.Spec.Type = corev1.ServiceTypeClusterIP
	service.Spec.ExternalTrafficPolicy = ""
	service.Spec.Ports = kubeSpanPort(resources.KubeSpanPort, 0)

	return service
}

// SharingKey returns the key under which a claim's Service shares its address with others. It is empty for one that does not.
func SharingKey(provider resources.Provider, claim allocator.Claim) string {
	switch claim.Frozen.Share { //nolint:exhaustive // no key otherwise
	case resources.SharePool:
		return cmp.Or(claim.Frozen.ShareKey, provider.PoolSharingKey(claim.Pool))
	case resources.ShareMachineSet:
		return resources.ServiceName(string(provider) + "-set-" + claim.MachineSet)
	default:
		return ""
	}
}

// overlay removes from current the keys that we set before, and adds the layers.
func overlay(current, before map[string]string, layers ...map[string]string) map[string]string {
	if current == nil {
		current = map[string]string{}
	}

	for key := range before {
		delete(current, key)
	}

	for _, layer := range layers {
		maps.Copy(current, layer)
	}

	return current
}
