// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// subject is a live machine that is selected, or that keeps an endpoint from when it was.
type subject struct {
	*snapshot.Machine

	facts     allocator.Machine
	selection allocator.Selection
	// claim is the one that it has, else the one that it would get. Its pool is empty if there is a problem.
	claim   allocator.Claim
	problem resources.Condition
}

// subjects decides as the controller does. It returns false, and says so under the name, if an earlier check has taken the ground away.
func (c *checker) subjects(name string) ([]subject, bool) {
	if c.inventory == nil || c.opts.Config.Err != nil {
		c.report(skipped, name, "it needs Omni and the config")

		return nil, false
	}

	var (
		all []subject
		cfg = c.opts.Config.Value
	)

	for _, machine := range c.inventory.Machines() {
		if !machine.Live() {
			continue
		}

		s := subject{Machine: machine, facts: allocator.MachineOf(machine.Request, machine.Status)}
		s.selection = allocator.Select(cfg, s.facts)

		switch held, ok := machine.Claim(); {
		case ok:
			s.claim, _ = allocator.Refresh(cfg, held, s.facts, s.selection, machine.Exposure)
		case !s.selection.Selected:
			continue
		case !s.selection.OK():
			s.problem = s.selection.Problem
		default:
			var err error

			if s.claim, err = allocator.NewClaim(cfg, s.selection.Pool, s.facts); err != nil {
				s.claim, s.problem = allocator.Claim{}, resources.ReasonInvalidBackend.Because("%v", err)
			}
		}

		all = append(all, s)
	}

	return all, true
}

func (c *checker) checkMachines(context.Context) {
	const name = "machines"

	subjects, ok := c.subjects(name)
	if !ok {
		return
	}

	live := slices.DeleteFunc(c.inventory.Machines(), func(machine *snapshot.Machine) bool { return !machine.Live() })
	troubled := slices.DeleteFunc(slices.Clone(subjects), func(s subject) bool { return s.problem.Reason == "" })

	for _, s := range troubled {
		c.reportCondition(failed, name, s.ID, s.problem)
	}

	switch {
	case len(troubled) > 0:
	case len(live) > 0 && len(subjects) == 0:
		c.report(warned, name, "none of the provider's %s is selected. Compare the rules with a machine set's name, such as %s.",
			count(len(live), "machine"), live[0].MachineSet())
	default:
		c.report(passed, name, "%d of the provider's %s selected", len(subjects), count(len(live), "machine"))
	}
}

// ledger plays the allocation through for the machines that have no port yet.
type ledger struct {
	taken        map[uint16]bool
	reservations allocator.Reservations
}

func (c *checker) newLedger(subjects []subject) ledger {
	l := ledger{taken: map[uint16]bool{}, reservations: allocator.Reservations{Rules: c.opts.Config.Value.Expose}}

	// Also those of machines that are gone, and of orphans: they are not free until they are released.
	for _, machine := range c.inventory.Machines() {
		if claim, ok := machine.Claim(); ok {
			l.taken[claim.Port] = true
		}

		for _, claim := range machine.Claims {
			l.taken[claim.TypedSpec().Port] = true
		}
	}

	for _, s := range subjects {
		reservation := allocator.Reservation{MachineSet: s.facts.MachineSet, Ports: s.selection.Reserved}

		if s.selection.OK() && !reservation.Ports.IsZero() && !slices.Contains(l.reservations.Requested, reservation) {
			l.reservations.Requested = append(l.reservations.Requested, reservation)
		}
	}

	return l
}

func (c *checker) checkPools(context.Context) {
	const name = "pools"

	subjects, ok := c.subjects(name)
	if !ok {
		return
	}

	cfg, l := c.opts.Config.Value, c.newLedger(subjects)
	choose := func(s subject) (uint16, bool) {
		return allocator.ChoosePort(allocator.Candidates(cfg, s.selection), s.facts.MachineSet, l.reservations, func(port uint16) bool { return l.taken[port] })
	}

	sets, waiting := map[string]subject{}, map[string]int{}

	for _, s := range subjects {
		if !s.selection.OK() || s.problem.Reason != "" || allocator.Candidates(cfg, s.selection).IsZero() {
			continue
		}

		sets[s.facts.MachineSet] = s

		if s.claim.Port != 0 || s.claim.Frozen.Type == resources.PoolExternal {
			continue
		}

		if port, found := choose(s); found {
			l.taken[port] = true
		} else {
			waiting[s.facts.MachineSet]++
		}
	}

	troubled := map[string]bool{}

	for _, set := range slices.Sorted(maps.Keys(sets)) {
		s := sets[set]
		if _, room := choose(s); room {
			continue
		}

		full := allocator.PoolFull(cfg, s.selection, s.facts.MachineSet)
		troubled[s.selection.Pool] = true

		if waiting[set] > 0 {
			c.reportCondition(failed, name, set+" has no port for "+count(waiting[set], "machine"), full)
		} else {
			c.report(warned, name, "%s has no room for a replacement machine: %s. Widen `ports`.", set, full.Message)
		}
	}

	for _, pool := range slices.Sorted(maps.Keys(cfg.Pools)) {
		if !troubled[pool] {
			c.reportCapacity(name, pool, l)
		}
	}
}

func (c *checker) reportCapacity(name, poolName string, l ledger) {
	pool := c.opts.Config.Value.Pools[poolName]
	if pool.Ports.IsZero() {
		picker := map[resources.PoolType]string{resources.PoolNodePort: "Kubernetes"}[pool.Type]

		c.report(passed, name, "%s: %s picks the ports", poolName, cmp.Or(picker, "whoever creates the Services"))

		return
	}

	free := pool.Ports.Len()

	for port := range l.taken {
		if pool.Ports.Contains(port) {
			free--
		}
	}

	if free == 0 {
		c.report(warned, name, "%s: all of the ports %s are taken. Widen `ports`.", poolName, pool.Ports)
	} else {
		c.report(passed, name, "%s: %d of the ports %s are free once every selected machine has one", poolName, free, pool.Ports)
	}
}
