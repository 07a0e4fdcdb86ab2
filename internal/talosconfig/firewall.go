// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"
	"go.yaml.in/yaml/v4"
)

// Access says whom the ingress firewall lets reach KubeSpan's port.
type Access uint8

// The kinds of access.
const (
	OpenToAll Access = iota
	// OpenToSome works only if the sources include the host's nodes, where the Service's traffic policy is Cluster.
	OpenToSome
	Closed
)

// Firewall is what a config or some patches say about the ingress firewall and KubeSpan's port.
type Firewall struct {
	// Blocks is On if what no rule admits is dropped. Otherwise a rule drops what it does not admit, and no further rule undoes that.
	Blocks Switch
	// rules tells which kinds of rule there are for the port.
	rules [Closed + 1]bool
}

// Access returns who can reach the port.
func (f Firewall) Access() Access {
	if f.Blocks == On {
		for _, access := range []Access{OpenToAll, OpenToSome} {
			if f.rules[access] {
				return access
			}
		}

		return Closed
	}

	for _, access := range []Access{Closed, OpenToSome} {
		if f.rules[access] {
			return access
		}
	}

	return OpenToAll
}

// then keeps a rule that a later patch edits or deletes, as names are not kept.
func (f Firewall) then(later Firewall) Firewall {
	f.Blocks = cmp.Or(later.Blocks, f.Blocks)

	for access, found := range later.rules {
		f.rules[access] = f.rules[access] || found
	}

	return f
}

// addDefault ignores `ingress: accept`. That is the zero value, which Talos does not merge over an earlier patch's.
func (f *Firewall) addDefault(document *yaml.Node, deleted bool) {
	var action network.DefaultActionConfigV1Alpha1

	if deleted {
		f.Blocks = Off
	} else if document.Decode(&action) == nil && action.Ingress == nethelpers.DefaultActionBlock {
		f.Blocks = On
	}
}

func (f *Firewall) addRule(document *yaml.Node) {
	var rule network.RuleConfigV1Alpha1

	hasPort := func(ports network.PortRange) bool {
		return ports.Lo <= constants.KubeSpanDefaultPort && constants.KubeSpanDefaultPort <= ports.Hi
	}

	switch {
	case document.Decode(&rule) != nil, rule.Protocol() != nethelpers.ProtocolUDP, !slices.ContainsFunc(rule.PortSelector.Ports, hasPort):
	case len(rule.Ingress) == 0:
		f.rules[Closed] = true
	case len(rule.ExceptSubnets()) == 0 && slices.Contains(rule.Subnets(), everybody[0]):
		f.rules[OpenToAll] = true
	default:
		f.rules[OpenToSome] = true
	}
}

var everybody = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// FirewallPatch returns the rule that opens KubeSpan's port to the sources, or to everybody if there are none, to be shown to a person.
// Under the traffic policy Cluster, packets come from the host's nodes, so a rule for the workers' addresses alone fails.
func FirewallPatch(sources []netip.Prefix) string {
	if len(sources) == 0 {
		sources = everybody
	}

	rule := network.NewRuleConfigV1Alpha1()
	rule.MetaName = "kubespan"
	rule.PortSelector.Protocol = nethelpers.ProtocolUDP
	rule.PortSelector.Ports = network.PortRanges{{Lo: constants.KubeSpanDefaultPort, Hi: constants.KubeSpanDefaultPort}}

	for _, source := range sources {
		rule.Ingress = append(rule.Ingress, network.IngressRule{Subnet: source.Masked()})
	}

	return string(encode(rule))
}
