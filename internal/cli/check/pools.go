// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"cmp"
	"maps"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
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
func (c *checker) subjects(name string, taken *snapshot.Snapshot) ([]subject, bool) {
	if taken == nil || c.opts.Config.Err != nil {
		c.report(skipped, name, "it needs Omni and the config")

		return nil, false
	}

	var (
		all []subject
		cfg = c.opts.Config.Value
	)

	for _, machine := range taken.Machines() {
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

func (c *checker) checkMachines(taken *snapshot.Snapshot) {
	const name = "machines"

	subjects, ok := c.subjects(name, taken)
	if !ok {
		return
	}

	live := slices.DeleteFunc(taken.Machines(), func(machine *snapshot.Machine) bool { return !machine.Live() })
	troubled := slices.DeleteFunc(slices.Clone(subjects), func(s subject) bool { return s.problem.Reason == "" })

	for _, s := range troubled {
		c.reportCondition(failed, name, s.ID, s.problem)
	}

	cfg := c.opts.Config.Value

	for _, rule := range cfg.Expose {
		isNamed := func(m *snapshot.Machine) bool { return rule.Names(allocator.MachineOf(m.Request, m.Status).Machine) }

		if rule.Machine != "" && !slices.ContainsFunc(live, isNamed) {
			c.report(warned, name, "the rule for the machine %q matches none. Give a request's ID or a UUID from `omni-kubespan status`, "+
				"or remove the rule: a machine's replacement has another. %s", rule.Machine, onlyProvided)
		}
	}

	isDenied := func(m *snapshot.Machine) bool {
		return allocator.Select(cfg, allocator.MachineOf(m.Request, m.Status)).Denied
	}
	undenied := slices.DeleteFunc(slices.Clone(live), isDenied)

	switch {
	case len(troubled) > 0:
	case len(undenied) > 0 && len(subjects) == 0:
		c.report(warned, name, "none of the provider's %s is selected. Compare the rules with a machine set's name, such as %s.",
			count(len(live), "machine"), undenied[0].MachineSet())
	default:
		c.report(passed, name, "%d of the provider's %s selected", len(subjects), count(len(live), "machine"))
	}
}

func newLedger(cfg config.Config, taken *snapshot.Snapshot, subjects []subject) *allocator.Ledger {
	ledger := allocator.NewOffline(cfg, xslices.Map(subjects, func(s subject) allocator.Machine { return s.facts })...)

	// Also the ports of machines that are gone, and of orphans: they are not free until they are released.
	for _, machine := range taken.Machines() {
		if claim, ok := machine.Claim(); ok {
			ledger.Hold(machine.ID, claim.Port)
		}

		for _, claim := range machine.Claims {
			ledger.Hold(machine.ID, claim.TypedSpec().Port)
		}
	}

	return ledger
}

// checkPools plays the allocation through for the machines that have no port yet.
func (c *checker) checkPools(taken *snapshot.Snapshot) {
	const name = "pools"

	subjects, ok := c.subjects(name, taken)
	if !ok {
		return
	}

	cfg := c.opts.Config.Value
	ledger := newLedger(cfg, taken, subjects)
	sets, waiting := map[string]subject{}, map[string]int{}

	for _, s := range subjects {
		if !s.selection.OK() || s.problem.Reason != "" || allocator.Candidates(cfg, s.selection).IsZero() {
			continue
		}

		// A machine with a rule of its own is judged apart, and needs no room for a replacement.
		group := s.facts.MachineSet
		if s.selection.Own {
			group = s.ID
		}

		sets[group] = s

		if s.claim.Port != 0 || s.claim.Frozen.Type == resources.PoolExternal {
			continue
		}

		if _, found := ledger.Choose(s.facts, allocator.Candidates(cfg, s.selection), nil); !found {
			waiting[group]++
		}
	}

	troubled := map[string]bool{}

	for _, set := range slices.Sorted(maps.Keys(sets)) {
		s := sets[set]
		if waiting[set] == 0 && (s.selection.Own || len(ledger.Available(s.facts.Sibling(), allocator.Candidates(cfg, s.selection))) > 0) {
			continue
		}

		full := allocator.PoolFull(cfg, s.selection, s.facts)
		troubled[s.selection.Pool] = true

		if waiting[set] > 0 {
			c.reportCondition(failed, name, set+" has no port for "+count(waiting[set], "machine"), full)
		} else {
			c.report(warned, name, "%s has no room for a replacement machine: %s. Widen `ports`.", set, full.Message)
		}
	}

	for _, pool := range slices.Sorted(maps.Keys(cfg.Pools)) {
		if !troubled[pool] {
			c.reportCapacity(name, pool, ledger)
		}
	}
}

func (c *checker) reportCapacity(name, poolName string, ledger *allocator.Ledger) {
	pool := c.opts.Config.Value.Pools[poolName]
	if pool.Ports.IsZero() {
		picker := map[resources.PoolType]string{resources.PoolNodePort: "Kubernetes"}[pool.Type]

		c.report(passed, name, "%s: %s picks the ports", poolName, cmp.Or(picker, "whoever creates the Services"))

		return
	}

	if free := ledger.Unheld(pool.Ports); free == 0 {
		c.report(warned, name, "%s: all of the ports %s are taken. Widen `ports`.", poolName, pool.Ports)
	} else {
		c.report(passed, name, "%s: %d of the ports %s are free once every selected machine has one", poolName, free, pool.Ports)
	}
}
