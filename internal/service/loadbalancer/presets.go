// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package loadbalancer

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
		Reassigns:         true,
	},
	{
		Name:               "k3s",
		WithoutAddress:     "it uses the nodes' addresses; remove this, and use advertise to announce another",
		Sharing:            SharingAlways,
		BindsHostPorts:     true,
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
		Name:            "aws",
		WithoutAddress:  "it gives each Service a host name, whose addresses are announced; remove this",
		NodePortTargets: Annotation{Key: "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type", Value: "instance"},
	},
}
