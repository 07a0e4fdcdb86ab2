// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package resources

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/typed"
)

// AllocatedEndpoint is the claim on a port, and the addresses behind it. Its ID is what it claims: see ClaimID.
type AllocatedEndpoint = typed.Resource[AllocatedEndpointSpec, AllocatedEndpointExtension]

// NewAllocatedEndpoint creates a claim.
func NewAllocatedEndpoint(provider Provider, id resource.ID) *AllocatedEndpoint {
	return typed.NewResource[AllocatedEndpointSpec, AllocatedEndpointExtension](
		resource.NewMetadata(provider.Namespace(), provider.resourceType(allocatedEndpointPlural), id, resource.VersionUndefined),
		AllocatedEndpointSpec{},
	)
}

// AllocatedEndpointSpec holds all that is needed to build the machine's Service without the configuration.
// Its JSON form is the value of AnnotationClaim.
type AllocatedEndpointSpec struct {
	// MachineRequest is the ID of the request that holds the claim.
	MachineRequest resource.ID `json:"machineRequest" yaml:"machineRequest" protobuf:"1"`
	// MachineSet is the ID of the machine request set.
	MachineSet string `json:"machineSet,omitempty" yaml:"machineSet" protobuf:"2"`
	// Pool is the pool that the port came from.
	Pool string `json:"pool" yaml:"pool" protobuf:"3"`
	// Port is the outside UDP port.
	Port uint16 `json:"port,omitempty" yaml:"port" protobuf:"4"`
	// Endpoints are those to announce. The last ones stand while no others are known.
	Endpoints []netip.AddrPort `json:"-" yaml:"endpoints" protobuf:"5"`
	// Assigned are the addresses that the load balancer last gave the Service. A restored Service asks for them again.
	Assigned []netip.Addr `json:"-" yaml:"assigned,omitempty" protobuf:"6"`
	// Frozen are the pool's settings when the port was claimed. They hold until the machine is moved.
	Frozen FrozenSettings `json:"frozen" yaml:"frozen" protobuf:"7"`
	// Settings follow the pool for as long as it exists.
	Settings Settings `json:"settings" yaml:"settings" protobuf:"8"`
	// Announcement holds until the machine is moved, unless its own addresses have to be announced after all. The Service's copy lacks it.
	Announcement Announcement `json:"announcement,omitzero" yaml:"announcement,omitempty" protobuf:"9"`
	// Generation rises with each move of the endpoint. Where Omni's claim and the Service's copy differ, the higher one counts.
	// It starts at zero for a new machine, and at the Unix time for one that runs.
	Generation int64 `json:"generation,omitempty" yaml:"generation,omitempty" protobuf:"10"`
}

// FrozenSettings are the settings whose change would move an endpoint.
type FrozenSettings struct {
	Type         PoolType     `json:"type" yaml:"type" protobuf:"1"`
	LoadBalancer string       `json:"loadBalancer,omitempty" yaml:"loadBalancer,omitempty" protobuf:"2"`
	Address      []netip.Addr `json:"address,omitempty" yaml:"address,omitempty" protobuf:"3"`
	Share        Share        `json:"share,omitempty" yaml:"share,omitempty" protobuf:"4"`
	Class        string       `json:"class,omitempty" yaml:"class,omitempty" protobuf:"5"`
	IPFamilies   []IPFamily   `json:"ipFamilies,omitempty" yaml:"ipFamilies,omitempty" protobuf:"6"`
	ShareKey     string       `json:"shareKey,omitempty" yaml:"shareKey,omitempty" protobuf:"7"`
	// DHCP means that the load balancer is asked to lease an address. Address is then empty.
	DHCP bool `json:"dhcp,omitempty" yaml:"dhcp,omitempty" protobuf:"8"`
}

// Settings are the settings whose edits apply at once.
type Settings struct {
	// Advertise holds IP addresses and host names.
	Advertise         []string          `json:"advertise,omitempty" yaml:"advertise,omitempty" protobuf:"1"`
	SourceRanges      []netip.Prefix    `json:"sourceRanges,omitempty" yaml:"sourceRanges,omitempty" protobuf:"2"`
	Annotations       map[string]string `json:"annotations,omitempty" yaml:"annotations,omitempty" protobuf:"3"`
	Labels            map[string]string `json:"labels,omitempty" yaml:"labels,omitempty" protobuf:"4"`
	TrafficPolicy     TrafficPolicy     `json:"trafficPolicy,omitempty" yaml:"trafficPolicy,omitempty" protobuf:"5"`
	NodeSelector      map[string]string `json:"nodeSelector,omitempty" yaml:"nodeSelector,omitempty" protobuf:"6"`
	AllocateNodePorts *bool             `json:"allocateNodePorts,omitempty" yaml:"allocateNodePorts,omitempty" protobuf:"7"`
	Hairpin           bool              `json:"hairpin,omitempty" yaml:"hairpin,omitempty" protobuf:"8"`
	// Selector selects the machine's pod. It is empty for a machine that is no pod, whose Service has an EndpointSlice of ours.
	Selector      map[string]string `json:"selector,omitempty" yaml:"selector,omitempty" protobuf:"9"`
	AddressRanges []netip.Prefix    `json:"addressRanges,omitempty" yaml:"addressRanges,omitempty" protobuf:"10"`
}

// DeepCopy implements typed.DeepCopyable.
func (s AllocatedEndpointSpec) DeepCopy() AllocatedEndpointSpec {
	s.Endpoints = slices.Clone(s.Endpoints)
	s.Assigned = slices.Clone(s.Assigned)
	s.Announcement.ClusterEndpoints = slices.Clone(s.Announcement.ClusterEndpoints)
	s.Frozen.Address = slices.Clone(s.Frozen.Address)
	s.Frozen.IPFamilies = slices.Clone(s.Frozen.IPFamilies)
	s.Settings.Advertise = slices.Clone(s.Settings.Advertise)
	s.Settings.SourceRanges = slices.Clone(s.Settings.SourceRanges)
	s.Settings.AddressRanges = slices.Clone(s.Settings.AddressRanges)
	s.Settings.Annotations = maps.Clone(s.Settings.Annotations)
	s.Settings.Labels = maps.Clone(s.Settings.Labels)
	s.Settings.NodeSelector = maps.Clone(s.Settings.NodeSelector)
	s.Settings.Selector = maps.Clone(s.Settings.Selector)

	if s.Settings.AllocateNodePorts != nil {
		s.Settings.AllocateNodePorts = new(*s.Settings.AllocateNodePorts)
	}

	return s
}

// PoolType says where a pool's ports and addresses come from.
type PoolType string

// The types of pool.
const (
	// PoolLoadBalancer takes the port from the pool's range and the address from a load balancer.
	PoolLoadBalancer PoolType = "LoadBalancer"
	// PoolNodePort takes a node port, and the addresses of nodes.
	PoolNodePort PoolType = "NodePort"
	// PoolStatic takes the port from the pool's range, and leaves forwarding it to a router.
	PoolStatic PoolType = "Static"
	// PoolExternal reads both from a Service that somebody else creates.
	PoolExternal PoolType = "External"
)

// Share says which machines have one address in common.
type Share string

// The ways to share an address.
const (
	ShareNone       Share = "none"
	SharePool       Share = "pool"
	ShareMachineSet Share = "machineSet"
)

// TrafficPolicy is a Service's external traffic policy.
type TrafficPolicy string

// The traffic policies.
const (
	TrafficPolicyCluster TrafficPolicy = "Cluster"
	TrafficPolicyLocal   TrafficPolicy = "Local"
)

// IPFamily is IPv4 or IPv6.
type IPFamily string

// The IP families.
const (
	IPv4 IPFamily = "IPv4"
	IPv6 IPFamily = "IPv6"
)

// FamilyOf returns the family of an address.
func FamilyOf(addr netip.Addr) IPFamily {
	if addr.Unmap().Is4() {
		return IPv4
	}

	return IPv6
}

const allocatedEndpointPlural = "AllocatedEndpoints"

// AllocatedEndpointExtension provides the definition of AllocatedEndpoint.
type AllocatedEndpointExtension struct{}

// ResourceDefinition implements typed.Extension.
func (AllocatedEndpointExtension) ResourceDefinition() meta.ResourceDefinitionSpec {
	return firstProvider().allocatedEndpointDefinition()
}

func (p Provider) allocatedEndpointDefinition() meta.ResourceDefinitionSpec {
	return meta.ResourceDefinitionSpec{
		Type:             p.resourceType(allocatedEndpointPlural),
		Aliases:          []resource.Type{"claim", "claims"},
		DefaultNamespace: p.Namespace(),
		PrintColumns: []meta.PrintColumn{
			{Name: "Machine", JSONPath: "{.machineRequest}"},
			{Name: "Set", JSONPath: "{.machineSet}"},
			{Name: "Pool", JSONPath: "{.pool}"},
			{Name: "Kind", JSONPath: "{.frozen.type}"},
			{Name: "Endpoint", JSONPath: "{.endpoints[*]}"},
		},
	}
}
