// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"regexp"
	"slices"
	"strings"
)

var machineName = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9_.]{0,252}$`)

// checkMachine checks what is particular to a machine's own rule.
func (r *report) checkMachine(c Config, i int) {
	rule, at := c.Expose[i], ruleField(i).key("machine")

	switch first := slices.IndexFunc(c.Expose, func(other Rule) bool { return strings.EqualFold(other.Machine, rule.Machine) }); {
	case rule.MachineSet != "":
		r.add(at, "cannot go with %s; keep one, and give the other a rule of its own", ruleField(i).key("machineSet"))
	case !isLiteral(rule.Machine):
		r.add(at, "%s is a glob, but this names one machine; give its request ID or UUID, or use machineSet", quote(rule.Machine))
	case !machineName.MatchString(rule.Machine):
		r.add(at, "%s is neither a request ID nor a UUID; copy one from `omni-kubespan status`, and give each machine a rule of its own", quote(rule.Machine))
	case first < i:
		r.add(at, "repeats %s; merge the two rules", ruleField(first).key("machine"))
	}

	if rule.APIServer != nil {
		r.add(ruleField(i).key("apiServer"), "serves a whole set, but %s names one machine; move it to the rule of the set", at)
	}
}
