// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package cleanup removes what omni-kubespan has made, for machines that may well be alive.
//
// It keeps no record of its own. Each run works out its steps from what is left, and what leads to the rest goes last,
// so a run that was cut short is finished by the next.
package cleanup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"golang.org/x/sync/errgroup"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// workers is how many machines are released at once.
const workers = 16

// Options say what to remove, and how to reach it.
type Options struct {
	// State is Omni's, under the provider's key. Any key that reads will do for a listing.
	State state.State
	// Operator is Omni's state under a key with the Operator role, or nil.
	Operator state.State
	// Kubernetes may be nil.
	Kubernetes *kube.Inspector
	Provider   resources.Provider

	// MachineSet and Cluster narrow the work, unless they are empty.
	MachineSet string
	Cluster    string

	// Timeout bounds each read of the whole, and each step.
	Timeout time.Duration
	// QuietPeriod is how long a running controller is given to show itself.
	QuietPeriod time.Duration

	// APIServersOnly narrows the work to the API server endpoints.
	APIServersOnly  bool
	DisableKubeSpan bool
	DeleteOrphans   bool
}

func (o Options) narrowed() bool {
	return o.MachineSet != "" || o.Cluster != "" || o.APIServersOnly
}

// Plan is what a cleanup would do.
type Plan struct {
	// canary is the exposure on which a running controller is made to show itself. It may be nil.
	canary *resources.KubeSpanExposure
	opts   Options

	// Each stage needs the one before it. The groups within a stage do not depend on each other.
	stages [stageCount][]*group

	notes []note
	// refusals say why none of it may be done.
	refusals []string
}

const (
	stageClusters = iota
	stageAPIServers
	stageMachines
	stageLease
	stageCount
)

// group is the steps for one machine, API server endpoint or cluster, in their order.
type group struct {
	title string
	steps []step
}

type step struct {
	// run is nil for what is only listed.
	run func(context.Context) error
	// verb is empty for a precaution that is not listed.
	verb, kind, name string
}

// note is something that the user must know, with the patch that it speaks of.
type note struct {
	text  string
	patch []byte
}

func (g *group) add(verb, kind, name string, run func(context.Context) error) {
	g.steps = append(g.steps, step{verb: verb, kind: kind, name: name, run: run})
}

func (g *group) changes() int {
	count := 0

	for _, s := range g.steps {
		if s.verb != "" && s.run != nil {
			count++
		}
	}

	return count
}

// Changes counts the steps that change something.
func (p *Plan) Changes() int {
	count := 0

	for _, stage := range p.stages {
		for _, g := range stage {
			count += g.changes()
		}
	}

	return count
}

// Refused reports whether Execute would do nothing but fail.
func (p *Plan) Refused() bool {
	return len(p.refusals) > 0
}

// Execute carries the plan out, and writes a line for each group that is done.
func (p *Plan) Execute(ctx context.Context, progress io.Writer) error {
	if p.Refused() {
		return errors.New("refused, so nothing was removed")
	}

	if p.Changes() == 0 {
		return nil
	}

	if err := p.probe(ctx); err != nil {
		return err
	}

	for _, stage := range p.stages {
		if err := p.executeStage(ctx, stage, progress); err != nil {
			return err
		}
	}

	return p.verify(ctx)
}

func (p *Plan) executeStage(ctx context.Context, stage []*group, progress io.Writer) error {
	var (
		pool   errgroup.Group
		mu     sync.Mutex
		failed int
	)

	pool.SetLimit(workers)

	for _, g := range stage {
		if g.changes() == 0 {
			continue
		}

		pool.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}

			err := g.execute(ctx, p.opts.Timeout)

			mu.Lock()
			defer mu.Unlock()

			if err != nil {
				failed++

				output.Line(progress, "failed: %s: %v", g.title, err)
			} else {
				output.Line(progress, "done: %s", g.title)
			}

			return nil
		})
	}

	if err := pool.Wait(); err != nil {
		return fmt.Errorf("stopped half-way; run the same command again to go on: %w", err)
	}

	if failed > 0 {
		return fmt.Errorf("%d failed; once the cause is cured, run the same command again to go on", failed)
	}

	return nil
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
