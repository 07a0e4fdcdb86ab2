// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"context"
	"maps"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
)

const onlyProvided = "Only machines that the provider creates for a MachineClass can be exposed, and none that were added by UUID."

// checkRules tells of each rule that matches none of the provider's sets. Its cluster may be yet to come, so that never fails.
func (c *checker) checkRules(ctx context.Context, reader *omniconn.Conn, taken *snapshot.Snapshot) {
	const name = "rules"

	if taken == nil || c.opts.Config.Err != nil {
		c.report(skipped, name, "it needs Omni and the config")

		return
	}

	var inOmni []string

	if reader != nil {
		sets, err := snapshot.ReadMachineSets(ctx, snapshot.NewMirror(ctx, reader.State))
		if err != nil {
			c.report(skipped, name, "%v", err)
		}

		inOmni = slices.Sorted(maps.Keys(sets))
	}

	rules := xslices.Filter(c.opts.Config.Value.Expose, func(rule config.Rule) bool { return rule.Machine == "" })
	provided := xslices.Map(xslices.Filter(taken.Machines(), (*snapshot.Machine).Live), (*snapshot.Machine).MachineSet)
	unnamed := slices.DeleteFunc(slices.Concat(provided, inOmni), func(set string) bool {
		return slices.ContainsFunc(rules, func(rule config.Rule) bool { return rule.MachineSet == set })
	})
	unmatched := xslices.Filter(rules, func(rule config.Rule) bool { return !slices.ContainsFunc(provided, rule.Matches) })

	for _, rule := range unmatched {
		switch others, near := xslices.Filter(inOmni, rule.Matches), rule.Nearest(unnamed); {
		case len(others) > 0:
			c.report(warned, name, "%q matches only %s, with no machine of the provider %s. %s", rule.MachineSet, output.Some(others), taken.Provider, onlyProvided)
		case near != "":
			c.report(warned, name, "%q matches no machine set. Did you mean %q?", rule.MachineSet, near)
		default:
			c.report(skipped, name, "%q matches no machine set of the provider %s yet. %s", rule.MachineSet, taken.Provider, onlyProvided)
		}
	}

	if len(unmatched) == 0 {
		c.report(passed, name, "no rule for a set is without a machine")
	}
}
