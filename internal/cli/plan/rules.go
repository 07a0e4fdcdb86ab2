// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package plan

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/google/uuid"
	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
)

// denial explains a rule that says `expose: false`.
func (p *planner) denial() error {
	subject, fate := fmt.Sprintf("the machine set %q", p.in.MachineSet), "keep theirs, unless it also says `running: follow`"

	if p.selection.Own {
		subject = fmt.Sprintf("the machine %q", p.in.Machine)
	}

	if p.selection.Follow {
		fate = "are released, one at a time"
	}

	return fmt.Errorf("%s would not be exposed: its rule says `expose: false`; running machines that have an endpoint %s", subject, fate)
}

// planRules notes what the rules and the pool say beyond the endpoints.
func (p *planner) planRules() {
	p.MachineSets, p.AddressRanges = p.pool.MachineSets, p.pool.AddressRanges

	if p.Follow = p.selection.Follow; p.Follow && p.selection.Pause > 0 {
		p.Pause = p.selection.Pause.String()
	}

	// Omni starts a request's ID with the name of its set. A UUID does not tell the set.
	own := xslices.Filter(p.in.Config.Expose, func(rule config.Rule) bool {
		return strings.HasPrefix(rule.Machine, p.in.MachineSet+"-") || uuid.Validate(rule.Machine) == nil
	})

	if len(own) > 0 && !p.selection.Own {
		p.unknown(PartMachineRules, "Machines with a rule of their own are left out, as are their ports. Plan each that is of this set with --machine: "+
			strings.Join(xslices.Map(own, describeOwnRule), ", ")+".")
	}
}

func describeOwnRule(rule config.Rule) string {
	switch {
	case rule.Denies():
		return rule.Machine + " (not exposed)"
	case !rule.Ports.IsZero():
		return fmt.Sprintf("%s (%s)", rule.Machine, rule.Ports)
	default:
		return rule.Machine
	}
}

// terms says how the pool is limited and shared, and what an edit would do.
func (p *Plan) terms() string {
	var lines []string

	if len(p.MachineSets) > 0 {
		lines = append(lines, "Only these sets may use the pool: "+strings.Join(p.MachineSets, ", ")+".")
	}

	if len(p.AddressRanges) > 0 {
		lines = append(lines, "Only addresses in "+strings.Join(xslices.Map(p.AddressRanges, netip.Prefix.String), " or ")+" are announced.")
	}

	if p.SharingKey != "" {
		lines = append(lines, "The Services share their address under the key "+p.SharingKey+".")
	}

	switch {
	case !p.Follow:
		lines = append(lines, "Running machines keep their endpoints after an edit, unless the rule says `running: follow`.")
	case p.Pause != "":
		lines = append(lines, "Running machines move to this plan one at a time, with a pause of "+p.Pause+". `check` says who would move.")
	default:
		lines = append(lines, "Running machines move to this plan one at a time, each waiting for the last one's peers. `check` says who would move.")
	}

	return strings.Join(lines, "\n")
}
