// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"path"
	"strings"
	"unicode"

	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const maxGlobLength = 253

func ruleField(i int) field {
	return field("expose").index(i)
}

func (r *report) checkRules(c Config) {
	for i, rule := range c.Expose {
		at := ruleField(i)

		if rule.Machine == "" && r.checkGlob(at.key("machineSet"), rule.MachineSet) {
			r.checkReachable(c, i)
		}

		needsPool := rule.Pool != "" || rule.Machine == "" && !rule.Denies()

		if needsPool && r.checkPoolName(c, at.key("pool"), rule.Pool) && !rule.Ports.IsZero() {
			r.checkPortsInPool(at.key("ports"), rule.Ports, poolField(rule.Pool), c.Pools[rule.Pool])
		}

		if !rule.Ports.IsZero() {
			r.checkReservation(c, i)
		}

		if rule.APIServer != nil {
			r.checkAPIServer(c, i)
		}
	}
}

func (r *report) checkGlob(at field, glob string) bool {
	isStray := func(c rune) bool {
		return unicode.IsSpace(c) || !unicode.IsPrint(c) || unicode.Is(unicode.Quotation_Mark, c) || strings.ContainsRune(",{}|", c)
	}

	switch _, err := path.Match(glob, ""); {
	case glob == "":
		r.add(at, `is missing; name a machine set, or give a glob such as "*-control-planes"`)
	case len(glob) > maxGlobLength:
		r.add(at, "is longer than the limit of %d bytes; shorten it", maxGlobLength)
	case strings.ContainsFunc(glob, isStray):
		r.add(at, "%s has a space, quotation mark, comma, brace or bar, and so matches no set; give one name or glob in each rule", quote(glob))
	case err != nil:
		r.add(at, "%s is no valid glob; use * for any text, ? for one character and [a-c] for one of several", quote(glob))
	default:
		return true
	}

	return false
}

// checkReachable refuses a rule that asks for something of its own, but can never be the first to match.
// One that asks for nothing is harmless, and is what --expose adds.
func (r *report) checkReachable(c Config, i int) {
	rule := c.Expose[i]
	implied, _ := c.PoolName("")

	for j, earlier := range c.Expose[:i] {
		if len(earlier.MachineSet) > maxGlobLength {
			continue
		}

		shadows := earlier.MachineSet == "*" || earlier.MachineSet == rule.MachineSet || rule.isLiteral() && earlier.Matches(rule.MachineSet)
		if !shadows {
			continue
		}

		if !rule.Ports.IsZero() || rule.APIServer != nil || rule.Pool != earlier.Pool && rule.Pool != implied {
			r.add(ruleField(i), "never applies, since %s matches %s first; move it above that rule, or merge them", ruleField(j), quote(rule.MachineSet))
		}

		return
	}
}

func (r *report) checkPoolName(c Config, at field, name string) bool {
	_, exists := c.PoolName(name)

	switch {
	case r.isUnreadable("pools") || r.isUnreadable(at):
		return false
	case exists, r.isFull():
	case name == "":
		r.add(at, "is needed, as there are several pools and none is called %s; name one (for --expose, write a rule instead)", DefaultPool)
	default:
		r.add(at, "there is no pool %s; %s", quote(name), suggest(name, sortedKeys(c.Pools)))
	}

	return exists
}

func (r *report) checkPortsInPool(at field, ports PortRange, poolAt field, pool Pool) {
	switch {
	case pool.Type == resources.PoolExternal:
		r.add(at, "cannot be reserved, since %s is External and others choose the ports; remove it", poolAt.key("type"))
	case pool.Ports.IsZero() && pool.Type == resources.PoolNodePort:
		r.add(at, "cannot be reserved while Kubernetes picks the ports; set %s to a range that includes them", poolAt.key("ports"))
	case !pool.Ports.IsZero() && !pool.Ports.Covers(ports):
		r.add(at, "%s is not within %s of %s; choose ports in that range, or widen it", ports, pool.Ports, poolAt.key("ports"))
	}
}

func (r *report) checkReservation(c Config, i int) {
	rule, at := c.Expose[i], ruleField(i).key("ports")

	if err := rule.Ports.check(); err != nil {
		r.add(at, "%v", err)
	}

	if !rule.isLiteral() {
		r.add(at, "are reserved for one set, but %s is a glob; name the set, or remove the ports", ruleField(i).key("machineSet"))
	}

	for j, earlier := range c.Expose[:i] {
		if rule.Ports.Overlaps(earlier.Ports) && (rule.Machine == "") == (earlier.Machine == "") {
			r.add(at, "%s overlaps %s of %s; give each set its own ports", rule.Ports, earlier.Ports, ruleField(j).key("ports"))

			return
		}
	}
}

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

	if !rule.isLiteral() {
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

	if !rule.isLiteral() {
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
