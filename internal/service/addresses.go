// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Network is what is seen of the network around one Service.
type Network struct {
	// Service is nil while there is none.
	Service *corev1.Service
	Lookup  Lookup
	// Warning is the latest warning Event on the Service.
	Warning string
	// Nodes are needed only where NeedsNodes says so.
	Nodes []*corev1.Node
}

// Addresses is the decision on where a machine is reached.
type Addresses struct {
	Problem   resources.Condition
	Endpoints []netip.AddrPort
	Assigned  []netip.Addr
	// Unconfirmed means that no Service is seen to serve the endpoints: they are the last ones, or declared ones.
	Unconfirmed bool
}

// NeedsNodes reports whether the addresses come from the nodes.
func NeedsNodes(claim allocator.Claim, service *corev1.Service) bool {
	return service != nil && len(claim.Settings.Advertise) == 0 && usesNodePort(claim, service)
}

func usesNodePort(claim allocator.Claim, service *corev1.Service) bool {
	return claim.Frozen.Type == resources.PoolNodePort || (claim.Frozen.Type == resources.PoolExternal && service.Spec.Type == corev1.ServiceTypeNodePort)
}

// ChooseAddresses returns the endpoints of a claim. Where it finds none, the claim's last ones stand.
func ChooseAddresses(claim allocator.Claim, network Network) Addresses {
	held := AddressesOf(claim.Endpoints)
	result := Addresses{Assigned: claim.Assigned}
	advertised := len(claim.Settings.Advertise) > 0

	var found []netip.Addr

	switch service := network.Service; {
	case claim.Frozen.Type == resources.PoolStatic:
		found = claim.Frozen.Address
	case service == nil:
		result.Unconfirmed = true
		result.Problem = resources.ReasonWaitingForAddress.Because("there is no Service to have an address")
	case usesNodePort(claim, service):
		if !advertised {
			found, result.Problem = nodeAddresses(claim, held, network)
		}
	case service.Spec.Type == corev1.ServiceTypeClusterIP && claim.Frozen.Type == resources.PoolExternal:
		found, result.Problem = externalAddresses(claim, held, service)
	default:
		found = loadBalancerAddresses(claim, held, network, &result)
	}

	if advertised {
		var problem resources.Condition

		found, problem = resolve(claim.Settings.Advertise, held, network.Lookup, pickForPeers)
		result.Problem = cmp.Or(result.Problem, problem)
	}

	switch {
	case len(found) > 0:
		result.Endpoints = WithPort(found, claim.Port)
	case len(held) > 0:
		result.Endpoints, result.Unconfirmed = claim.Endpoints, true
	case !advertised:
		result.Endpoints = WithPort(claim.Frozen.Address, claim.Port)
	}

	return result
}

// CorrectAddress gives a claim its pool's address in place of a declared one that its Service has never had. No peer can be using that.
func CorrectAddress(cfg config.Config, claim allocator.Claim, service *corev1.Service) allocator.Claim {
	if frozen, _ := cfg.Pools[claim.Pool].ClaimSettings(); CorrectsAddress(claim, frozen, service) {
		claim.Frozen = frozen
	}

	return claim
}

// CorrectsAddress reports whether other settings differ from a claim's only in such an address.
func CorrectsAddress(claim allocator.Claim, frozen resources.FrozenSettings, service *corev1.Service) bool {
	neverAssigned := service != nil && len(service.Status.LoadBalancer.Ingress)+len(claim.Assigned) == 0 && len(claim.Frozen.Address) > 0

	// A Service cannot change its primary family.
	return neverAssigned && frozen.Type == resources.PoolLoadBalancer && slices.Equal(allocator.ChangedFields(claim.Frozen, frozen), []string{"address"}) &&
		(len(frozen.Address) == 0 || frozen.Address[0].Is4() == claim.Frozen.Address[0].Is4())
}

// Ingress returns the addresses and the host names at which a load balancer serves a Service.
func Ingress(service *corev1.Service) (addrs []netip.Addr, names []string) {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addr, err := netip.ParseAddr(ingress.IP)

		switch {
		case portError(ingress) != "":
		case err == nil && talosconfig.CanReach(addr.Unmap()):
			addrs = append(addrs, addr.Unmap())
		case ingress.Hostname != "":
			names = append(names, ingress.Hostname)
		}
	}

	// Load balancers reorder their lists; that is no change.
	slices.SortFunc(addrs, netip.Addr.Compare)
	slices.Sort(names)

	return slices.Compact(addrs), slices.Compact(names)
}

func portError(ingress corev1.LoadBalancerIngress) string {
	for _, port := range ingress.Ports {
		if port.Error != nil {
			return *port.Error
		}
	}

	return ""
}

func loadBalancerAddresses(claim allocator.Claim, held []netip.Addr, network Network, result *Addresses) []netip.Addr {
	addrs, names := Ingress(network.Service)
	declared := claim.Frozen.Address

	switch {
	case len(addrs) > 0:
		served := servableIngress(claim, held, network.Service, addrs)

		switch addrs = inRanges(claim, served); {
		case len(addrs) == 0 && len(served) > 0:
			result.Problem = outOfRange(claim, fmt.Sprintf("the load balancer's addresses %v", served))

			return nil
		case len(addrs) == 0:
			result.Problem = resources.ReasonWaitingForAddress.Because("the load balancer has given the Service no address of %s",
				servedFamilies(claim, network.Service))

			return nil
		case !step.ContainsAll(addrs, declared):
			result.Problem = resources.ReasonAddressMismatch.Because("the Service asks for %v, but the load balancer assigned %v", declared, addrs)
		case len(declared) > 0:
			addrs = declared
		}

		result.Assigned = pickForPeers(slices.Concat(held, claim.Assigned), addrs)

		return result.Assigned
	case len(names) == 0:
		result.Unconfirmed = true
		result.Problem = WaitingForAddress(network.Service, network.Warning)

		return nil
	case len(declared) > 0 || len(claim.Settings.Advertise) > 0:
		return declared
	}

	addrs, result.Problem = resolveIngress(claim, held, names, network)

	return addrs
}

func resolveIngress(claim allocator.Claim, held []netip.Addr, names []string, network Network) ([]netip.Addr, resources.Condition) {
	served := func(answer dns.Answer) []netip.Addr { return servable(claim, network.Service, answer.Addresses) }

	// A name that leads elsewhere has not failed, so no held address stands in for it.
	admitted := xslices.Filter(names, func(name string) bool {
		addrs := served(network.Lookup(name))

		return len(addrs) == 0 || len(inRanges(claim, addrs)) > 0
	})
	if len(admitted) == 0 {
		return nil, outOfRange(claim, fmt.Sprintf("the addresses of %q", names))
	}

	addrs, problem := resolve(admitted, held, func(name string) dns.Answer {
		answer := network.Lookup(name)
		answer.Addresses = inRanges(claim, served(answer))

		return answer
	}, pickForPeers)

	return pickForPeers(held, addrs), problem
}

func externalAddresses(claim allocator.Claim, held []netip.Addr, service *corev1.Service) ([]netip.Addr, resources.Condition) {
	served := servable(claim, service, xslices.Filter(ParseAddrs(service.Spec.ExternalIPs), talosconfig.CanReach))

	if addrs := inRanges(claim, served); len(addrs) > 0 || len(claim.Settings.Advertise) > 0 {
		return pickForPeers(held, addrs), resources.Condition{}
	}

	if len(served) > 0 {
		return nil, outOfRange(claim, fmt.Sprintf("the externalIPs %v of the Service %s", served, service.Name))
	}

	return nil, resources.ReasonExternalServiceInvalid.Because("none of the externalIPs of the Service %s is a unicast address of %s",
		service.Name, servedFamilies(claim, service))
}

// WaitingForAddress explains an empty load balancer status, in the load balancer's own words where it has said something.
func WaitingForAddress(service *corev1.Service, warning string) resources.Condition {
	for _, condition := range service.Status.Conditions {
		if condition.Status == metav1.ConditionFalse || (condition.Type == corev1.LoadBalancerPortsError && condition.Status == metav1.ConditionTrue) {
			warning = condition.Type + "=" + string(condition.Status) + ": " + cmp.Or(condition.Message, condition.Reason)
		}
	}

	for _, ingress := range service.Status.LoadBalancer.Ingress {
		warning = cmp.Or(portError(ingress), warning)
	}

	if warning == "" {
		return resources.ReasonWaitingForAddress.Because("no load balancer has given the Service %s an address, or said why", service.Name)
	}

	return resources.ReasonWaitingForAddress.Because("the Service %s has no address; %s%s", service.Name, quoteMark, warning)
}

const quoteMark = "the load balancer says: "

// QuotedWarning returns what WaitingForAddress has quoted. Events expire after an hour, but their cause does not.
func QuotedWarning(condition resources.Condition) string {
	_, quote, _ := strings.Cut(condition.Message, quoteMark)

	return quote
}

// nodeAddresses picks external addresses of nodes. An internal one is never announced unless it is in the pool's ranges.
func nodeAddresses(claim allocator.Claim, held []netip.Addr, network Network) ([]netip.Addr, resources.Condition) {
	type candidate struct {
		addr  netip.Addr
		rank  [sha256.Size]byte
		ready bool
	}

	var candidates []candidate

	selector := labels.SelectorFromValidatedSet(claim.Settings.NodeSelector)

	for _, node := range network.Nodes {
		if !selector.Matches(labels.Set(node.Labels)) {
			continue
		}

		for _, address := range node.Status.Addresses {
			addr, err := netip.ParseAddr(address.Address)
			if err != nil || !admitsNodeAddress(claim, address.Type, addr) {
				continue
			}

			// Ranked by a hash, so that machines spread over the nodes and each always prefers the same ones.
			candidates = append(candidates, candidate{addr, sha256.Sum256([]byte(claim.MachineRequest + "/" + node.Name)), nodeReady(node)})
		}
	}

	served := map[resources.IPFamily]bool{}

	for _, c := range candidates {
		if c.ready && slices.Contains(held, c.addr) {
			served[resources.FamilyOf(c.addr)] = true
		}
	}

	// An unready node may be back before a new address has spread, so it keeps its place while another that is announced works.
	candidates = slices.DeleteFunc(candidates, func(c candidate) bool {
		return !c.ready && (!slices.Contains(held, c.addr) || !served[resources.FamilyOf(c.addr)])
	})

	slices.SortStableFunc(candidates, func(a, b candidate) int { return slices.Compare(a.rank[:], b.rank[:]) })

	addrs := servable(claim, network.Service, xslices.Map(candidates, func(c candidate) netip.Addr { return c.addr }))

	switch {
	case len(addrs) > 0:
		return pickForPeers(held, addrs), resources.Condition{}
	case len(claim.Settings.AddressRanges) > 0 && selector.Empty():
		return nil, outOfRange(claim, "the addresses of the ready nodes")
	case len(claim.Settings.AddressRanges) > 0:
		return nil, outOfRange(claim, "the addresses of the ready nodes that match "+selector.String())
	case selector.Empty():
		return nil, resources.ReasonNoNodeAddress.Because("no ready node has an ExternalIP, and an InternalIP is not announced unasked")
	default:
		return nil, resources.ReasonNoNodeAddress.Because("no ready node that matches %s has an ExternalIP", selector)
	}
}

func nodeReady(node *corev1.Node) bool {
	return !slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue
	})
}

// servable returns the addresses of the families that the Service has and the pool allows. kube-proxy has no rule for any other.
func servable(claim allocator.Claim, service *corev1.Service, addrs []netip.Addr) []netip.Addr {
	return OfFamilies(Forwardable(service, addrs), claim.Frozen.IPFamilies)
}

// servableIngress allows for a load balancer that proxies from one family to the other. Not all say so, so an address in use stays.
func servableIngress(claim allocator.Claim, held []netip.Addr, service *corev1.Service, addrs []netip.Addr) []netip.Addr {
	served := slices.Concat(Forwardable(service, addrs), held)

	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ingress.IPMode != nil && *ingress.IPMode == corev1.LoadBalancerIPModeProxy {
			served = append(served, ParseAddrs([]string{ingress.IP})...)
		}
	}

	return OfFamilies(xslices.Filter(addrs, func(addr netip.Addr) bool { return slices.Contains(served, addr) }), claim.Frozen.IPFamilies)
}

// servedFamilies names the families of servable in a message.
func servedFamilies(claim allocator.Claim, service *corev1.Service) string {
	families := fmt.Sprintf("its IP families %v", service.Spec.IPFamilies)

	if allowed := claim.Frozen.IPFamilies; len(allowed) > 0 && !slices.Equal(allowed, familiesOf(service)) {
		families += fmt.Sprintf(" and the pool's %v", allowed)
	}

	return families
}

func familiesOf(service *corev1.Service) []resources.IPFamily {
	return xslices.Map(service.Spec.IPFamilies, func(family corev1.IPFamily) resources.IPFamily { return resources.IPFamily(family) })
}

// OfFamilies returns the addresses that are of the families, or all if none is given.
func OfFamilies(addrs []netip.Addr, families []resources.IPFamily) []netip.Addr {
	return xslices.Filter(addrs, func(addr netip.Addr) bool {
		return len(families) == 0 || slices.Contains(families, resources.FamilyOf(addr))
	})
}

// KnownEndpoints returns the endpoints that follow from the claim alone, before any Service exists or any name is resolved.
func KnownEndpoints(claim allocator.Claim) []netip.AddrPort {
	if len(claim.Settings.Advertise) == 0 {
		return WithPort(claim.Frozen.Address, claim.Port)
	}

	addrs, _ := ResolveAll(claim.Settings.Advertise, nil, func(string) dns.Answer { return dns.Answer{Pending: true} })

	return WithPort(addrs, claim.Port)
}
