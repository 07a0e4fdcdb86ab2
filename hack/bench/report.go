// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/siderolabs/gen/xslices"
)

// The targets.
const (
	maxRatio             = 1.5
	maxMoveP99           = 100 * time.Millisecond
	maxOthers  mebibytes = 5
)

func maxMemory(machines int) mebibytes {
	if machines <= 1000 {
		return 100
	}

	return 300
}

const (
	beginMark = "<!-- The benchmark writes the figures from here -->\n"
	endMark   = "<!-- to here. -->\n"
	plotFile  = "performance.svg"
)

type row struct {
	measure, result, target string
	met                     bool
	// figure is what is compared with the baseline.
	figure float64
}

func (b *bench) rowsMeasured() []row {
	var rows []row

	for _, s := range b.timed() {
		ours, floor := medianTime(s.ours), medianTime(s.floor)
		ratio := ours.Seconds() / floor.Seconds()

		rows = append(rows, row{
			s.String() + ": start to last patch request",
			fmt.Sprintf("%.2f × the floor: %.1f s against %.1f s", ratio, ours.Seconds(), floor.Seconds()),
			fmt.Sprintf("at most %v ×", maxRatio), ratio <= maxRatio, ours.Seconds(),
		})
	}

	if b.wants(rowMove) {
		rows = append(rows, row{
			fmt.Sprintf("A Service's new address to its updated patch request, among %s", number(b.sizes[0])),
			fmt.Sprintf("p99 %s; one bare write %s", millis(median(b.moveP99)), millis(median(b.bareWriteP99))),
			fmt.Sprintf("under %d ms", maxMoveP99.Milliseconds()), median(b.moveP99) < maxMoveP99, median(b.moveP99).Seconds(),
		})
	}

	for _, s := range xslices.Filter(b.series, b.showsMemory) {
		exposing := slices.Max(xslices.Map(s.ours, func(t trial) mebibytes { return t.peak }))
		peak := max(exposing, s.peakUp, s.peakRestart)

		rows = append(rows, row{
			fmt.Sprintf("Peak resident memory at %s", s.load),
			fmt.Sprintf("%.0f MiB: %.0f exposing them, %.0f with all up, %.0f in a restart", peak, exposing, s.peakUp, s.peakRestart),
			fmt.Sprintf("at most %v MiB", maxMemory(s.machines)), peak <= maxMemory(s.machines), float64(peak),
		})
	}

	if b.wants(rowOperator) {
		rows = append(rows, b.operator.row(b.sizes[0]))
	}

	if len(b.pages) > 0 {
		rows = append(rows, pageRow(b.sizes[0], b.pages))
	}

	if b.wants(rowOthers) {
		alone, among := median(b.peakAlone), median(b.peakAmong)

		rows = append(rows, row{
			fmt.Sprintf("%s Services of others in the namespace", number(b.others)),
			fmt.Sprintf("%+.1f MiB: %.1f against %.1f", among-alone, among, alone),
			fmt.Sprintf("under %v MiB more", maxOthers), among-alone < maxOthers, float64(among),
		})
	}

	if b.wants(rowRest) {
		rows = append(rows, row{
			fmt.Sprintf("Writes in %v s at rest, and across restarts", b.rest.Seconds()),
			fmt.Sprintf("%d and %d", b.writesAtRest, b.writesInRestarts),
			"0", b.writesAtRest+b.writesInRestarts == 0, float64(b.writesAtRest + b.writesInRestarts),
		})
	}

	return rows
}

func (o operatorResult) row(machines int) row {
	peak := max(o.peakUp, o.peakRestart)
	result := fmt.Sprintf("%.0f MiB: %.0f with all up, %.0f in a restart", peak, o.peakUp, o.peakRestart)

	// A key whose watch fails needs little memory.
	if o.labelled != machines {
		result += fmt.Sprintf("; the key served %s machines", number(o.labelled))
	}

	return row{
		fmt.Sprintf("Peak resident memory at %s machines, with the operator key and %s of others' patches",
			number(machines), humanize.Bytes(othersPatches*othersPatchSize)),
		result, fmt.Sprintf("at most %v MiB", maxMemory(machines)), peak <= maxMemory(machines) && o.labelled == machines, float64(peak),
	}
}

// comparison returns Markdown. A ratio below 1 is better than the baseline.
func (b *bench) comparison() string {
	var text strings.Builder

	text.WriteString("| Measure | Result | Baseline | Ratio |\n|---|---|---|--:|\n")

	baseline := b.other.rowsMeasured()

	for i, r := range b.rowsMeasured() {
		ratio := ""
		if baseline[i].figure != 0 {
			ratio = fmt.Sprintf("%.2f", r.figure/baseline[i].figure)
		}

		fmt.Fprintf(&text, "| %s | %s | %s | %s |\n", r.measure, r.result, baseline[i].result, ratio)
	}

	return text.String()
}

// timed returns the series that have a floor.
func (r results) timed() []*series {
	return xslices.Filter(append(slices.Clone(r.series), r.delayed), func(s *series) bool { return s != nil && len(s.floor) > 0 })
}

// figures returns Markdown.
func (b *bench) figures(conditions string) string {
	var text strings.Builder

	text.WriteString("| Measure | Result | Target | |\n|---|---|---|---|\n")

	for _, r := range b.rowsMeasured() {
		verdict := "**MISS**"
		if r.met {
			verdict = "pass"
		}

		fmt.Fprintf(&text, "| %s | %s | %s | %s |\n", r.measure, r.result, r.target, verdict)
	}

	if len(b.timed()) > 0 {
		text.WriteString("\n| For each machine | Omni writes | Omni reads | Kubernetes writes | Kubernetes reads | CPU |\n|---|--:|--:|--:|--:|--:|\n")
	}

	for _, s := range b.timed() {
		cpu := median(xslices.Map(s.ours, func(t trial) time.Duration { return t.cpu })) / time.Duration(s.machines)

		fmt.Fprintf(&text, "| %s | %s | %s |\n", s.load, callsPerMachine(s.ours, s.machines), millis(cpu))
	}

	if timed := b.timed(); len(timed) > 0 {
		fmt.Fprintf(&text, "| The floor | %s | |\n", callsPerMachine(timed[0].floor, timed[0].machines))
	}

	return text.String() + "\n" + conditions + "\n"
}

func callsPerMachine(trials []trial, machines int) string {
	each := func(count func(calls) int) float64 {
		return float64(median(xslices.Map(trials, func(t trial) int { return count(t.calls) }))) / float64(machines)
	}

	return fmt.Sprintf("%.2f | %.2f | %.2f | %.2f",
		each(func(c calls) int { return c.omniWrites }), each(func(c calls) int { return c.omniReads }),
		each(func(c calls) int { return c.kubeWrites }), each(func(c calls) int { return c.kubeReads }))
}

func (b *bench) conditions() string {
	return fmt.Sprintf("Measured on %d cores (%s) that all processes share, with %s and kube-apiserver %s. Runs of each: %d. All of it took %.0f min.",
		runtime.NumCPU(), processor(), runtime.Version(), b.kubeVersion, b.runs, time.Since(b.started).Minutes())
}

// withFigures returns the page with new figures between its marks.
func withFigures(page, figures string) (string, error) {
	text, err := os.ReadFile(page)
	if err != nil {
		return "", err
	}

	before, rest, begins := strings.Cut(strings.ReplaceAll(string(text), "\r\n", "\n"), beginMark)
	_, after, ends := strings.Cut(rest, endMark)

	if !begins || !ends {
		return "", fmt.Errorf("%s has no place for the figures: add the lines %q and %q", page, strings.TrimSpace(beginMark), strings.TrimSpace(endMark))
	}

	return before + beginMark + "\n" + figures + "\n" + endMark + after, nil
}

func writeFigures(page, figures, svg string) error {
	text, err := withFigures(page, figures+"\n![Time to the last patch request against machines, for omni-kubespan and the floor]("+plotFile+")\n")
	if err != nil {
		return err
	}

	return errors.Join(os.WriteFile(page, []byte(text), 0o644), os.WriteFile(filepath.Join(filepath.Dir(page), plotFile), []byte(svg), 0o644))
}

func (l load) String() string {
	if l.latency > 0 {
		return fmt.Sprintf("%s machines, %d ms added to every Omni call", number(l.machines), l.latency.Milliseconds())
	}

	return number(l.machines) + " machines"
}

// percentile goes by the nearest rank, so it is always a value that was measured.
func percentile[T cmp.Ordered](values []T, percent int) T {
	return slices.Sorted(slices.Values(values))[(len(values)*percent+99)/100-1]
}

func median[T cmp.Ordered](values []T) T { return percentile(values, 50) }

func medianTime(trials []trial) time.Duration {
	return median(xslices.Map(trials, func(t trial) time.Duration { return t.took }))
}

func number(n int) string { return humanize.Comma(int64(n)) }

func millis(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }
