// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package check finds, before or beside a running controller, what would keep it from working. It writes nothing.
package check

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Loaded is an input, or why it could not be had. Each such error is one failed check, and the other checks go on.
type Loaded[T any] struct {
	Value T
	Err   error
}

// Options are what `run` would be given.
type Options struct {
	Config Loaded[config.Config]
	// Endpoint is Omni's URL.
	Endpoint Loaded[string]
	// Omni has the provider's key. Its value is nil if Endpoint has failed.
	Omni Loaded[*omniconn.Conn]
	// Operator and Kubernetes have a nil value if they are not given.
	Operator   Loaded[*omniconn.Conn]
	Kubernetes Loaded[*kube.Inspector]
	Provider   resources.Provider
	// Timeout bounds the wait for a server in each check. One that has not answered is not asked again.
	Timeout     time.Duration
	LeaderElect bool
}

// verdict is how a check came out.
type verdict string

const (
	passed  verdict = "ok"
	warned  verdict = "warn"
	failed  verdict = "FAIL"
	skipped verdict = "skip"
)

// maxLines bounds the lines of one check and verdict, as a fault in a selector holds for every machine.
const maxLines = 10

type checker struct {
	out    io.Writer
	counts map[verdict]int
	lines  map[string]int

	// Each is nil until its check has passed.
	inventory *snapshot.Snapshot
	cluster   *kube.Inspector
	// reader has a key that may read the clusters' configs.
	reader *omniconn.Conn

	opts     Options
	omniDown bool
}

// Run prints a line for each check as it ends, and reports whether none has failed.
func Run(ctx context.Context, opts Options, out io.Writer) bool {
	c := &checker{opts: opts, out: out, counts: map[verdict]int{}, lines: map[string]int{}}

	var hosts hostAddresses

	for _, check := range []func(context.Context){
		c.checkConfig,
		c.checkOmni,
		c.checkOperatorKey,
		c.checkKubernetes,
		c.checkRBAC,
		c.checkOrphans,
		c.checkMachines,
		c.checkPools,
		func(ctx context.Context) { hosts = c.checkBackends(ctx) },
		func(ctx context.Context) { c.checkSubnets(ctx, hosts) },
	} {
		bounded, cancel := context.WithTimeout(ctx, opts.Timeout)

		check(bounded)
		cancel()

		if ctx.Err() != nil {
			return false
		}
	}

	c.print("")
	c.print("%d passed, %d warned, %d failed, %d skipped", c.counts[passed], c.counts[warned], c.counts[failed], c.counts[skipped])

	return c.counts[failed] == 0
}

// report prints one line, and says whether it was within the limit.
func (c *checker) report(v verdict, name, format string, args ...any) bool {
	key := string(v) + name

	c.counts[v]++
	c.lines[key]++

	switch {
	case c.lines[key] <= maxLines:
		c.print("%-4s  %-12s  %s", v, name, fmt.Sprintf(format, args...))
	case c.lines[key] == maxLines+1:
		c.print("%-4s  %-12s  there are more; only the first %d are shown", v, name, maxLines)
	}

	return c.lines[key] <= maxLines
}

func (c *checker) reportCondition(v verdict, name, subject string, condition resources.Condition) bool {
	return c.report(v, name, "%s: %s: %s. %s", subject, condition.Reason, condition.Message, condition.Cure)
}

// reportError gives each line of an error a line of its own.
func (c *checker) reportError(name string, err error) {
	for line := range strings.Lines(err.Error()) {
		c.report(failed, name, "%s", strings.TrimSpace(line))
	}
}

func (c *checker) print(format string, args ...any) {
	fmt.Fprintln(c.out, output.Printable(fmt.Sprintf(format, args...))) //nolint:errcheck // the exit code still tells
}

func (c *checker) checkConfig(context.Context) {
	switch cfg := c.opts.Config.Value; {
	case c.opts.Config.Err != nil:
		c.reportError("config", c.opts.Config.Err)
	case len(cfg.Expose) == 0:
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
