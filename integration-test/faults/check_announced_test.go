// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"net/netip"
	"slices"
	"time"

	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// This file holds invariant 9: withdraw nothing from a live machine.

const (
	// keptRetired is how many retired endpoints, or names of a certificate, a machine keeps for good.
	keptRetired = 4
	// maxRetired is how many it keeps while it waits for its turn.
	maxRetired = 24
	// firstConfigTime is how long after a machine has joined a patch counts as part of its first config.
	firstConfigTime = 15 * time.Second
)

func isClusterEndpoint(endpoint netip.AddrPort) bool {
	return clusterIPs.Contains(endpoint.Addr())
}

// checkWithdrawals lets an endpoint go only if it may have led to another machine, or as the oldest of too many in the machine's turn.
func (c *checker) checkWithdrawals(id string, m *machine, announced []netip.AddrPort) {
	for _, endpoint := range step.Without(m.announced, announced) {
		since := m.claimed[endpoint.Port()]
		if isClusterEndpoint(endpoint) {
			since = m.joined
		}

		if c.ledElsewhere(id, endpoint, since) {
			continue
		}

		cause := "without cause"

		switch {
		case !isOldestOfMany(id, endpoint, announced):
		case len(announced) >= maxRetired:
			continue
		case c.mayHaveTurn(id):
			m.hadTurn = true

			continue
		default:
			cause = "in the same hour as another machine of its set"
		}

		c.suspect(func() bool { return c.ledElsewhere(id, endpoint, since) }, "%s lost its endpoint %s: %s, of %v", id, cause, endpoint, m.announced)
	}
}

// isOldestOfMany can tell the age only of the rising addresses, and only where a machine has one at a time.
func isOldestOfMany(id string, withdrawn netip.AddrPort, left []netip.AddrPort) bool {
	return len(left) > keptRetired && !slices.ContainsFunc(left, func(endpoint netip.AddrPort) bool {
		return poolOf(id) == poolPicked && risingAddresses.Contains(withdrawn.Addr()) && risingAddresses.Contains(endpoint.Addr()) && endpoint.Addr().Less(withdrawn.Addr())
	})
}

// mayHaveTurn takes a round for less than an hour. Each of two active instances can give a turn before it sees the other's.
func (c *checker) mayHaveTurn(id string) bool {
	turns := 0

	for otherID, other := range c.machines {
		if otherID != id && poolOf(otherID) == poolOf(id) && other.live && other.hadTurn {
			turns++
		}
	}

	return turns < len(c.started)
}

// checkHiding requires that a machine goes on hiding its own addresses, or announcing them. One that has stopped never hides them again.
// Only a move to the config's kubespan.endpoints changes that, or its undoing.
func (c *checker) checkHiding(id string, m *machine, patch talosPatch) {
	// Only a patch that has a form can hide them. A machine goes without one until it is known, and while a user changes its cluster's.
	firstForm := m.patch.form == "" && time.Since(m.joined) < firstConfigTime+lateness
	betweenForms := patch.form == "" && c.usersForms[clusterOf[poolOf(id)]]
	// Its neighbors may have no other way to it once its cluster IP has gone to another Service.
	noPath := !slices.ContainsFunc(patch.endpoints, isClusterEndpoint) || slices.ContainsFunc(step.Without(m.endpoints, patch.endpoints), isClusterEndpoint)

	asked := func(mode resources.EndpointsMode) bool {
		return c.follows(id) && c.anyConfig(func(s *settings) bool { return s.endpoints == "endpoints: "+string(mode) })
	}

	switch began, stopped := patch.hides && !m.patch.hides, !patch.hides && m.patch.hides; {
	case began && firstForm && !m.stoppedHiding:
	case began && asked(resources.EndpointsStable):
		m.hidInMove = true

		c.leaves(id, "it began to hide its own addresses", false)
	case began:
		c.violateLocked("%s began to hide the addresses that it had announced", id)
	// A machine's new pool may leave its neighbors no way to it but its own addresses.
	case !stopped || betweenForms || noPath || (c.isLeaving(id) && !m.place.hasService()):
	case asked(resources.EndpointsAll) || m.hidInMove:
		c.leaves(id, "it stopped hiding its own addresses", false)
	default:
		c.violateLocked("%s stopped hiding its own addresses", id)
	}

	m.stoppedHiding = m.stoppedHiding || (!patch.hides && m.patch.hides)
}

// checkOrder requires that a new outside endpoint comes before the cluster's, and that nothing is written for the order alone.
func (c *checker) checkOrder(id string, m *machine, patch talosPatch) {
	// A release that is cut short brings back as retired what it had taken out.
	added := step.Without(patch.endpoints, slices.Concat(m.endpoints, m.released))

	switch {
	case slices.ContainsFunc(added, func(endpoint netip.AddrPort) bool { return !isClusterEndpoint(endpoint) }) && isClusterEndpoint(patch.endpoints[0]):
		c.violateLocked("%s announces its cluster IP before its outside endpoint: %v", id, patch.endpoints)
	case len(m.endpoints) > 0 && isReordered(m.patch.text, patch.text):
		c.violateLocked("the patch of %s was written for its order alone: %v", id, patch.endpoints)
	}
}

func (c *checker) announces(id string, address netip.Addr) bool {
	c.mu.Lock()
	defer c.mu.Unlock()

	return slices.ContainsFunc(c.machine(id).announced, func(endpoint netip.AddrPort) bool { return endpoint.Addr() == address })
}
