// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package loadbalancer knows how to ask each load balancer for an address.
package loadbalancer

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/gen/ensure"
	"github.com/siderolabs/gen/xslices"
)

// Sharing says how several Services come to have one address.
type Sharing int

// The ways to share.
const (
	// SharingNever means that each Service has an address of its own.
	SharingNever Sharing = iota
	// SharingByKey means that Services with the same value of the sharing annotation may share.
	SharingByKey
	// SharingByAddress means that Services share by asking for the same address.
	SharingByAddress
	// SharingAlways means that every Service is on the addresses of the nodes.
	SharingAlways
)

// Preset describes one load balancer. It has at most one of the ways to ask for an address.
type Preset struct {
	// Name is the value of a pool's loadBalancer. It is empty for the generic preset.
	Name string

	// ListAnnotation takes all addresses, with commas between them.
	ListAnnotation string
	// ListIsJSON is set where that list is a JSON array.
	ListIsJSON bool
	// IPv4Annotation and IPv6Annotation take one address each.
	IPv4Annotation, IPv6Annotation string
	// UsesLoadBalancerIP is set where the one address goes to spec.loadBalancerIP.
	UsesLoadBalancerIP bool
	// WithoutAddress says what to do instead, where no address can be asked for.
	WithoutAddress string
	// HasDHCP is set where asking for 0.0.0.0 gets each Service an address by DHCP.
	HasDHCP bool

	Sharing Sharing
	// SharingAnnotation takes the sharing key.
	SharingAnnotation string
	// KeyNamesLease is set where that key becomes the name of a Lease.
	KeyNamesLease bool

	// Conflicts are further annotations with which the load balancer would be asked for an address or for sharing.
	Conflicts []string
	// BindsHostPorts is set where a Service's port is taken on the nodes themselves.
	BindsHostPorts bool
	// NodePoolLabel is a Service's label that confines it to some of those nodes.
	NodePoolLabel string
	// Classless is set where a Service with a load balancer class is ignored.
	Classless bool
	// UnsharedClass is a class with which sharing does not work.
	UnsharedClass string
	// LocalNeedsNodePort is set where the traffic policy Local sends traffic to the node port.
	LocalNeedsNodePort bool
	// NeedsNoNodePort is set where traffic reaches the nodes with the load balancer's address as its destination.
	NeedsNoNodePort bool
	// Reassigns is set where asking again for an address that it assigned earlier works.
	Reassigns bool
}

// Request is what to put on a Service.
type Request struct {
	Annotations map[string]string
	// LoadBalancerIP is the zero Addr where spec.loadBalancerIP is to be left alone.
	LoadBalancerIP netip.Addr
}

// Lookup returns a preset. The empty name gives the generic one.
func Lookup(name string) (Preset, bool) {
	if name == "" {
		return generic, true
	}

	for _, preset := range presets {
		if preset.Name == name {
			return preset, true
		}
	}

	return Preset{}, false
}

// Names returns the names of all presets but the generic one.
func Names() []string {
	return xslices.Map(presets, func(preset Preset) string { return preset.Name })
}

// Request asks for the addresses, and for sharing with the Services that have the same key.
// Empty arguments ask for nothing, as does one that the load balancer has no way to take.
func (p Preset) Request(addresses []netip.Addr, sharingKey string) Request {
	var request Request

	annotate := func(key, value string) {
		if key == "" || value == "" {
			return
		}

		if request.Annotations == nil {
			request.Annotations = map[string]string{}
		}

		request.Annotations[key] = value
	}

	for _, address := range addresses {
		if address.Is4() {
			annotate(p.IPv4Annotation, address.String())
		} else {
			annotate(p.IPv6Annotation, address.String())
		}
	}

	if texts := xslices.Map(addresses, netip.Addr.String); p.ListIsJSON && len(texts) > 0 {
		annotate(p.ListAnnotation, string(ensure.Value(json.Marshal(texts))))
	} else {
		annotate(p.ListAnnotation, strings.Join(texts, ","))
	}

	annotate(p.SharingAnnotation, sharingKey)

	if p.UsesLoadBalancerIP && len(addresses) > 0 {
		request.LoadBalancerIP = addresses[0]
	}

	return request
}

// AddressAnnotations returns the keys of the annotations in which Request puts addresses.
func (p Preset) AddressAnnotations() []string {
	return slices.DeleteFunc([]string{p.ListAnnotation, p.IPv4Annotation, p.IPv6Annotation}, func(key string) bool { return key == "" })
}

// MaxAddresses returns how many addresses a Service can ask for: none, one, or one of each IP family.
func (p Preset) MaxAddresses() int {
	switch {
	case p.UsesLoadBalancerIP:
		return 1
	case len(p.AddressAnnotations()) > 0:
		return 2
	default:
		return 0
	}
}

// Reserves reports whether an annotation says what a pool's address and share are there to say.
func (p Preset) Reserves(key string) bool {
	return key != "" && (key == p.SharingAnnotation || slices.Contains(p.AddressAnnotations(), key) || slices.Contains(p.Conflicts, key))
}

// generic stands for a load balancer of which nothing is known.
var generic = Preset{UsesLoadBalancerIP: true, Sharing: SharingByAddress}

// presets are stored by name in claims, so a name never changes. docs/load-balancers.md gives each row's source.
var presets = []Preset{
	{
		Name:              "metallb",
		NeedsNoNodePort:   true,
		ListAnnotation:    "metallb.io/loadBalancerIPs",
		Sharing:           SharingByKey,
		SharingAnnotation: "metallb.io/allow-shared-ip",
		Conflicts:         []string{"metallb.universe.tf/loadBalancerIPs", "metallb.universe.tf/allow-shared-ip"},
		Reassigns:         true,
	},
	{
		Name:              "metallb-legacy",
		ListAnnotation:    "metallb.universe.tf/loadBalancerIPs",
		Sharing:           SharingByKey,
		SharingAnnotation: "metallb.universe.tf/allow-shared-ip",
		Conflicts:         []string{"metallb.io/loadBalancerIPs", "metallb.io/allow-shared-ip"},
		Reassigns:         true,
	},
	{
		Name:              "cilium",
		NeedsNoNodePort:   true,
		ListAnnotation:    "lbipam.cilium.io/ips",
		Sharing:           SharingByKey,
		SharingAnnotation: "lbipam.cilium.io/sharing-key",
		Conflicts:         []string{"io.cilium/lb-ipam-ips", "io.cilium/lb-ipam-sharing-key"},
		UnsharedClass:     "io.cilium/l2-announcer",
		Reassigns:         true,
	},
	{
		Name:            "kube-vip",
		NeedsNoNodePort: true,
		ListAnnotation:  "kube-vip.io/loadbalancerIPs",
		Sharing:         SharingByAddress,
		// Where each Service elects its own leader, one lease keeps a shared address on one node.
		SharingAnnotation: "kube-vip.io/leaseName",
		KeyNamesLease:     true,
		HasDHCP:           true,
		Reassigns:         true,
	},
	{
		Name:               "k3s",
		WithoutAddress:     "it uses the nodes' addresses; remove this, and use advertise to announce another",
		Sharing:            SharingAlways,
		BindsHostPorts:     true,
		NodePoolLabel:      "svccontroller.k3s.cattle.io/lbpool",
		Classless:          true,
		LocalNeedsNodePort: true,
	},
	{
		Name:              "purelb",
		NeedsNoNodePort:   true,
		ListAnnotation:    "purelb.io/addresses",
		Sharing:           SharingByKey,
		SharingAnnotation: "purelb.io/allow-shared-ip",
		Reassigns:         true,
	},
	{
		Name:            "calico",
		NeedsNoNodePort: true,
		ListAnnotation:  "projectcalico.org/loadBalancerIPs",
		ListIsJSON:      true,
		Reassigns:       true,
	},
	{
		Name:           "azure",
		IPv4Annotation: "service.beta.kubernetes.io/azure-load-balancer-ipv4",
		IPv6Annotation: "service.beta.kubernetes.io/azure-load-balancer-ipv6",
		Classless:      true,
		Sharing:        SharingByAddress,
	},
	{
		Name:           aws,
		WithoutAddress: "it gives each Service a host name, whose addresses are announced; remove this",
	},
}
