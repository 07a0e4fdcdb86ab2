// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const labelSyntax = "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"

// poolFields lists the fields that mean something for each type of pool.
var poolFields = map[resources.PoolType][]string{
	resources.PoolLoadBalancer: {
		"ports", "loadBalancer", "address", "share", "advertise", "sourceRanges", "class", "annotations", "labels", "trafficPolicy", "ipFamilies",
		"allocateNodePorts", "hairpin", "machineSets", "shareKey", "addressRanges",
	},
	resources.PoolNodePort: {
		"ports", "advertise", "annotations", "labels", "trafficPolicy", "ipFamilies", "nodeSelector", "hairpin", "machineSets", "addressRanges",
	},
	resources.PoolStatic:   {"ports", "address", "advertise", "hairpin", "machineSets"},
	resources.PoolExternal: {"advertise", "ipFamilies", "nodeSelector", "hairpin", "machineSets", "addressRanges"},
}

func poolField(name string) field {
	return field("pools").key(name)
}

func (r *report) checkPools(c Config) {
	// In the file's order, so that a clash is reported at the later place.
	names := sortedKeys(c.Pools)
	slices.SortStableFunc(names, func(a, b string) int { return r.lines[poolField(a)] - r.lines[poolField(b)] })

	for i, name := range names {
		at, pool := poolField(name), c.Pools[name]

		if name == "" || len(validation.IsValidLabelValue(name)) > 0 {
			r.add(at, "a pool's name becomes the value of a label; %s", labelSyntax)
		}

		r.checkPool(at, pool)

		if len(c.Backend.Addresses) > 0 && c.givesToMachines(name) {
			r.checkServesAddresses(at, pool)
		}

		for _, earlier := range names[:i] {
			other := c.Pools[earlier]

			if pool.Ports.Overlaps(other.Ports) {
				r.add(at.key("ports"), "%s overlaps %s of %s; a port belongs to one pool whatever its address, so give each pool its own range",
					pool.Ports, other.Ports, poolField(earlier).key("ports"))
			}

			sameKey := pool.ShareKey != "" && pool.ShareKey == other.ShareKey

			if address, common := commonAddress(pool.Address, other.Address); common && sharesByKey(pool) && sharesByKey(other) && !sameKey {
				r.add(at.key("address"), "%s is also in %s, and the load balancer shares an address only under one key; "+
					"give both pools the same shareKey, or use another address", address, poolField(earlier).key("address"))
			}
		}
	}
}

func commonAddress(some, others []netip.Addr) (netip.Addr, bool) {
	// A list with more than one address of each family is refused elsewhere.
	for _, address := range some[:min(len(some), 2)] {
		if address.IsValid() && !address.IsUnspecified() && slices.Contains(others[:min(len(others), 2)], address) {
			return address, true
		}
	}

	return netip.Addr{}, false
}

func (r *report) checkPool(at field, pool Pool) {
	if checkEnum(r, at.key("type"), pool.Type) && !r.isUnreadable(at.key("type")) {
		pool = r.dropMeaningless(at, pool)
		r.checkPoolType(at, pool)
	}

	if err := pool.Ports.check(); err != nil {
		r.add(at.key("ports"), "%v", err)
	}

	checkEnum(r, at.key("share"), pool.Share)
	checkEnum(r, at.key("trafficPolicy"), pool.TrafficPolicy)

	r.checkFamilies(at.key("ipFamilies"), pool.IPFamilies)

	if !pool.usesDHCP() {
		r.checkAddresses(at.key("address"), pool.Address, at.key("ipFamilies"), pool.IPFamilies)
	}

	r.checkAddressRanges(at, pool)
	r.checkMachineSets(at.key("machineSets"), pool.MachineSets)
	r.checkAdvertise(at.key("advertise"), pool.Advertise)
	r.checkSourceRanges(at.key("sourceRanges"), pool.SourceRanges)
	r.checkLabels(at.key("nodeSelector"), pool.NodeSelector)
	r.checkLabels(at.key("labels"), pool.Labels)
	r.checkNotOurs(at.key("labels"), pool.Labels)
	r.checkAnnotations(at.key("annotations"), pool.Annotations)
	r.checkNotOurs(at.key("annotations"), pool.Annotations)

	if pool.Class != "" && len(validation.IsQualifiedName(pool.Class)) > 0 {
		r.add(at.key("class"), "%s is no load balancer class; write it as in example.com/internal", quote(pool.Class))
	}
}

// dropMeaningless reports the fields that the pool's type has no use for, and returns the pool without them.
func (r *report) dropMeaningless(at field, pool Pool) Pool {
	value, defaults := reflect.ValueOf(&pool).Elem(), reflect.ValueOf(Pool{Type: pool.Type}.withDefaults())

	for i, name := range fieldNames(value.Type()) {
		given := value.Field(i)
		isEmpty := (given.Kind() == reflect.Slice || given.Kind() == reflect.Map) && given.Len() == 0

		if slices.Contains(poolFields[pool.Type], name) || isEmpty || reflect.DeepEqual(given.Interface(), defaults.Field(i).Interface()) {
			continue
		}

		cure := "remove it, or change the type"

		switch {
		case name == "sourceRanges" && pool.Type == resources.PoolNodePort:
			cure = "Kubernetes does not enforce it on node ports, so remove it and filter in the nodes' firewall"
		case name == "address":
			cure = "use advertise to choose what is announced"
		}

		r.add(at.key(name), "means nothing when %s is %s; %s", at.key("type"), pool.Type, cure)
		given.Set(defaults.Field(i))
	}

	return pool
}

func (r *report) checkPoolType(at field, pool Pool) {
	switch pool.Type {
	case resources.PoolLoadBalancer:
		r.checkLoadBalancer(at, pool)
	case resources.PoolNodePort:
		if pool.TrafficPolicy == resources.TrafficPolicyLocal && len(pool.Advertise) == 0 {
			r.add(at.key("trafficPolicy"), "with Local only the node that runs the machine answers, and that changes; "+
				"use Cluster, or set %s to an address that leads to the right node", at.key("advertise"))
		}
	case resources.PoolStatic:
		if pool.Ports.IsZero() {
			r.add(at.key("ports"), "is missing; a Static pool needs the range that the router forwards, such as 52000-52009")
		}

		if len(pool.Address)+len(pool.Advertise) == 0 {
			r.add(at.key("address"), "is missing; a Static pool needs the router's outside address here, or its host name in %s", at.key("advertise"))
		}
	case resources.PoolExternal:
	}
}

// givesToMachines reports whether a rule names the pool, or with no rules it is the default. Provider data may never ask for another.
func (c Config) givesToMachines(pool string) bool {
	byDefault, _ := c.PoolName("")

	return (pool == byDefault && len(c.Expose) == 0) || slices.ContainsFunc(c.Expose, func(rule Rule) bool { return rule.Pool == pool })
}

// checkServesAddresses refuses what would keep a pool's traffic from machines that are no pods.
func (r *report) checkServesAddresses(at field, pool Pool) {
	const addressesAt field = "backend.addresses"

	if pool.TrafficPolicy == resources.TrafficPolicyLocal && slices.Contains(poolFields[pool.Type], "trafficPolicy") {
		r.add(at.key("trafficPolicy"), "with Local a node forwards only to its own pods, and the machines of %s are on no node; use Cluster", addressesAt)
	}

	if targetsOf(pool) == loadbalancer.TargetsPods {
		r.add(targetTypeField(at), "with ip targets AWS sends traffic only to pods, which the machines of %s are not; use instance targets", addressesAt)
	}
}

func (r *report) checkFamilies(at field, families []resources.IPFamily) {
	for i, family := range families {
		if checkEnum(r, at.index(i), family) && slices.Index(families, family) < i {
			r.add(at.index(i), "repeats %s; keep one", at.index(slices.Index(families, family)))
		}
	}
}

func (r *report) checkKey(at field, key string) {
	if len(validation.IsQualifiedName(key)) > 0 {
		r.add(at, "is no valid key; after an optional prefix such as example.com/, %s", labelSyntax)
	}
}

func (r *report) checkLabels(at field, labels map[string]string) {
	for _, key := range sortedKeys(labels) {
		r.checkKey(at.key(key), key)

		if len(validation.IsValidLabelValue(labels[key])) > 0 {
			r.add(at.key(key), "%s is no valid label value; %s", quote(labels[key]), labelSyntax)
		}
	}
}

func (r *report) checkAnnotations(at field, annotations map[string]string) {
	for _, key := range sortedKeys(annotations) {
		// Kubernetes allows capitals in the prefix of an annotation, though not of a label.
		r.checkKey(at.key(key), strings.ToLower(key))
	}
}

func (r *report) checkNotOurs(at field, metadata map[string]string) {
	for _, key := range sortedKeys(metadata) {
		if strings.HasPrefix(strings.ToLower(key), resources.LabelPrefix) {
			r.add(at.key(key), "the prefix %s is kept for omni-kubespan itself; use another", resources.LabelPrefix)
		}
	}
}
