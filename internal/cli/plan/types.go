// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package plan

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// planVersion changes only if a field of the JSON form is removed or changes its meaning.
const planVersion = 1

// Plan is what a machine set would get. Its JSON form is a promise to scripts: docs/reference.md describes it.
// A list is never null, and what cannot be known is left out and named in Unknown.
type Plan struct {
	Version      int                   `json:"version"`
	Provider     resources.Provider    `json:"provider"`
	MachineSet   string                `json:"machineSet"`
	TalosVersion string                `json:"talosVersion"`
	Pool         string                `json:"pool"`
	PoolType     resources.PoolType    `json:"poolType"`
	Machines     []Machine             `json:"machines"`
	APIServer    *APIServer            `json:"apiServer,omitempty"`
	Firewall     []FirewallRule        `json:"firewall"`
	Unknown      []Unknown             `json:"unknown"`
	Warnings     []resources.Condition `json:"warnings"`

	// TalosFirewallPatch is for a cluster whose ingress firewall blocks by default.
	TalosFirewallPatch string `json:"talosFirewallPatch"`
	// NetworkPolicy is for a namespace that isolates its pods. Machines that are no pods need none.
	NetworkPolicy *networkingv1.NetworkPolicy `json:"networkPolicy,omitempty"`
	// KeepRetired means that an endpoint which is replaced stays announced. A new machine has no such endpoint.
	KeepRetired bool `json:"keepRetired"`

	// MachineSets and AddressRanges are the pool's.
	MachineSets   []string       `json:"machineSets,omitempty"`
	AddressRanges []netip.Prefix `json:"addressRanges,omitempty"`
	// SharingKey is the one that the load balancer is given: the pool's shareKey, or one that is generated.
	SharingKey string `json:"sharingKey,omitempty"`
	// Follow means that running machines move to this plan, and Pause is the rule's wait between two.
	Follow bool   `json:"follow,omitempty"`
	Pause  string `json:"pause,omitempty"`
}

// Machine is what one machine would get.
type Machine struct {
	// ID stands in for the machine request's, and is as long.
	ID   string `json:"id"`
	Port uint16 `json:"port,omitempty"`
	// Endpoints are empty unless all are known.
	Endpoints []netip.AddrPort `json:"endpoints"`
	Service   *corev1.Service  `json:"service,omitempty"`
	Patches   []Patch          `json:"patches"`
	// Waits is set for a machine that would get no port.
	Waits resources.Reason `json:"waits,omitempty"`

	// Mode says whether it hides its own addresses, and Obstacle why not, unless the config asks for that.
	Mode     resources.EndpointsMode `json:"mode,omitempty"`
	Obstacle resources.Obstacle      `json:"obstacle,omitempty"`
	// ClusterPort is announced with its Service's cluster IPs, which Patches lack.
	ClusterPort uint16 `json:"clusterPort,omitempty"`
	// DirectNetworks are those for which it gets a routing rule.
	DirectNetworks []netip.Prefix `json:"directNetworks"`
}

// Patch is a Talos config patch.
type Patch struct {
	ID   string `json:"id"`
	Data string `json:"data"`
}

// APIServer is the set's API server endpoint.
type APIServer struct {
	// Endpoints are host:port.
	Endpoints        []string        `json:"endpoints"`
	CertificateNames []string        `json:"certificateNames"`
	Service          *corev1.Service `json:"service"`
	// ManualPatch is the patch that a person has to add, where we write none.
	ManualPatch string `json:"manualPatch,omitempty"`
}

// FirewallRule is inbound traffic to allow. Together the rules cover every port that the set may ever take, and not only the first ones.
type FirewallRule struct {
	Purpose   Purpose         `json:"purpose"`
	Protocol  corev1.Protocol `json:"protocol"`
	FirstPort uint16          `json:"firstPort"`
	LastPort  uint16          `json:"lastPort"`
	// Destinations are addresses and host names. None means that they are not known.
	Destinations []string `json:"destinations"`
	// Sources are empty where the config sets no limit.
	Sources []netip.Prefix `json:"sources"`
}

// Purpose says what a firewall rule is for.
type Purpose string

// The purposes.
const (
	PurposeKubeSpan  Purpose = "kubespan"
	PurposeAPIServer Purpose = "apiServer"
)

// Unknown names a part that cannot be known offline, and says what it depends on.
type Unknown struct {
	Part    Part   `json:"part"`
	Message string `json:"message"`
}

// Part is a part of a plan.
type Part string

// The parts that may be unknown.
const (
	PartMachineIDs       Part = "machineIDs"
	PartMachineRules     Part = "machineRules"
	PartPorts            Part = "ports"
	PartAddresses        Part = "addresses"
	PartClusterIPs       Part = "clusterIPs"
	PartKubeSpanForm     Part = "kubespanForm"
	PartAPIServerAddress Part = "apiServerAddress"
)
