// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/siderolabs/gen/ensure"
	"k8s.io/apimachinery/pkg/api/validation"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	maxPools = 256
	maxRules = 1024
	// maxHosts is low because a peer spends about 30 seconds on each endpoint that does not answer.
	maxHosts = 8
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
	r.checkKubeSpan(c.KubeSpan)
	r.checkBackend(c.Backend)
	r.checkSizes(c)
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
			if address.IsUnspecified() {
				err = fmt.Errorf("%w, or for DHCP give a pool `loadBalancer: kube-vip` and only `address: 0.0.0.0`", err)
			}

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

// maxClaimBytes is Omni's limit, from v1.9, on an annotation's value. A machine's patch request holds a copy of its claim in one.
const maxClaimBytes = 16 << 10

const sizeCure = "shorten them, and mind that JSON takes 6 bytes for each <, > and &"

// checkSizes refuses settings whose copy cannot be stored. It measures the shortest names, so that it refuses nothing that could work.
func (r *report) checkSizes(c Config) {
	machine := Machine{ProviderID: "a", MachineSet: "a", RequestID: "a-abc123"}
	selector, _ := c.Backend.RenderSelector(machine) //nolint:errcheck // checkBackend reports it

	for _, name := range sortedKeys(c.Pools) {
		pool := c.Pools[name]
		claim := resources.AllocatedEndpointSpec{MachineRequest: machine.RequestID, MachineSet: machine.MachineSet, Pool: name, Port: pool.Ports.First}
		claim.Frozen, claim.Settings = pool.ClaimSettings()

		if pool.Type == resources.PoolLoadBalancer || pool.Type == resources.PoolNodePort {
			claim.Settings.Selector = selector
		}

		if size := jsonSize(claim); size > maxClaimBytes && !c.isOnlyForAPIServers(name) {
			r.add(largest(claim.Settings, poolField(name), poolField(name)),
				"these make the copy of the settings in each patch request %d bytes, past Omni's limit of %d KiB for an annotation; %s", size, maxClaimBytes>>10, sizeCure)
		}
	}

	for i, rule := range c.Expose {
		if rule.APIServer != nil && !r.isFull() {
			r.checkAPIServerSize(ruleField(i).key("apiServer"), *rule.APIServer, c.Pools[rule.APIServer.Pool])
		}
	}
}

// checkAPIServerSize needs only Kubernetes' limit, as that claim is copied to the Service alone.
func (r *report) checkAPIServerSize(at field, server APIServer, pool Pool) {
	settings := resources.Settings{Annotations: pool.Annotations, Labels: pool.Labels, SourceRanges: server.SourceRanges}
	size := jsonSize(resources.APIServerClaim{Settings: settings})

	for key, value := range pool.Annotations {
		size += len(key) + len(value)
	}

	if size > validation.TotalAnnotationSizeLimitB {
		r.add(largest(settings, poolField(server.Pool), at),
			"these make the annotations of the Service of %s, with their copy of the settings, %d bytes, past Kubernetes' limit of %d KiB; %s",
			at, size, validation.TotalAnnotationSizeLimitB>>10, sizeCure)
	}
}

// isOnlyForAPIServers reports whether an apiServer names the pool, and no rule or default gives it to machines.
func (c Config) isOnlyForAPIServers(pool string) bool {
	byDefault, _ := c.PoolName("")

	return pool != byDefault &&
		!slices.ContainsFunc(c.Expose, func(rule Rule) bool { return rule.Pool == pool }) &&
		slices.ContainsFunc(c.Expose, func(rule Rule) bool { return rule.APIServer != nil && rule.APIServer.Pool == pool })
}

// largest returns the field that is most worth shortening.
func largest(settings resources.Settings, poolAt, sourceRangesAt field) field {
	at, size := sourceRangesAt.key("sourceRanges"), jsonSize(settings.SourceRanges)
	others := map[string]map[string]string{"annotations": settings.Annotations, "labels": settings.Labels, "nodeSelector": settings.NodeSelector}

	for _, name := range sortedKeys(others) {
		if other := jsonSize(others[name]); other > size {
			at, size = poolAt.key(name), other
		}
	}

	return at
}

func jsonSize(value any) int {
	return len(ensure.Value(json.Marshal(value)))
}
