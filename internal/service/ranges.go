// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"net/netip"
	"slices"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// isInRanges reports whether the pool's addressRanges admit an address. They say nothing of one that is declared, or that is not announced anyway.
func isInRanges(claim allocator.Claim, addr netip.Addr) bool {
	ranges := claim.Settings.AddressRanges

	return len(ranges) == 0 || len(claim.Settings.Advertise) > 0 || slices.Contains(claim.Frozen.Address, addr) ||
		slices.ContainsFunc(ranges, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}

func inRanges(claim allocator.Claim, addrs []netip.Addr) []netip.Addr {
	return xslices.Filter(addrs, func(addr netip.Addr) bool { return isInRanges(claim, addr) })
}

func admitsNodeAddress(claim allocator.Claim, kind corev1.NodeAddressType, addr netip.Addr) bool {
	asked := kind == corev1.NodeExternalIP || (kind == corev1.NodeInternalIP && len(claim.Settings.AddressRanges) > 0)

	return asked && talosconfig.CanReach(addr) && isInRanges(claim, addr)
}

func outOfRange(claim allocator.Claim, addresses string) resources.Condition {
	return resources.ReasonAddressOutOfRange.Because("none of %s is in the pool's addressRanges %v", addresses, claim.Settings.AddressRanges)
}
