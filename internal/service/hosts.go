// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// addressesPerFamily bounds how many discovered addresses are announced: a peer spends about 30 s on each one that is dead.
const addressesPerFamily = 2

// Lookup returns what is known of a host name, without waiting.
type Lookup func(name string) dns.Answer

// Noting returns a lookup that sets pending if it meets a name whose first answer is on its way.
func (lookup Lookup) Noting(pending *bool) Lookup {
	return func(name string) dns.Answer {
		answer := lookup(name)
		*pending = *pending || answer.Pending

		return answer
	}
}

// isSilentOn reports whether the host is a name of whose addresses in a family DNS has said nothing yet, not even that there are none.
func (lookup Lookup) isSilentOn(host string, family resources.IPFamily) bool {
	if _, err := netip.ParseAddr(host); err == nil {
		return false
	}

	answer := lookup(host)

	return (len(answer.Addresses) == 0 && answer.Failure != dns.NoSuchHost) || (family == resources.IPv6 && answer.IPv6Unknown)
}

// ResolveAll turns a backend's IP addresses and host names into addresses, in their order. The nodes reach it, so a private one is as good as any.
func ResolveAll[Host ~string](hosts []Host, held []netip.Addr, lookup Lookup) ([]netip.Addr, resources.Condition) {
	return resolve(hosts, held, lookup, pickFew)
}

// resolve picks among each name's addresses. There is no telling which held addresses were those of a name that has no answer,
// so as many stand as such a name could have had.
func resolve[Host ~string](
	hosts []Host, held []netip.Addr, lookup Lookup, pick func(held, candidates []netip.Addr) []netip.Addr,
) ([]netip.Addr, resources.Condition) {
	var (
		addrs                []netip.Addr
		problem, ipv6Problem resources.Condition
	)

	mayStand := map[resources.IPFamily]int{}

	for _, host := range hosts {
		if addr, err := netip.ParseAddr(string(host)); err == nil {
			addrs = append(addrs, addr.Unmap())

			continue
		}

		answer := lookup(string(host))
		usable := xslices.Filter(answer.Addresses, talosconfig.CanReach)

		switch {
		case answer.Failure != "":
			problem = lookupFailed(string(host), answer.Failure)
		case len(usable) == 0:
			problem = resources.ReasonHostNotResolved.Because("%q has no address that a peer could reach", host)
		case answer.IPv6Unknown:
			ipv6Problem = lookupFailed(string(host), dns.ServerFailure)
			mayStand[resources.IPv6] += addressesPerFamily
		}

		if len(usable) == 0 {
			mayStand[resources.IPv4] += addressesPerFamily
			mayStand[resources.IPv6] += addressesPerFamily
		}

		addrs = append(addrs, pick(held, usable)...)
	}

	kept := firstOfEachFamily(xslices.Filter(held, func(addr netip.Addr) bool { return !slices.Contains(addrs, addr) }), mayStand)
	addrs = xslices.Deduplicate(slices.Concat(addrs, kept), netip.Addr.Unmap)

	// A server that fails all AAAA queries is no problem for a machine that never had such an address.
	if len(kept) > 0 {
		problem = cmp.Or(problem, ipv6Problem)
	}

	// A failed lookup alone must not even change the order.
	if problem.Reason != "" && len(addrs) == len(held) && step.ContainsAll(held, addrs) {
		return held, problem
	}

	return addrs, problem
}

func lookupFailed(host, failure string) resources.Condition {
	return resources.ReasonHostNotResolved.Because("the lookup of %q failed: %s", host, failure)
}

// pickFew keeps the held addresses that are still candidates, and fills up with other candidates, in their order.
func pickFew(held, candidates []netip.Addr) []netip.Addr {
	kept := xslices.Filter(held, func(addr netip.Addr) bool { return slices.Contains(candidates, addr) })

	return firstOfEachFamily(slices.Concat(kept, candidates), map[resources.IPFamily]int{resources.IPv4: addressesPerFamily, resources.IPv6: addressesPerFamily})
}

// pickForPeers is pickFew for peers, which may be anywhere: a family that has a public address gets one, and public ones come first.
// Held addresses give way to that one alone, and keep their order while none is added, as peers have learnt it already.
func pickForPeers(held, candidates []netip.Addr) []netip.Addr {
	public := xslices.Filter(candidates, isPublic)
	needed := firstOfEachFamily(pickFew(held, public), map[resources.IPFamily]int{resources.IPv4: 1, resources.IPv6: 1})
	picked := pickFew(held, slices.Concat(public, candidates))

	if !step.ContainsAll(picked, needed) {
		picked = pickFew(slices.Concat(needed, held), slices.Concat(public, candidates))
	}

	if step.ContainsAll(held, picked) {
		return picked
	}

	return xslices.Deduplicate(slices.Concat(xslices.Filter(picked, isPublic), picked), netip.Addr.Unmap)
}

// carrierNAT is the shared address space of RFC 6598, which is no more routed on the internet than a private network.
var carrierNAT = netip.MustParsePrefix("100.64.0.0/10")

func isPublic(addr netip.Addr) bool {
	return !addr.IsPrivate() && !carrierNAT.Contains(addr)
}

func firstOfEachFamily(addrs []netip.Addr, limits map[resources.IPFamily]int) []netip.Addr {
	var picked []netip.Addr

	count := map[resources.IPFamily]int{}

	for _, addr := range addrs {
		if family := resources.FamilyOf(addr); count[family] < limits[family] && !slices.Contains(picked, addr) {
			picked = append(picked, addr)
			count[family]++
		}
	}

	return picked
}

// WithPort turns addresses into endpoints.
func WithPort(addrs []netip.Addr, port uint16) []netip.AddrPort {
	return xslices.Map(addrs, func(addr netip.Addr) netip.AddrPort { return netip.AddrPortFrom(addr, port) })
}

// AddressesOf turns endpoints into addresses.
func AddressesOf(endpoints []netip.AddrPort) []netip.Addr {
	return xslices.Map(endpoints, netip.AddrPort.Addr)
}

// ParseAddrs leaves out the texts that are no IP addresses.
func ParseAddrs(texts []string) []netip.Addr {
	var addrs []netip.Addr

	for _, text := range texts {
		if addr, err := netip.ParseAddr(text); err == nil {
			addrs = append(addrs, addr.Unmap())
		}
	}

	return addrs
}
