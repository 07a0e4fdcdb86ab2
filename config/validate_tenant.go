// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"net/netip"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// maxEntries bounds machineSets and addressRanges.
const maxEntries = 64

// A comma would make several keys of one for some load balancers.
var shareKeySyntax = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9_./:]{0,252}$`)

// checkEntries reports whether a list that limits a pool has entries to check. An empty one reads as "none", but would mean "all".
func (r *report) checkEntries(at field, count int) bool {
	switch {
	case count == 0 && r.lines[at] != 0:
		r.add(at, "is empty; fill it in, or remove it to admit all")
	case count > maxEntries:
		r.add(at, "has %d entries, past the limit of %d; use fewer and wider ones", count, maxEntries)
	}

	return count > 0 && count <= maxEntries
}

func (r *report) checkMachineSets(at field, globs []string) {
	if !r.checkEntries(at, len(globs)) {
		return
	}

	for i, glob := range globs {
		if first := slices.Index(globs, glob); r.checkGlob(at.index(i), glob) && first < i {
			r.add(at.index(i), "repeats %s; keep one", at.index(first))
		}
	}
}

func (r *report) checkAddressRanges(poolAt field, pool Pool) {
	at := poolAt.key("addressRanges")

	if !slices.Contains(poolFields[pool.Type], "addressRanges") || !r.checkEntries(at, len(pool.AddressRanges)) {
		return
	}

	r.checkSourceRanges(at, pool.AddressRanges)
	r.checkInRanges(poolAt.key("address"), pool.Address, poolAt, pool)

	if len(pool.Advertise) > 0 {
		r.add(at, "chooses among discovered addresses, but %s is announced in their place; remove one of them", poolAt.key("advertise"))
	}

	for _, family := range pool.IPFamilies {
		mayServe := func(prefix netip.Prefix) bool {
			return !prefix.IsValid() || resources.FamilyOf(prefix.Addr()) == family
		}

		if (family == resources.IPv4 || family == resources.IPv6) && !slices.ContainsFunc(pool.AddressRanges, mayServe) {
			r.add(at, "has no %s network, though %s lists that family; add one, or remove the family", family, poolAt.key("ipFamilies"))
		}
	}
}

// checkInRanges refuses a declared address that the pool's addressRanges leave out.
func (r *report) checkInRanges(at field, addresses []netip.Addr, poolAt field, pool Pool) {
	if len(pool.AddressRanges) == 0 || len(pool.AddressRanges) > maxEntries {
		return
	}

	for i, address := range addresses {
		mayHold := func(prefix netip.Prefix) bool { return !prefix.IsValid() || prefix.Contains(address) }

		if checkAddr(address) == nil && !slices.ContainsFunc(pool.AddressRanges, mayHold) {
			r.add(at.index(i), "%s lies outside %s; correct the address, or add its network there", address, poolAt.key("addressRanges"))
		}
	}
}

func (r *report) checkShareKey(poolAt field, pool Pool, preset loadbalancer.Preset) {
	switch at, name := poolAt.key("shareKey"), poolAt.key("loadBalancer"); {
	case pool.ShareKey == "":
	case preset.Name == "":
		r.add(at, "each load balancer takes its key in its own way; set %s, or put the key in an annotation", name)
	case preset.SharingAnnotation == "":
		r.add(at, "%s is %s, which has no sharing key; remove this", name, preset.Name)
	case pool.Share != resources.SharePool:
		r.add(at, "puts the whole pool on one address, but %s is %s; set that to pool, or remove this", poolAt.key("share"), pool.Share)
	case !shareKeySyntax.MatchString(pool.ShareKey):
		r.add(at, "%s is no sharing key; use at most 253 letters, digits and any of -_./:, with a letter or digit first", quote(pool.ShareKey))
	case preset.KeyNamesLease && len(validation.IsDNS1123Subdomain(pool.ShareKey)) > 0:
		r.add(at, "%s cannot name the Lease that %s makes of it; use lower-case letters, digits, '-' and '.'", quote(pool.ShareKey), preset.Name)
	}
}
