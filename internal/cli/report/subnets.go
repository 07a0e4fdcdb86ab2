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

// SubnetOverlap reports whether a guest cluster's subnets hold any of the addresses that its machines have in the host cluster.
// The warning's patch moves those that do. Pass the addresses of all the cluster's machines, so that one patch cures them all.
func SubnetOverlap(hosts []netip.Addr, guest talosconfig.Subnets) (Warning, bool) {
	var clashes []string

	used := slices.Concat(guest.Pods, guest.Services)

	// A patch replaces a list, so it repeats the subnets that stay.
	move := func(what string, subnets []netip.Prefix, ipv6Bits int) []netip.Prefix {
		moved := slices.Clone(subnets)

		for i, subnet := range subnets {
			if at := slices.IndexFunc(hosts, subnet.Contains); at >= 0 {
				clashes = append(clashes, fmt.Sprintf("the guest's %s subnet %s holds %s", what, subnet, hosts[at]))
				moved[i] = freeSubnet(subnet, ipv6Bits, hosts, used)
				used = append(used, moved[i])
			}
		}

		if slices.Equal(moved, subnets) {
			return nil
		}

		return moved
	}

	cure := talosconfig.Subnets{Pods: move("pod", guest.Pods, 56), Services: move("service", guest.Services, 112), InDocument: guest.InDocument}

	if len(clashes) == 0 {
		return Warning{}, false
	}

	condition := because(ReasonSubnetOverlap,
		"%s, a machine's address in the host cluster: the machines cannot reach each other, and etcd hangs", strings.Join(clashes, ", and "))

	return Warning{Condition: condition, Patch: cure.Patch()}, true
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
