// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// This file has the part of the config whose edits would move running machines.

const (
	// These sets roam: they have no pool of their own, and the storm edits their rules and their pools.
	setMovers  = "movers"  // always follows its rule
	setRovers  = "rovers"  // mostly does, also to the pools whose ports somebody else picks
	setStayers = "stayers" // never does

	roamersPerSet = 3

	poolEast = "east"
	poolWest = "west"

	pause = 300 * time.Millisecond
)

var (
	roaming = []string{setMovers, setRovers, setStayers}
	allSets = slices.Concat(pools, roaming)
)

func roams(id string) bool {
	return slices.Contains(roaming, poolOf(id))
}

// mayFollow reports whether any config can move the machine.
func mayFollow(id string) bool {
	return roams(id) && poolOf(id) != setStayers
}

// layout is the rules of the roaming sets, and their pools. It is a value, so that an earlier one can be put back.
type layout struct {
	east, west              poolLayout
	movers, rovers, stayers rule
	// own is the rule of the machine named.
	own   rule
	named string
}

type poolLayout struct {
	kind resources.PoolType
	// address is empty where the load balancer picks it.
	address string
	ports   config.PortRange
}

type rule struct {
	pool           string
	port           uint16
	denies, follow bool
}

func firstLayout() layout {
	return layout{
		east:    poolLayout{resources.PoolLoadBalancer, "203.0.113.50", window(30000)},
		west:    poolLayout{resources.PoolLoadBalancer, "", window(52100)},
		movers:  rule{pool: poolEast, follow: true},
		rovers:  rule{pool: poolWest, follow: true},
		stayers: rule{pool: poolEast},
	}
}

// window has a port for each roaming machine, and one to spare. Retired endpoints can fill it.
func window(first uint16) config.PortRange {
	return config.PortRange{First: first, Last: first + 9}
}

func (l *layout) pool(name string) *poolLayout {
	return map[string]*poolLayout{
		poolEast: &l.east, poolWest: &l.west, poolAnyPort: {kind: resources.PoolNodePort}, poolExternal: {kind: resources.PoolExternal},
	}[name]
}

func (l *layout) ruleOfSet(set string) *rule {
	return map[string]*rule{setMovers: &l.movers, setRovers: &l.rovers, setStayers: &l.stayers}[set]
}

func (l *layout) ruleOf(id string) rule {
	r := *l.ruleOfSet(poolOf(id))
	if id == l.named {
		r.pool, r.port, r.denies = l.own.pool, l.own.port, l.own.denies
	}

	return r
}

// allows reports whether a machine whose rule gives it a pool may have the port.
func (l *layout) allows(id string, port uint16) bool {
	r := l.ruleOf(id)
	if l.pool(r.pool) == nil { // a machine's own denial names none
		return false
	}

	switch ports := l.pool(r.pool).ports; {
	case r.port != 0:
		return port == r.port
	case port == l.own.port:
		return false
	default:
		return ports.IsZero() || ports.Contains(port)
	}
}

// editPool changes one or more of a pool's type, address and ports. Only the east has ports that can be node ports.
func (l *layout) editPool(rng *rand.Rand, name string) {
	pool := l.pool(name)
	addresses, firsts := []string{"203.0.113.60", "203.0.113.61"}, []uint16{52100, 52106}
	kinds := []resources.PoolType{resources.PoolLoadBalancer, resources.PoolLoadBalancer, resources.PoolStatic}

	if name == poolEast {
		addresses, firsts, kinds = []string{"203.0.113.50", "203.0.113.51"}, []uint16{30000, 30006}, append(kinds, resources.PoolNodePort, resources.PoolNodePort)
	}

	for before := *pool; *pool == before; {
		pool.kind, pool.ports = pick(rng, kinds...), pick(rng, pool.ports, window(pick(rng, firsts...)))

		switch pool.address = pick(rng, addresses...); pool.kind {
		case resources.PoolLoadBalancer:
			pool.address = pick(rng, pool.address, pool.address, "")
		case resources.PoolNodePort:
			pool.address = ""
		default:
		}
	}

	if l.own.pool == name && !pool.ports.Contains(l.own.port) {
		l.own.port = 0
	}
}

func (l *layout) poolsText() string {
	var text strings.Builder

	for _, name := range []string{poolEast, poolWest} {
		pool := l.pool(name)
		fmt.Fprintf(&text, "  %s: {type: %s, ports: %s", name, pool.kind, pool.ports)

		switch {
		case pool.kind == resources.PoolNodePort:
			fmt.Fprintf(&text, ", advertise: [%s]}\n", rangedAddress)
		case pool.kind == resources.PoolStatic:
			fmt.Fprintf(&text, ", address: %s}\n", pool.address)
		case pool.address == "":
			fmt.Fprint(&text, ", allocateNodePorts: false}\n")
		default:
			fmt.Fprintf(&text, ", loadBalancer: metallb, address: %s, share: pool, allocateNodePorts: false}\n", pool.address)
		}
	}

	return text.String()
}

func (l *layout) rulesText() string {
	var text strings.Builder

	if l.named != "" {
		fmt.Fprintf(&text, "  - {machine: %s, %s}\n", l.named, l.own.text())
	}

	for _, set := range roaming {
		fmt.Fprintf(&text, "  - {machineSet: %s, %s}\n", set, l.ruleOfSet(set).text())
	}

	return text.String()
}

func (r rule) text() string {
	text := "pool: " + r.pool

	switch {
	case r.denies:
		text = "expose: false"
	case r.port != 0:
		text += fmt.Sprintf(", ports: %d", r.port)
	}

	if r.follow {
		text += fmt.Sprintf(", running: follow, pause: %s", pause)
	}

	return text
}
