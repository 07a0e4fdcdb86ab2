// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"net/netip"
	"slices"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// ExternalPort returns the outside KubeSpan port of a Service that somebody else made.
func ExternalPort(service *corev1.Service) (uint16, resources.Condition) {
	switch ports := kubeSpanPorts(service); {
	case len(ports) != 1:
		return 0, resources.ReasonExternalServiceInvalid.Because("the Service %s has %d UDP ports that lead to %d or are named %q",
			service.Name, len(ports), resources.KubeSpanPort, PortName)
	case service.Spec.Type == corev1.ServiceTypeNodePort:
		return uint16(ports[0].NodePort), resources.Condition{}
	case service.Spec.Type == corev1.ServiceTypeLoadBalancer, service.Spec.Type == corev1.ServiceTypeClusterIP && len(service.Spec.ExternalIPs) > 0:
		return uint16(ports[0].Port), resources.Condition{}
	default:
		return 0, resources.ReasonExternalServiceInvalid.Because("the Service %s is of type %s and has no externalIPs", service.Name, service.Spec.Type)
	}
}

func kubeSpanPorts(service *corev1.Service) []corev1.ServicePort {
	return xslices.Filter(service.Spec.Ports, func(port corev1.ServicePort) bool {
		return port.Protocol == corev1.ProtocolUDP && (port.TargetPort.IntVal == resources.KubeSpanPort || port.Name == PortName)
	})
}

// ClusterEndpoints returns where pods reach KubeSpan through a Service, which may be nil. A machine that is no pod has no use for that.
func ClusterEndpoints(service *corev1.Service) []netip.AddrPort {
	if service == nil || len(service.Spec.Selector) == 0 {
		return nil
	}

	ports := kubeSpanPorts(service)
	if len(ports) != 1 {
		return nil
	}

	return WithPort(xslices.Filter(ParseAddrs(service.Spec.ClusterIPs), talosconfig.CanReach), uint16(ports[0].Port))
}

// ExternalClaimID returns the ID of the claim on an endpoint that somebody else picked.
// Inside a pool's range it is that of the bare port, so that it clashes with what the pool hands out.
func ExternalClaimID(cfg config.Config, endpoint netip.AddrPort) string {
	for _, pool := range cfg.Pools {
		if pool.Ports.Contains(endpoint.Port()) {
			return resources.ClaimID(endpoint.Port())
		}
	}

	return resources.AddressClaimID(endpoint)
}

// OutsidePorts returns the UDP ports at which a Service can be reached from outside, and the one that it was made for.
func OutsidePorts(service *corev1.Service) []uint16 {
	var ports []uint16

	claim, ours := allocator.DecodeClaim(service.Annotations)

	switch {
	case ours && claim.Port == 0: // its node port is not claimed yet, and is given back if it is another's
		return nil
	case ours:
		ports = append(ports, claim.Port)
	}

	for _, port := range service.Spec.Ports {
		if port.Protocol != corev1.ProtocolUDP {
			continue
		}

		if port.NodePort != 0 {
			ports = append(ports, uint16(port.NodePort))
		}

		if service.Spec.Type == corev1.ServiceTypeLoadBalancer || len(service.Spec.ExternalIPs) > 0 {
			ports = append(ports, uint16(port.Port))
		}
	}

	slices.Sort(ports)

	return slices.Compact(ports)
}

// LeadsTo reports whether packets to an endpoint of the claim would reach the given Service of another machine.
func LeadsTo(claim allocator.Claim, endpoint netip.AddrPort, other *corev1.Service) bool {
	served, _ := Ingress(other)
	served = append(served, ParseAddrs(other.Spec.ExternalIPs)...)

	// Behind an advertised address the Service's own differs; in an External pool it is not even known.
	ours := []netip.Addr{endpoint.Addr()}
	if len(claim.Settings.Advertise) > 0 {
		ours = slices.Concat(ours, claim.Frozen.Address, claim.Assigned)
	}

	sameAddress := slices.ContainsFunc(served, func(addr netip.Addr) bool { return slices.Contains(ours, addr) }) ||
		(claim.Frozen.Type == resources.PoolExternal && len(claim.Settings.Advertise) > 0 && len(served) > 0)

	return slices.ContainsFunc(other.Spec.Ports, func(port corev1.ServicePort) bool {
		onNodes := port.NodePort == int32(endpoint.Port()) && claim.Frozen.Type != resources.PoolLoadBalancer

		return port.Protocol == corev1.ProtocolUDP && (onNodes || (sameAddress && port.Port == int32(endpoint.Port())))
	})
}
