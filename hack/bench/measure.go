// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"fmt"
	"os"
	"time"
)

const addedLatency = 50 * time.Millisecond

type mebibytes float64

// trial is one run of the product or of the floor.
type trial struct {
	took  time.Duration
	calls calls
	// cpu and peak are the product's only.
	cpu  time.Duration
	peak mebibytes
}

// series has all runs under one load.
type series struct {
	ours, floor []trial
	load
	// peakUp and peakRestart are from the last run: once all machines are up, and in a restart after that.
	peakUp, peakRestart mebibytes
}

// results are nil or zero where a row was not asked for.
type results struct {
	series  []*series
	delayed *series

	// Each has an entry for each run.
	moveP99, bareWriteP99 []time.Duration
	peakAlone, peakAmong  []mebibytes

	operator operatorResult
	pages    []pageResult

	writesAtRest, writesInRestarts int
	kubeVersion                    string
}

type bench struct {
	started time.Time
	// other measures the baseline, if there is one. Its progress has a prefix.
	other  *bench
	prefix string
	options
	results
}

// contenders are measured in turn, so that a change of the machine's load meets both alike.
func (b *bench) contenders() []*bench {
	if b.other == nil {
		return []*bench{b}
	}

	return []*bench{b, b.other}
}

func (b *bench) progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%7s  %s%s\n", time.Since(b.started).Round(time.Second), b.prefix, fmt.Sprintf(format, args...))
}

func (b *bench) measure(ctx context.Context) error {
	for i, size := range b.sizes {
		if !b.wants(rowTime, rowMemory) && (i > 0 || !b.wants(rowMove, rowOthers, rowRest)) {
			break
		}

		if err := b.alternate(ctx, load{machines: size}, b.wants(rowTime)); err != nil {
			return fmt.Errorf("%d machines: %w", size, err)
		}
	}

	if b.wants(rowLatency) {
		if err := b.alternate(ctx, load{machines: b.sizes[0], latency: addedLatency}, true); err != nil {
			return err
		}
	}

	for _, c := range b.contenders() {
		if b.wants(rowOperator) {
			if err := onSite(ctx, load{machines: b.sizes[0]}, c.measureOperator); err != nil {
				return fmt.Errorf("with the operator key: %w", err)
			}
		}

		if b.wants(rowPage) {
			if err := onSite(ctx, load{machines: b.sizes[0]}, c.measurePage); err != nil {
				return fmt.Errorf("the first page: %w", err)
			}
		}
	}

	return nil
}

// alternate runs the product, the baseline and the floor in turn, each on a new site.
func (b *bench) alternate(ctx context.Context, l load, timed bool) error {
	runs, all := b.runs, map[*bench]*series{}
	if !timed {
		runs = 1
	}

	for _, c := range b.contenders() {
		all[c] = &series{load: l}

		if l.latency > 0 {
			c.delayed = all[c]
		} else {
			c.series = append(c.series, all[c])
		}
	}

	for run := 1; run <= runs; run++ {
		var (
			scripts = map[*bench][]script{}
			err     error
		)

		for _, c := range b.contenders() {
			if scripts[c], err = c.runProduct(ctx, all[c], run, run == runs && l.latency == 0); err != nil {
				return err
			}
		}

		if !timed {
			return nil
		}

		var result trial

		if err = onSite(ctx, l, func(ctx context.Context, at *site) (err error) {
			result, err = at.floor(ctx, scripts[b])

			return err
		}); err != nil {
			return err
		}

		for _, s := range all {
			s.floor = append(s.floor, result)
		}

		b.progress("%s, run %d: floor %.2f s", l, run, result.took.Seconds())
	}

	return nil
}

// runProduct returns what the product wrote. The rows that need exposed machines carry on where the last run ends.
func (b *bench) runProduct(ctx context.Context, s *series, run int, carryOn bool) (scripts []script, err error) {
	err = onSite(ctx, s.load, func(ctx context.Context, at *site) error {
		p, result, err := b.expose(ctx, at)
		if p != nil {
			defer p.Stop()
		}

		if err != nil {
			return err
		}

		s.ours = append(s.ours, result)
		b.progress("%s, run %d: %.2f s, with %.2f s of CPU and %.0f MiB", s.load, run, result.took.Seconds(), result.cpu.Seconds(), result.peak)

		if scripts, err = at.scripts(ctx); err != nil || !carryOn {
			return err
		}

		return b.carryOn(ctx, s, at, p)
	})

	return scripts, err
}

// expose starts the product among waiting machines, and leaves it running. The calls count until it is idle.
func (b *bench) expose(ctx context.Context, at *site) (p *product, result trial, err error) {
	version, err := at.kube.Client().Discovery().ServerVersion()
	if err != nil {
		return nil, result, err
	}

	b.kubeVersion = version.GitVersion

	result.calls, err = at.countCalls(ctx, func() error {
		if p, err = at.start(b.binary); err != nil {
			return err
		}

		last, err := await(ctx, p, at.journal.lastPatch)
		if err != nil {
			return err
		}

		result.took = last.Sub(p.started)

		if result.peak, err = p.settle(ctx); err != nil {
			return err
		}

		result.cpu, err = cpuTime(p.PID())

		return err
	})

	return p, result, err
}

// carryOn brings the machines up, and measures all that concerns a product with nothing new to expose.
func (b *bench) carryOn(ctx context.Context, s *series, at *site, p *product) (err error) {
	smallest := s.machines == b.sizes[0]
	wants := func(rows ...string) bool { return smallest && b.wants(rows...) }

	if !wants(rowMove, rowOthers, rowRest) && !b.showsMemory(s) {
		return nil
	}

	if err = at.bringUp(ctx); err != nil {
		return err
	}

	if s.peakUp, err = p.settle(ctx); err != nil {
		return err
	}

	if wants(rowMove) {
		if err = b.measureMoves(ctx, at, p); err != nil {
			return err
		}
	}

	if wants(rowRest) {
		counted, err := at.countCalls(ctx, func() error {
			_, err := await(ctx, p, time.After(b.rest))

			return err
		})
		if err != nil {
			return err
		}

		b.writesAtRest = counted.writes()
	}

	p.Stop()

	if !smallest {
		s.peakRestart, err = at.restart(ctx, b.binary)
	} else if b.peakAlone, err = b.restarts(ctx, at); err == nil {
		s.peakRestart = percentile(b.peakAlone, 100)
	}

	if err != nil {
		return err
	}

	b.progress("%s: %.0f MiB with all of them up, %.0f MiB in a restart", s.load, s.peakUp, s.peakRestart)

	if !wants(rowOthers) {
		return nil
	}

	if err = at.addOthers(ctx, b.others); err != nil {
		return err
	}

	b.peakAmong, err = b.restarts(ctx, at)
	b.progress("%s: %.1f MiB alone, %.1f MiB among the Services of others", s.load, b.peakAlone, b.peakAmong)

	return err
}

// showsMemory leaves out the sizes in between, which are there for the plot.
func (b *bench) showsMemory(s *series) bool {
	return b.wants(rowMemory) && (s.machines == b.sizes[0] || s.machines == b.sizes[len(b.sizes)-1])
}

func (b *bench) measureMoves(ctx context.Context, at *site, p *product) error {
	for run := range b.runs {
		moves, err := at.moves(ctx, p, b.moves, run*b.moves)
		if err != nil {
			return err
		}

		if _, err = p.settle(ctx); err != nil {
			return err
		}

		writes, err := at.bareWrites(ctx, b.moves)
		if err != nil {
			return err
		}

		b.moveP99, b.bareWriteP99 = append(b.moveP99, percentile(moves, 99)), append(b.bareWriteP99, percentile(writes, 99))
		b.progress("address changes, run %d: median %s, p99 %s; a bare write: median %s, p99 %s",
			run+1, millis(median(moves)), millis(percentile(moves, 99)), millis(median(writes)), millis(percentile(writes, 99)))

		if _, err = p.settle(ctx); err != nil {
			return err
		}
	}

	return nil
}

// restarts returns the peak memory of each, and counts their writes.
func (b *bench) restarts(ctx context.Context, at *site) ([]mebibytes, error) {
	peaks := make([]mebibytes, b.runs)

	counted, err := at.countCalls(ctx, func() (err error) {
		for i := 0; i < len(peaks) && err == nil; i++ {
			peaks[i], err = at.restart(ctx, b.binary)
		}

		return err
	})

	b.writesInRestarts += counted.writes()

	return peaks, err
}
