// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
)

// workers is how many machines are released at once.
const workers = 16

// execute carries out a plan that is not refused. It writes a line for each group to out, and how far it has come to progress.
func (p *plan) execute(ctx context.Context, opts options, out, progress io.Writer) error {
	done := &tally{out: out, line: output.Progress{Out: progress}, total: p.changes()}
	defer done.line.Clear()

	if p.canary != nil {
		done.line.Show("Watching for a running controller for %s", opts.quietPeriod)

		if err := probe(ctx, opts, p.canary); err != nil {
			return err
		}
	}

	for _, stage := range p.stages {
		var pool errgroup.Group

		pool.SetLimit(workers)

		for _, g := range stage {
			pool.Go(func() error {
				if err := ctx.Err(); err != nil || g.changes() == 0 {
					return err
				}

				done.record(g, g.execute(ctx, opts.timeout))

				return nil
			})
		}

		if err := pool.Wait(); err != nil {
			return fmt.Errorf("stopped half-way; run the same command again to go on: %w", err)
		}

		if done.failed > 0 {
			return fmt.Errorf("%d failed; once the cause is cured, run the same command again to go on", done.failed)
		}
	}

	done.line.Show("Watching for what comes back for %s", opts.quietPeriod)

	return verify(ctx, opts)
}

func (g *group) execute(ctx context.Context, timeout time.Duration) error {
	for _, s := range g.steps {
		if s.run == nil {
			continue
		}

		bounded, cancel := context.WithTimeout(ctx, timeout)
		err := s.run(bounded)

		cancel()

		if err != nil {
			return fmt.Errorf("%s %s: %w", s.kind, s.name, err)
		}
	}

	return nil
}

// tally prints how each group has ended.
type tally struct {
	out  io.Writer
	line output.Progress
	// total and made count changes, and failed counts groups.
	total, made, failed int
	mu                  sync.Mutex
}

func (t *tally) record(g *group, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()

	t.line.Clear()

	if err != nil {
		t.failed++

		output.Line(t.out, "failed: %s: %v", g.title, err)
	} else {
		t.made += g.changes()

		output.Line(t.out, "done: %s", g.title)
	}

	// In steps of five, as a log gets a line for each.
	t.line.Show("Made %d%% of %d changes", 20*t.made/t.total*5, t.total)
}
