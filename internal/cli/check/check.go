// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// loaded is an input, or why it could not be had. Each such error is one failed check, and the other checks go on.
type loaded[T any] struct {
	Value T
	Err   error
}

// options are what `run` would be given.
type options struct {
	Config loaded[config.Config]
	// Endpoint is Omni's URL.
	Endpoint loaded[string]
	// Omni has the provider's key. Its value is nil if Endpoint has failed.
	Omni loaded[*omniconn.Conn]
	// Operator and Kubernetes have a nil value if they are not given.
	Operator   loaded[*omniconn.Conn]
	Kubernetes loaded[*kube.Client]
	Provider   resources.Provider
	// TakeOverFrom names the installation that this one is to replace.
	TakeOverFrom string
	// Timeout bounds the wait for a server in each check. One that has not answered is not asked again.
	Timeout     time.Duration
	LeaderElect bool
}

// checker holds the inputs, and counts the lines printed. What one check finds out for another is its result, which is nil unless it has passed.
type checker struct {
	out     io.Writer
	counts  map[verdict]int
	lines   map[string]int
	results []result
	opts    options
}

// runChecks prints a line for each check as it ends. One that is interrupted is not OK.
func runChecks(ctx context.Context, opts options, out io.Writer) results {
	c := &checker{opts: opts, out: out, counts: map[verdict]int{}, lines: map[string]int{}}

	var (
		provider, operator access
		taken              *snapshot.Snapshot
		cluster            *kube.Client
		hosts              hostAddresses
	)

	for _, check := range []func(context.Context){
		func(context.Context) { c.checkConfig() },
		func(ctx context.Context) { provider, taken = c.checkOmni(ctx) },
		func(ctx context.Context) { operator = c.checkOperatorKey(ctx, provider.omniDown) },
		func(ctx context.Context) { cluster = c.checkKubernetes(ctx) },
		func(ctx context.Context) { cluster = c.checkRBAC(ctx, cluster) },
		func(ctx context.Context) { cluster = c.checkOrphans(ctx, cluster, taken) },
		func(ctx context.Context) { c.checkInstallation(ctx, cluster, taken) },
		func(context.Context) { c.checkMachines(taken) },
		func(ctx context.Context) { c.checkRules(ctx, cmp.Or(operator.reader(), provider.reader()), taken) },
		func(context.Context) { c.checkPools(taken) },
		func(ctx context.Context) { c.checkServices(ctx, cluster, taken) },
		func(ctx context.Context) { c.checkRecorded(ctx, provider.conn, taken) },
		func(ctx context.Context) { c.checkNeighbors(ctx, cmp.Or(operator.reader(), provider.reader()), taken) },
		func(ctx context.Context) {
			c.checkMoves(ctx, cmp.Or(operator.reader(), provider.reader()), cluster, taken)
		},
		func(ctx context.Context) { hosts = c.checkBackends(ctx, cluster, taken) },
		func(ctx context.Context) { c.checkPolicies(ctx, cluster, taken, hosts.pods) },
		func(ctx context.Context) { c.checkSubnets(ctx, cmp.Or(operator.reader(), provider.reader()), hosts) },
	} {
		bounded, cancel := context.WithTimeout(ctx, opts.Timeout)

		check(bounded)
		cancel()

		if ctx.Err() != nil {
			return results{Version: resultsVersion, Checks: c.results}
		}
	}

	output.Line(out, "")
	output.Line(out, "%d passed, %d warned, %d failed, %d skipped", c.counts[passed], c.counts[warned], c.counts[failed], c.counts[skipped])

	return results{Version: resultsVersion, OK: c.counts[failed] == 0, Checks: c.results}
}

func (c *checker) checkConfig() {
	switch cfg := c.opts.Config.Value; {
	case c.opts.Config.Err != nil:
		c.reportError("config", c.opts.Config.Err)
	case !slices.ContainsFunc(cfg.Expose, func(rule config.Rule) bool { return !rule.Denies() }):
		c.report(warned, "config", "no rule exposes anything, so only a MachineClass's provider data can. Give --expose, or `expose` in --config.")
	default:
		c.report(passed, "config", "%s, %s", count(len(cfg.Pools), "pool"), count(len(cfg.Expose), "rule"))
	}
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}

	return fmt.Sprintf("%d %ss", n, noun)
}
