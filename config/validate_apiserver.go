// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func (r *report) checkAPIServer(c Config, i int) {
	rule, at := c.Expose[i], ruleField(i).key("apiServer")
	server := rule.APIServer
	pool, poolAt := c.Pools[server.Pool], poolField(server.Pool)

	if len(server.SourceRanges) == 0 {
		r.add(at.key("sourceRanges"), "is missing; list the networks that may reach the Kubernetes API, or 0.0.0.0/0 to open it to everybody")
	}

	r.checkSourceRanges(at.key("sourceRanges"), server.SourceRanges)
	r.checkAdvertise(at.key("advertise"), server.Advertise)
	r.checkAddresses(at.key("address"), server.Address, poolAt.key("ipFamilies"), pool.IPFamilies)

	if len(server.Advertise) == 0 {
		r.checkInRanges(at.key("address"), server.Address, poolAt, pool)
	}

	if server.Pool != rule.Pool {
		r.checkPoolName(c, at.key("pool"), server.Pool)
	}

	if _, known := poolFields[pool.Type]; known && pool.Type != resources.PoolLoadBalancer {
		r.add(at.key("pool"), "must be a LoadBalancer pool, but %s is %s; name one here", poolAt.key("type"), pool.Type)
	} else if preset, ok := loadbalancer.Lookup(pool.LoadBalancer); ok && known {
		r.checkCanAsk(at.key("address"), server.Address, poolAt, preset)

		if preset.BindsHostPorts {
			r.checkHostPort(c, i, preset)
		}
	}

	if targetsOf(pool) == loadbalancer.TargetsPods {
		r.add(at.key("pool"), "%s has ip targets, with which AWS sends traffic only to endpoints that name a pod, and this Service's name none; "+
			"name a pool here whose annotation %s is instance", poolAt, loadbalancer.TargetTypeAnnotation)
	}

	if len(server.Address) > 0 {
		r.checkOwnAddress(c, i)
	}
}

const kubeletPort = 10250

// checkHostPort makes sure that a rule's API server Service has its port to itself, where the load balancer takes it on the nodes.
func (r *report) checkHostPort(c Config, i int, preset loadbalancer.Preset) {
	const takes = "%s is %s, which takes the port %d on the nodes"

	rule, at := c.Expose[i], ruleField(i).key("apiServer").key("port")
	server := rule.APIServer
	presetAt := poolField(server.Pool).key("loadBalancer")
	nodes := c.Pools[server.Pool].Labels[preset.NodePoolLabel]

	// A pool of nodes may have none of the host's API servers.
	if server.Port == kubeletPort || (server.Port == resources.APIServerPort && nodes == "") {
		r.add(at, takes+" away from the host cluster's own API server or kubelet; set this to a free port, such as 16443", presetAt, preset.Name, server.Port)

		return
	}

	if !isLiteral(rule.MachineSet) {
		r.add(at, takes+" for one set only, but %s is a glob; give each set a rule and a port of its own",
			presetAt, preset.Name, server.Port, ruleField(i).key("machineSet"))
	}

	for j, earlier := range c.Expose[:i] {
		if earlier.APIServer == nil || earlier.APIServer.Port != server.Port || c.Pools[earlier.APIServer.Pool].LoadBalancer != preset.Name {
			continue
		}

		if others := c.Pools[earlier.APIServer.Pool].Labels[preset.NodePoolLabel]; nodes == others || nodes == "" || others == "" {
			r.add(at, takes+", and %s has it already; give each set a port of its own", presetAt, preset.Name, server.Port, ruleField(j).key("apiServer"))

			return
		}
	}
}

// checkOwnAddress makes sure that no other Service of ours asks for the address of a rule's API server Service.
func (r *report) checkOwnAddress(c Config, i int) {
	rule, at := c.Expose[i], ruleField(i).key("apiServer").key("address")

	if !isLiteral(rule.MachineSet) {
		r.add(at, "serves one set, but %s is a glob; name the set, or remove the address", ruleField(i).key("machineSet"))
	}

	for _, name := range sortedKeys(c.Pools) {
		if address, common := commonAddress(rule.APIServer.Address, c.Pools[name].Address); common {
			r.add(at, "%s is also in %s; give the API servers an address of their own", address, poolField(name).key("address"))
		}
	}

	for j, earlier := range c.Expose[:i] {
		if earlier.APIServer == nil {
			continue
		}

		if address, common := commonAddress(rule.APIServer.Address, earlier.APIServer.Address); common {
			r.add(at, "%s is also in %s; give each set an address of its own", address, ruleField(j).key("apiServer").key("address"))

			return
		}
	}
}
