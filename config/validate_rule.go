// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"slices"
	"time"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

const maxPause = 24 * time.Hour

func ruleField(i int) field {
	return field("expose").index(i)
}

func (r *report) checkRules(c Config) {
	for i, rule := range c.Expose {
		at := ruleField(i)

		switch {
		case rule.Machine != "":
			r.checkMachine(c, i)
		case rule.MachineSet == "":
			r.add(at.key("machineSet"), `is missing; name a machine set, give a glob such as "*-control-planes", or name one machine in %s`, at.key("machine"))
		case r.checkGlob(at.key("machineSet"), rule.MachineSet) && r.checkReachable(c, i):
			r.checkAdmitted(c, i)
		}

		r.checkFollowing(c, i)

		if rule.Denies() {
			r.checkDenial(at, rule)

			continue
		}

		r.checkPlace(c, i)

		if rule.APIServer != nil && rule.Machine == "" {
			r.checkAPIServer(c, i)
		}
	}
}

// checkPlace checks a rule's pool and ports.
func (r *report) checkPlace(c Config, i int) {
	rule, at := c.Expose[i], ruleField(i)

	switch {
	case r.isUnreadable(at.key("machine")) || r.isUnreadable(at.key("expose")):
	case rule.Pool != "" || rule.Machine == "":
		if r.checkPoolName(c, at.key("pool"), rule.Pool) && !rule.Ports.IsZero() {
			r.checkPortsInPool(at.key("ports"), rule.Ports, poolField(rule.Pool), c.Pools[rule.Pool])
		}
	case !rule.Ports.IsZero() && !slices.ContainsFunc(sortedKeys(c.Pools), func(name string) bool { return r.isUnreadable(poolField(name).key("ports")) }):
		r.add(at.key("ports"), "%s is not among the ports of any of the %s; choose ports of one, or widen its range", rule.Ports, field("pools"))
	}

	if !rule.Ports.IsZero() {
		r.checkReservation(c, i)
	}
}

func (r *report) checkDenial(at field, rule Rule) {
	refuse := func(name string, given bool) {
		if given {
			r.add(at.key(name), "means nothing when %s is false; remove one of them", at.key("expose"))
		}
	}

	refuse("pool", rule.Pool != "")
	refuse("ports", !rule.Ports.IsZero())
	refuse("apiServer", rule.APIServer != nil && rule.Machine == "")
}

// checkFollowing checks running and pause. A machine's rule may leave running to that of its set, which the config does not tell.
func (r *report) checkFollowing(c Config, i int) {
	rule, at := c.Expose[i], ruleField(i)

	if rule.Running != "" && !checkEnum(r, at.key("running"), rule.Running) {
		return
	}

	setFollows := func(other Rule) bool { return other.Machine == "" && other.Running == RunningFollow }

	switch {
	case rule.Pause == 0:
	case rule.Pause < 0 || rule.Pause > maxPause:
		r.add(at.key("pause"), "%s is not between 0 and %.0fh; write a wait such as 6m, or leave this out", rule.Pause, maxPause.Hours())
	case rule.Running == RunningFollow:
	case rule.Machine == "" || rule.Running != "" || !slices.ContainsFunc(c.Expose, setFollows):
		r.add(at.key("pause"), "is the wait between two machines that follow the rule, and none does; set %s to follow, or remove this", at.key("running"))
	}
}

// checkAdmitted refuses a rule none of whose sets may use its pools. Where some may, the others are told so when they are selected.
func (r *report) checkAdmitted(c Config, i int) {
	rule, at := c.Expose[i], ruleField(i)

	check := func(at field, name string) {
		globs := c.Pools[name].MachineSets

		// One that is wrong is reported at its pool.
		mayAdmit := func(glob string) bool { return globError(glob) != nil || mayOverlap(glob, rule.MachineSet) }

		if len(globs) > 0 && len(globs) <= maxEntries && !slices.ContainsFunc(globs, mayAdmit) {
			r.add(at, "%s does not admit %s; add it there, or name another pool", poolField(name).key("machineSets"), quote(rule.MachineSet))
		}
	}

	if rule.Denies() {
		return
	}

	check(at.key("pool"), rule.Pool)

	if rule.APIServer != nil && rule.APIServer.Pool != rule.Pool {
		check(at.key("apiServer").key("pool"), rule.APIServer.Pool)
	}
}

func (r *report) checkGlob(at field, glob string) bool {
	err := globError(glob)
	if err != nil {
		r.add(at, "%v", err)
	}

	return err == nil
}

// checkReachable reports whether a set's rule can be the first to match, and refuses one that cannot but says something of its own.
// One that says nothing is harmless, and is what --expose adds.
func (r *report) checkReachable(c Config, i int) bool {
	rule := c.Expose[i]
	implied, _ := c.PoolName("")

	for j, earlier := range c.Expose[:i] {
		if earlier.Machine != "" || len(earlier.MachineSet) > maxGlobLength || !covers(earlier.MachineSet, rule.MachineSet) {
			continue
		}

		// In a file, leaving these out says something too: that the set is to be exposed, and its machines left alone.
		speaks := r.lines[ruleField(i)] != 0 || conductOf(rule) != conduct{}
		contradicts := speaks && conductOf(rule) != conductOf(earlier)

		// Released versions accept a glob behind a wider one, so that must still start.
		released := earlier.MachineSet != "*" && earlier.MachineSet != rule.MachineSet && !isLiteral(rule.MachineSet) && conductOf(rule) == conduct{}
		asks := !rule.Ports.IsZero() || rule.APIServer != nil || !rule.Denies() && rule.Pool != earlier.Pool && rule.Pool != implied

		if contradicts || asks && !released {
			r.add(ruleField(i), "never applies, since %s matches %s first; move it above that rule, merge them, or remove it", ruleField(j), quote(rule.MachineSet))
		}

		return false
	}

	return true
}

// conduct is what a rule says apart from where its machines are exposed.
type conduct struct {
	pause           time.Duration
	denies, follows bool
}

func conductOf(rule Rule) conduct {
	return conduct{pause: rule.Pause, denies: rule.Denies(), follows: rule.Running == RunningFollow}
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

	if !isLiteral(rule.MachineSet) {
		r.add(at, "are reserved for one set, but %s is a glob; name the set, or remove the ports", ruleField(i).key("machineSet"))
	}

	// A machine's ports may lie among those of its set.
	for j, earlier := range c.Expose[:i] {
		if rule.Ports.Overlaps(earlier.Ports) && (rule.Machine == "") == (earlier.Machine == "") {
			r.add(at, "%s overlaps %s of %s; give each set or machine its own ports", rule.Ports, earlier.Ports, ruleField(j).key("ports"))

			return
		}
	}
}
