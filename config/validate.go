// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	maxPools = 256
	maxRules = 1024
	// maxHosts is low because a peer spends about 30 seconds on each endpoint that does not answer.
	maxHosts = 8
	minMTU   = 1280
	maxMTU   = 65535
)

// Validate checks a configuration that was built or changed in Go, as Parse checks a file. Fields left out count as their defaults.
func (c Config) Validate() error {
	var r report

	r.checkConfig(c.WithDefaults())

	return r.err()
}

func (r *report) checkConfig(c Config) {
	if len(c.Pools) > maxPools || len(c.Expose) > maxRules {
		r.add("", "%d pools and %d rules are past the limit of %d pools and %d rules; use globs, and fewer pools", len(c.Pools), len(c.Expose), maxPools, maxRules)

		return
	}

	r.checkPools(c)
	r.checkRules(c)
	r.checkKubeSpan(c)
	r.checkBackend(c.Backend)
	r.checkSizes(c)
}

func (r *report) checkKubeSpan(c Config) {
	const at field = "kubespan"

	checkEnum(r, at.key("enable"), c.KubeSpan.Enable)

	if mtu := c.KubeSpan.MTU; mtu != 0 && (mtu < minMTU || mtu > maxMTU) {
		r.add(at.key("mtu"), "%d is outside %d to %d; use the MTU of the machines' link less 80, such as 1320 for a link of 1400", mtu, minMTU, maxMTU)
	}

	if !c.KubeSpan.HideLocalEndpoints {
		return
	}

	for _, name := range sortedKeys(c.Pools) {
		pool, poolAt := c.Pools[name], poolField(name)
		obstacle := poolAt.key("advertise")

		if len(pool.SourceRanges) > 0 {
			obstacle = poolAt.key("sourceRanges")
		}

		if !pool.Hairpin && len(pool.SourceRanges)+len(pool.Advertise) > 0 {
			r.add(at.key("hideLocalEndpoints"), "makes the machines, and so etcd, reach each other at the announced addresses, which %s may prevent; "+
				"if they can, set %s to true, else remove this", obstacle, poolAt.key("hairpin"))
		}
	}
}

func checkEnum[T ~string](r *report, at field, value T) bool {
	known := enums[reflect.TypeFor[T]()]

	valid := slices.Contains(known, string(value))
	if !valid {
		r.add(at, "unknown value %s; %s", quote(string(value)), suggest(string(value), known))
	}

	return valid
}

// checkAddresses checks a list of addresses to ask for. The families are those of the field familiesAt, if it is set.
func (r *report) checkAddresses(at field, addresses []netip.Addr, familiesAt field, families []resources.IPFamily) {
	seen := map[resources.IPFamily]field{}
	agrees := len(addresses) > 0

	if slices.ContainsFunc(families, func(family resources.IPFamily) bool { return family != resources.IPv4 && family != resources.IPv6 }) {
		families = nil
	}

	for i, address := range addresses {
		if err := checkAddr(address); err != nil {
			r.add(at.index(i), "%v", err)

			agrees = false

			continue
		}

		family := resources.FamilyOf(address)

		if first, repeated := seen[family]; repeated {
			r.add(at.index(i), "is a second %s address, after %s; keep one of each family", family, first)
		} else if len(families) > 0 && !slices.Contains(families, family) {
			r.add(at.index(i), "is an %s address, a family that %s lacks; add it there, or remove the address", family, familiesAt)

			agrees = false
		}

		seen[family] = at.index(i)
	}

	// A load balancer refuses a request that covers only some of a Service's families.
	for _, family := range families {
		if _, has := seen[family]; agrees && !has {
			r.add(at, "has no %s address, though %s lists that family; add one, or remove the family", family, familiesAt)
		}
	}
}

func (r *report) checkAdvertise(at field, hosts []Host) {
	if len(hosts) > maxHosts {
		r.add(at, "has %d entries, and a peer spends about 30 s on each dead one; keep at most %d", len(hosts), maxHosts)

		return
	}

	for i, host := range hosts {
		if err := host.check(); err != nil {
			r.add(at.index(i), "%v", err)
		} else if first := slices.Index(hosts, host); first < i {
			r.add(at.index(i), "repeats %s; keep one", at.index(first))
		}
	}
}

func (r *report) checkSourceRanges(at field, ranges []netip.Prefix) {
	for i, prefix := range ranges {
		switch {
		case !prefix.IsValid():
			r.add(at.index(i), "is not a network; write it as in 192.0.2.0/24")
		case prefix.Addr().Is4In6():
			r.add(at.index(i), "%s is an IPv4 network written as IPv6; write it as in 192.0.2.0/24", prefix)
		case prefix != prefix.Masked():
			r.add(at.index(i), "%s has bits set past its mask; write %s for the network, or %s for the one address", prefix, prefix.Masked(), prefix.Addr())
		}
	}
}
