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
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
)

// checkServices tries the Service of each pool's next machine, as only the API server knows its quotas and admission policies.
func (c *checker) checkServices(ctx context.Context, cluster *kube.Client, taken *snapshot.Snapshot) {
	const name = "services"

	subjects, ok := c.subjects(name, taken)
	if !ok {
		return
	}

	pools := c.poolsWithServices()
	if cluster == nil || len(pools) == 0 {
		c.report(skipped, name, "it needs Kubernetes, and a LoadBalancer or NodePort pool")

		return
	}

	if allowed, err := cluster.Allowed(ctx, kube.Permission{Resource: "services"}, "create", ""); err == nil && !allowed {
		c.report(skipped, name, "quotas and admission policies were not tried: even a dry run takes the right to create Services. Try run's credentials.")

		return
	}

	for _, pool := range pools {
		members := xslices.Filter(subjects, func(s subject) bool { return s.claim.Pool == pool })
		claim := c.nextMachine(pool, members).claim

		err := cluster.TryService(ctx, service.ForMachine(taken.Provider, claim, nil))
		if kube.IsNodePortTaken(err) {
			// The controller would go on to the next.
			claim.Port = 0
			err = cluster.TryService(ctx, service.ForMachine(taken.Provider, claim, nil))
		}

		named := slices.ContainsFunc(c.opts.Config.Value.Expose, func(rule config.Rule) bool { return rule.Pool == pool })

		switch problem := service.Failure(err).Problem; {
		case err == nil:
			c.report(passed, name, "%s: Kubernetes admits its Service in a dry run", pool)
		case !kube.IsRefusal(err):
			c.report(failed, name, "%s: the dry run has failed: %v. Check the API server and its webhooks.", pool, err)
		case (named && len(members) == 0) || slices.ContainsFunc(members, func(s subject) bool { return s.Service == nil }):
			c.reportCondition(failed, name, pool, problem)
		default:
			c.reportCondition(warned, name, pool+" could serve no further machine", problem)
		}
	}
}

func (c *checker) poolsWithServices() []string {
	pools := c.opts.Config.Value.Pools

	return xslices.Filter(slices.Sorted(maps.Keys(pools)), func(pool string) bool { return allocator.HasService(pools[pool].Type) })
}

// nextMachine makes up a machine of a pool, in the set of one that it has.
func (c *checker) nextMachine(pool string, members []subject) subject {
	cfg, next := c.opts.Config.Value, subject{}

	next.facts.ProviderID, next.facts.MachineSet = string(c.opts.Provider), "example"
	if len(members) > 0 {
		next.facts.MachineSet = members[0].facts.MachineSet
	}

	next.facts.RequestID = next.facts.MachineSet + "-dryrun"
	next.claim, _ = allocator.NewClaim(cfg, pool, next.facts) //nolint:errcheck // checkMachines tells of a selector that cannot be rendered
	next.claim.Port = cfg.Pools[pool].Ports.First

	return next
}
