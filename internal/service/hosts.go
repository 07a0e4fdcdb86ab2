// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"net/netip"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// addressesPerFamily bounds how many discovered addresses are announced: a peer spends about 30 s on each one that is dead.
const addressesPerFamily = 2

// Lookup returns what is known of a host name, without waiting.
type Lookup func(name string) dns.Answer

// isSilentOn reports whether the host is a name of which DNS has said nothing yet, not even that it does not exist.
func (lookup Lookup) isSilentOn(host string) bool {
	if _, err := netip.ParseAddr(host); err == nil {
		return false
	}

	answer := lookup(host)

	return len(answer.Addresses) == 0 && answer.Failure != dns.NoSuchHost
}

// ResolveAll turns IP addresses and host names into addresses, in their order. There is no telling which held addresses were
// those of a name that has no answer, so as many stand as such a name could have had.
func ResolveAll(hosts []string, held []netip.Addr, lookup Lookup) ([]netip.Addr, resources.Condition) {
	var (
		addrs      []netip.Addr
		problem    resources.Condition
		unanswered int
	)

	for _, host := range hosts {
		if addr, err := netip.ParseAddr(host); err == nil {
			addrs = append(addrs, addr.Unmap())

			continue
		}

		answer := lookup(host)
		usable := xslices.Filter(answer.Addresses, talosconfig.CanReach)

		switch {
		case answer.Failure != "":
			problem = resources.ReasonHostNotResolved.Because("the lookup of %q failed: %s", host, answer.Failure)
		case len(usable) == 0:
			problem = resources.ReasonHostNotResolved.Because("%q has no address that a peer could reach", host)
		}

		if len(usable) == 0 {
			unanswered++
		}

		addrs = append(addrs, pickFew(held, usable)...)
	}

	if unanswered == 0 {
		return unique(addrs), problem
	}

	unexplained := xslices.Filter(held, func(addr netip.Addr) bool { return !slices.Contains(addrs, addr) })
	addrs = unique(slices.Concat(addrs, firstOfEachFamily(unexplained, unanswered*addressesPerFamily)))

	// A failed lookup alone must not even change the order.
	if len(addrs) == len(held) && !slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return !slices.Contains(held, addr) }) {
		return held, problem
	}

	return addrs, problem
}

// pickFew keeps the held addresses that are still candidates, and fills up with other candidates, in their order.
func pickFew(held, candidates []netip.Addr) []netip.Addr {
	kept := xslices.Filter(held, func(addr netip.Addr) bool { return slices.Contains(candidates, addr) })

	return firstOfEachFamily(slices.Concat(kept, candidates), addressesPerFamily)
}

func firstOfEachFamily(addrs []netip.Addr, limit int) []netip.Addr {
	var picked []netip.Addr

	count := map[resources.IPFamily]int{}

	for _, addr := range addrs {
		if family := resources.FamilyOf(addr); count[family] < limit && !slices.Contains(picked, addr) {
			picked = append(picked, addr)
			count[family]++
		}
	}

	return picked
}

func unique(addrs []netip.Addr) []netip.Addr {
	var result []netip.Addr

	for _, addr := range addrs {
		if !slices.Contains(result, addr) {
			result = append(result, addr)
		}
	}

	return result
}

func WithPort(addrs []netip.Addr, port uint16) []netip.AddrPort {
	return xslices.Map(addrs, func(addr netip.Addr) netip.AddrPort { return netip.AddrPortFrom(addr, port) })
}

func AddressesOf(endpoints []netip.AddrPort) []netip.Addr {
	return xslices.Map(endpoints, netip.AddrPort.Addr)
}

func ParseAddrs(texts []string) []netip.Addr {
	var addrs []netip.Addr

	for _, text := range texts {
		if addr, err := netip.ParseAddr(text); err == nil {
			addrs = append(addrs, addr.Unmap())
		}
	}

	return addrs
}
