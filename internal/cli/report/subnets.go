// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
)

// Hosts are addresses in the host cluster.
type Hosts struct {
	// Pods are the machines' own, and ClusterIPs those of their Services that they announce.
	Pods, ClusterIPs []netip.Addr
}

// Add adds further addresses.
func (h *Hosts) Add(more Hosts) {
	h.Pods, h.ClusterIPs = append(h.Pods, more.Pods...), append(h.ClusterIPs, more.ClusterIPs...)
}

// Overlap says which of the host's addresses a guest's subnets hold.
type Overlap uint8

// The overlaps, from the harmless to the worst.
const (
	NoOverlap Overlap = iota
	// OverlapOfClusterIPs costs only the fallback, and is what the defaults of many hosts and of Talos come to.
	OverlapOfClusterIPs
	// OverlapOfPods keeps the cluster from working.
	OverlapOfPods
)

// SubnetOverlap tells whether a guest cluster's subnets hold any of the addresses that its machines have in the host cluster.
// The warning's patch moves those that do. Pass the addresses of all the cluster's machines, so that one patch cures them all.
func SubnetOverlap(hosts Hosts, guest talosconfig.Subnets) (Warning, Overlap) {
	var withPods, withClusterIPs, causes []string

	used, taken := slices.Concat(guest.Pods, guest.Services), slices.Concat(hosts.Pods, hosts.ClusterIPs)

	// A patch replaces a list, so it repeats the subnets that stay.
	move := func(what string, subnets []netip.Prefix, ipv6Bits int) []netip.Prefix {
		moved := slices.Clone(subnets)

		for i, subnet := range subnets {
			name := fmt.Sprintf("the guest's %s subnet %s", what, subnet)

			switch at := slices.IndexFunc(hosts.Pods, subnet.Contains); {
			case at >= 0:
				withPods = append(withPods, fmt.Sprintf("%s holds %s", name, hosts.Pods[at]))
			case slices.ContainsFunc(hosts.ClusterIPs, subnet.Contains):
				withClusterIPs = append(withClusterIPs, name)
			default:
				continue
			}

			moved[i] = freeSubnet(subnet, ipv6Bits, taken, used)
			used = append(used, moved[i])
		}

		if slices.Equal(moved, subnets) {
			return nil
		}

		return moved
	}

	cure := talosconfig.Subnets{Pods: move("pod", guest.Pods, 56), Services: move("service", guest.Services, 112), InDocument: guest.InDocument}

	if len(withPods) > 0 {
		causes = append(causes, strings.Join(withPods, ", and ")+", a machine's address in the host cluster: the machines cannot reach each other, and etcd hangs")
	}

	if len(withClusterIPs) > 0 {
		causes = append(causes, "the host's cluster IPs lie in "+strings.Join(withClusterIPs, " and ")+", so the guest's kube-proxy or CNI may drop what is sent "+
			"to them. Neighbouring VMs then have no fallback for each other's outside endpoints")
	}

	if len(causes) == 0 {
		return Warning{}, NoOverlap
	}

	warning := Warning{Condition: because(ReasonSubnetOverlap, "%s", strings.Join(causes, "; also, ")), Patch: cure.Patch()}
	if len(withPods) > 0 {
		return warning, OverlapOfPods
	}

	warning.Cure = "A running cluster needs nothing while its VMs reach those endpoints. For a new one, put this patch into its template. " +
		"First check that no network of yours uses the new subnets."

	return warning, OverlapOfClusterIPs
}

// freeSubnet picks a private subnet of the same family. How large the host's own is cannot be seen, so it keeps well away if it can.
func freeSubnet(old netip.Prefix, ipv6Bits int, hosts []netip.Addr, used []netip.Prefix) netip.Prefix {
	var candidates []netip.Prefix

	if old.Addr().Is4() {
		for _, start := range [][2]byte{{172, 28}, {10, 208}, {100, 96}} {
			for i := range byte(4) {
				candidates = append(candidates, netip.PrefixFrom(netip.AddrFrom4([4]byte{start[0], start[1] + i}), 16))
			}
		}
	} else {
		for i := range byte(12) {
			candidates = append(candidates, netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, 0x6b + i, 0x73, 0x70, 0x61, 0x6e}), ipv6Bits))
		}
	}

	for _, distance := range []int{8, 16} {
		for _, candidate := range candidates {
			if !slices.ContainsFunc(used, candidate.Overlaps) && !slices.ContainsFunc(hosts, netip.PrefixFrom(candidate.Addr(), distance).Contains) {
				return candidate
			}
		}
	}

	return old
}
