// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
)

const (
	// Kubernetes picks from the first 16 only when the others are taken, so the east pool can have those.
	nodePortRange = "30000-30031"

	// Each pool has one machine set.
	poolShared   = "shared"   // LoadBalancer, at a declared address
	poolPicked   = "picked"   // LoadBalancer, at addresses that the load balancer picks and moves
	poolRanged   = "ranged"   // NodePort, from a range
	poolAnyPort  = "anyport"  // NodePort, where Kubernetes picks
	poolStatic   = "static"   // Static
	poolExternal = "external" // External

	// The old cluster knows only the legacy form. Users' patches change that of the new one.
	clusterOld, oldTalos = "old", "1.12.4"
	clusterNew, newTalos = "new", "1.13.3"

	rangedAddress = "203.0.113.30"

	// machinesPerSet is more than a pool has ports.
	machinesPerSet = 4
)

var (
	pools      = []string{poolShared, poolPicked, poolRanged, poolAnyPort, poolStatic, poolExternal}
	firstPorts = map[string]uint16{poolShared: 52000, poolPicked: 52010, poolRanged: 30016, poolStatic: 52020}

	// The sets of the other pools are in no cluster, and have both versions of Talos.
	clusterOf = map[string]string{poolPicked: clusterOld, poolRanged: clusterOld, poolShared: clusterNew, poolExternal: clusterNew, setMovers: clusterNew}
	talosOf   = map[string]string{clusterOld: oldTalos, clusterNew: newTalos}

	// controlPlanes are the pools whose sets have an API server endpoint.
	controlPlanes = []string{poolShared, poolPicked}

	// clusterIPs lie outside a guest's subnets, so that machines may hide their own addresses.
	clusterIPs = netip.MustParsePrefix("172.30.0.0/26")
	// risingAddresses are those of newAddress.
	risingAddresses = netip.MustParsePrefix("198.18.0.0/16")
)

// settings are the parts of the config file that get edited.
type settings struct {
	layout

	// sharedAddress is frozen for a machine's life, and staticAddress is live.
	sharedAddress string
	staticAddress string
	sourceRange   string
	// unselected is a set that has lost its rule.
	unselected string
	// endpoints holds for the life of a machine that does not follow its rule.
	endpoints string
	poolSize  uint16
	mtu       int
}

func randomSettings(rng *rand.Rand) settings {
	return settings{
		sharedAddress: pick(rng, "203.0.113.10", "203.0.113.11"),
		staticAddress: pick(rng, "203.0.113.40", "203.0.113.41"),
		sourceRange:   pick(rng, "192.0.2.0/24", "192.0.2.0/25"),
		unselected:    pick(rng, slices.Concat(pools, make([]string, len(pools)))...),
		endpoints:     pick(rng, "", "", "endpoints: stable", "endpoints: all"),
		poolSize:      pick[uint16](rng, 2, 3, 3),
		mtu:           pick(rng, 1320, 1370),
	}
}

// ports returns nil for a pool whose ports somebody else picks.
func (s settings) ports(pool string) (ports []uint16) {
	if first, ok := firstPorts[pool]; ok {
		for i := range s.poolSize {
			ports = append(ports, first+i)
		}
	}

	return ports
}

func (s settings) String() string {
	span := func(pool string) string { return fmt.Sprintf("%d-%d", firstPorts[pool], firstPorts[pool]+s.poolSize-1) }

	var text strings.Builder

	// No machine here joins a cluster, and the labels must not come to say so in the middle of a check for quiet.
	fmt.Fprintf(&text, `
kubespan: {mtu: %d, peerInterval: 1h, %s}
pools:
  shared: {ports: %s, loadBalancer: metallb, address: %s, share: pool, sourceRanges: [%s], allocateNodePorts: false}
  picked: {ports: %s, allocateNodePorts: false}
  ranged: {type: NodePort, ports: %s, advertise: [%s]}
  anyport: {type: NodePort}
  static: {type: Static, ports: %s, advertise: [%s]}
  external: {type: External}
`, s.mtu, s.endpoints, span(poolShared), s.sharedAddress, s.sourceRange, span(poolPicked), span(poolRanged), rangedAddress, span(poolStatic), s.staticAddress)

	text.WriteString(s.poolsText() + "expose:\n" + s.rulesText())

	for _, pool := range pools {
		switch {
		case pool == s.unselected:
		case slices.Contains(controlPlanes, pool):
			// No pods run here, so there is no backend to probe.
			fmt.Fprintf(&text, "  - {machineSet: %s, pool: %s, apiServer: {pool: picked, sourceRanges: [%s]}}\n", setOf(pool), pool, s.sourceRange)
		default:
			fmt.Fprintf(&text, "  - {machineSet: %s, pool: %s}\n", setOf(pool), pool)
		}
	}

	return text.String()
}

func setOf(pool string) string {
	if slices.Contains(controlPlanes, pool) {
		return omni.ControlPlanesResourceID(pool)
	}

	return pool
}

// poolOf reads the pool from the ID of a machine or a set. For a roaming set it is the name of that.
func poolOf(id string) string {
	pool, _, _ := strings.Cut(id, "-")

	return pool
}

func pick[T any](rng *rand.Rand, choices ...T) T {
	return choices[rng.IntN(len(choices))]
}
