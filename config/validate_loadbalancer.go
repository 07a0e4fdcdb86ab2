// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"net/netip"
	"slices"

	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// checkLoadBalancer refuses what the pool's load balancer cannot serve.
func (r *report) checkLoadBalancer(at field, pool Pool) {
	shared := pool.Share == resources.SharePool || pool.Share == resources.ShareMachineSet

	if shared && pool.TrafficPolicy == resources.TrafficPolicyLocal {
		r.add(at.key("trafficPolicy"), "Local cannot go with %s: %s, since machines on one address run on different nodes; use Cluster, or share: none",
			at.key("share"), pool.Share)
	}

	preset, known := loadbalancer.Lookup(pool.LoadBalancer)
	if !known {
		r.add(at.key("loadBalancer"), "unknown load balancer %s (leave this out for one that has no preset); %s",
			quote(pool.LoadBalancer), suggest(pool.LoadBalancer, loadbalancer.Names()))
	}

	if !known || r.isUnreadable(at.key("loadBalancer")) {
		return
	}

	if pool.usesDHCP() {
		r.checkDHCP(at, pool)
	} else if r.checkCanAsk(at.key("address"), pool.Address, at, preset) {
		r.checkSharing(at, pool, preset)
	}

	r.checkShareKey(at, pool, preset)
	r.checkPresetLimits(at, pool, preset)
}

func (r *report) checkDHCP(at field, pool Pool) {
	if pool.Share == resources.SharePool || pool.Share == resources.ShareMachineSet {
		r.add(at.key("share"), "%s asks for DHCP, which leases each Service an address of its own; use none", at.key("address"))
	}

	if slices.Contains(pool.IPFamilies, resources.IPv6) {
		r.add(at.key("ipFamilies"), "%s asks for DHCP, which leases only an IPv4 address; remove IPv6", at.key("address"))
	}
}

func (r *report) checkPresetLimits(at field, pool Pool, preset loadbalancer.Preset) {
	switch {
	case pool.Class == "":
	case preset.Classless:
		r.add(at.key("class"), "%s is %s, which ignores a Service that has a class; remove it", at.key("loadBalancer"), preset.Name)
	case pool.Class == preset.UnsharedClass && pool.Share != resources.ShareNone:
		r.add(at.key("class"), "with %s several nodes would answer for a shared address; set %s to none, or use another class", pool.Class, at.key("share"))
	}

	if pool.AllocateNodePorts != nil && !*pool.AllocateNodePorts {
		if preset.LocalNeedsNodePort && pool.TrafficPolicy == resources.TrafficPolicyLocal {
			r.add(at.key("allocateNodePorts"), "%s sends traffic to the node port when %s is Local; remove this", preset.Name, at.key("trafficPolicy"))
		}

		if targetsOf(pool) == loadbalancer.TargetsNodePorts {
			r.add(at.key("allocateNodePorts"), "AWS sends traffic to the node port unless %s is ip; remove this, or set that annotation", targetTypeField(at))
		}
	}

	if preset.BindsHostPorts && pool.Ports.Contains(resources.KubeSpanPort) {
		r.add(at.key("ports"), "%s takes these ports on the nodes, whose own WireGuard may use %d; choose a range without it", preset.Name, resources.KubeSpanPort)
	}

	for _, key := range sortedKeys(pool.Annotations) {
		switch {
		case preset.HasDHCP && key == preset.ListAnnotation && pool.Annotations[key] == netip.IPv4Unspecified().String():
			r.add(at.key("annotations").key(key), "collides with what is set for %s; remove it, and ask for DHCP with `address: 0.0.0.0`", at.key("loadBalancer"))
		case preset.Reserves(key):
			r.add(at.key("annotations").key(key), "collides with what is set for %s; remove it, and use address, share and shareKey", at.key("loadBalancer"))
		}
	}
}

// checkCanAsk reports whether the load balancer of the pool at poolAt can be asked for the addresses.
func (r *report) checkCanAsk(at field, addresses []netip.Addr, poolAt field, preset loadbalancer.Preset) bool {
	switch limit := preset.MaxAddresses(); {
	case limit == 0 && len(addresses) > 0:
		r.add(at, "%s is %s, which cannot be asked for an address: %s", poolAt.key("loadBalancer"), preset.Name, preset.WithoutAddress)
	case limit == 1 && len(addresses) > 1:
		r.add(at, "is sent as spec.loadBalancerIP, which holds one address; keep one, or set %s to a preset that takes two", poolAt.key("loadBalancer"))
	default:
		return true
	}

	return false
}

func (r *report) checkSharing(at field, pool Pool, preset loadbalancer.Preset) {
	share, address, name := at.key("share"), at.key("address"), at.key("loadBalancer")
	hasAddress := len(pool.Address) > 0

	if pool.Share == resources.ShareNone {
		switch {
		case !hasAddress || preset.Name == "" || pool.Ports.Len() <= 1:
		case preset.Sharing == loadbalancer.SharingNever:
			r.add(address, "can serve one machine only, as %s is %s, which shares no address; remove it, or make %s a single port", name, preset.Name, at.key("ports"))
		default:
			r.add(address, "would go to one machine only, though %s has room for %d; set %s to pool", at.key("ports"), pool.Ports.Len(), share)
		}

		return
	}

	switch perSet := pool.Share == resources.ShareMachineSet; {
	case !perSet && pool.Share != resources.SharePool:
	case preset.Sharing == loadbalancer.SharingNever:
		r.add(share, "%s is %s, which shares no address between Services; use none", name, preset.Name)
	case perSet && hasAddress:
		r.add(share, "machineSet gives each set an address of its own, but %s names one for all; remove the address, or use pool", address)
	case perSet && preset.Sharing == loadbalancer.SharingAlways:
		r.add(share, "%s is %s, which puts all Services on the nodes' addresses; leave this out", name, preset.Name)
	case hasAddress || preset.Sharing != loadbalancer.SharingByAddress:
	case preset.Name == "":
		r.add(share, "each load balancer shares in its own way; set %s, or use pool and set %s", name, address)
	default:
		r.add(share, "%s is %s, which shares only an address that is asked for; use pool, and set %s", name, preset.Name, address)
	}
}

func sharesByKey(pool Pool) bool {
	preset, _ := loadbalancer.Lookup(pool.LoadBalancer)

	return preset.SharingAnnotation != ""
}

func targetsOf(pool Pool) loadbalancer.Targets {
	preset, known := loadbalancer.Lookup(pool.LoadBalancer)
	if !known || pool.Type != resources.PoolLoadBalancer {
		return loadbalancer.TargetsUnknown
	}

	return preset.Targets(pool.Class, pool.Annotations)
}

func targetTypeField(poolAt field) field {
	return poolAt.key("annotations").key(loadbalancer.TargetTypeAnnotation)
}
