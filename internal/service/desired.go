// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"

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

// Owns reports whether a Kubernetes object has our owner label.
func Owns(provider resources.Provider, object metav1.Object) bool {
	return object.GetLabels()[resources.LabelOwner] == resources.LabelValue(string(provider))
}

// MadeFor reports whether we made the Service for the request. One whose labels were wiped by hand is known by its annotation.
func MadeFor(provider resources.Provider, request string, service *corev1.Service) bool {
	if service == nil || service.Name != resources.ServiceName(request) {
		return false
	}

	if _, labelled := service.Labels[resources.LabelOwner]; labelled {
		return Owns(provider, service)
	}

	claim, ok := allocator.DecodeClaim(service.Annotations)

	return ok && claim.MachineRequest == request
}

// Service returns the Service that a claim calls for: a new one, or a copy of the current one with only our fields changed.
func Service(provider resources.Provider, claim allocator.Claim, current *corev1.Service) *corev1.Service {
	shape := Shape{
		Name:        resources.ServiceName(claim.MachineRequest),
		Port:        kubeSpanPort(int32(claim.Port), 0)[0],
		Labels:      map[string]string{resources.LabelMachineRequest: resources.LabelValue(claim.MachineRequest)},
		Annotations: map[string]string{resources.AnnotationClaim: allocator.EncodeClaim(claim)},
	}

	if current != nil {
		previous, _ := allocator.DecodeClaim(current.Annotations)
		shape.Previous = previous.Settings
	}

	return Build(provider, claim, shape, current)
}

// Shape is what differs between a machine's Service and that of a set's API servers.
type Shape struct {
	Labels      map[string]string
	Annotations map[string]string
	Name        string
	// Previous is what we set last time, and so what is ours to remove.
	Previous resources.Settings
	Port     corev1.ServicePort
}

func Build(provider resources.Provider, claim allocator.Claim, shape Shape, current *corev1.Service) *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: shape.Name}}
	if current != nil {
		service = current.DeepCopy()
	}

	preset, _ := loadbalancer.Lookup(claim.Frozen.LoadBalancer)

	var request loadbalancer.Request

	if claim.Frozen.Type == resources.PoolLoadBalancer {
		address := claim.Frozen.Address

		// Asked for once and then not ours, so that a person can remove it if the address has gone to another.
		if current == nil && len(address) == 0 && preset.Reassigns {
			address = claim.Assigned
		}

		request = preset.Request(address, sharingKey(provider, claim))
	}

	service.Labels = overlay(service.Labels, shape.Previous.Labels, claim.Settings.Labels, shape.Labels, map[string]string{
		resources.LabelOwner:      resources.LabelValue(string(provider)),
		resources.LabelMachineSet: resources.LabelValue(claim.MachineSet),
		resources.LabelPool:       resources.LabelValue(claim.Pool),
	})
	service.Annotations = overlay(service.Annotations, shape.Previous.Annotations, claim.Settings.Annotations, request.Annotations, shape.Annotations)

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

func setLoadBalancer(spec *corev1.ServiceSpec, claim allocator.Claim, shape Shape, address netip.Addr) {
	previous, port := shape.Previous, shape.Port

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

// withoutNodePort returns the Service as a ClusterIP one. That is the only way to have the API server pick another node port.
func withoutNodePort(current *corev1.Service) *corev1.Service {
	service := current.DeepCopy()
	service.Spec.Type = corev1.ServiceTypeClusterIP
	service.Spec.ExternalTrafficPolicy = ""
	service.Spec.Ports = kubeSpanPort(resources.KubeSpanPort, 0)

	return service
}

func sharingKey(provider resources.Provider, claim allocator.Claim) string {
	switch claim.Frozen.Share { //nolint:exhaustive // no key otherwise
	case resources.SharePool:
		return resources.ServiceName(string(provider) + "-pool-" + claim.Pool)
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

var (
	WithoutNodePort = withoutNodePort
	MergeSlice      = mergeSlice
)

// IsOurs reports whether we made a Service, which may be nil. One whose labels were wiped by hand is known by its copy of the claim.
func IsOurs(provider resources.Provider, service *corev1.Service) bool {
	if service == nil {
		return false
	}

	if metav1.HasLabel(service.ObjectMeta, resources.LabelOwner) {
		return Owns(provider, service)
	}

	_, forMachine := ClaimOf(service)
	_, forAPIServer := APIServerClaimOf(service)

	return forMachine || forAPIServer
}

// ClaimOf reads the copy of a machine's claim from its Service.
func ClaimOf(service *corev1.Service) (allocator.Claim, bool) {
	claim, ok := allocator.DecodeClaim(service.Annotations)

	return claim, ok && service.Name == resources.ServiceName(claim.MachineRequest)
}

// APIServerClaimOf reads the copy of a claim from a Service, which may be nil. One without source ranges is none of ours.
func APIServerClaimOf(service *corev1.Service) (resources.APIServerClaim, bool) {
	var claim resources.APIServerClaim

	if service == nil || json.Unmarshal([]byte(service.Annotations[resources.AnnotationAPIServer]), &claim) != nil {
		return resources.APIServerClaim{}, false
	}

	return claim, service.Name == resources.APIServerServiceName(claim.MachineSet) && claim.Port != 0 &&
		claim.Frozen.Type == resources.PoolLoadBalancer && len(claim.Settings.SourceRanges) > 0
}
