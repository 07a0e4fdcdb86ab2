// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Command bench measures the built binary against the floor, as docs/performance.md describes. Run it with `make bench`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// The rows that -rows selects.
const (
	rowTime     = "time"
	rowLatency  = "latency"
	rowMove     = "move"
	rowMemory   = "memory"
	rowOthers   = "others"
	rowRest     = "rest"
	rowOperator = "operator"
	rowPage     = "page"
)

var allRows = []string{rowTime, rowLatency, rowMove, rowMemory, rowOthers, rowRest, rowOperator, rowPage}

type options struct {
	binary string
	// baseline is another binary to measure in turn, if any.
	baseline string
	// page is the page whose figures are to be replaced, if any.
	page string
	rows []string
	// sizes are ascending. The first is that of the rows that have only one.
	sizes  []int
	runs   int
	moves  int
	others int
	rest   time.Duration
}

func (o options) wants(rows ...string) bool {
	return slices.ContainsFunc(rows, func(row string) bool { return slices.Contains(o.rows, row) })
}

func main() {
	opts, err := parseFlags(os.Args[1:])
	if err == nil {
		err = run(opts)
	}

	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (options, error) {
	var opts options

	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	rows := flags.String("rows", strings.Join(allRows, ","), "the rows to measure")
	sizes := flags.String("sizes", "1000,3000,10000", "the numbers of machines; all rows but time and memory use the smallest")

	flags.StringVar(&opts.binary, "binary", "_out/omni-kubespan", "the binary to measure")
	flags.StringVar(&opts.baseline, "baseline", "", "measure this `binary` too, in turn, and print the ratios")
	flags.StringVar(&opts.page, "write", "", "replace the figures in this `page`, and the plot beside it")
	flags.IntVar(&opts.runs, "runs", 3, "the runs of which to take the median")
	flags.IntVar(&opts.moves, "moves", 300, "the address changes in each run")
	flags.IntVar(&opts.others, "others", 10000, "the Services of others")
	flags.DurationVar(&opts.rest, "rest", 30*time.Second, "how long to look for writes at rest")

	if err := flags.Parse(args); err != nil {
		return opts, err
	}

	for row := range strings.SplitSeq(*rows, ",") {
		if row = strings.ToLower(strings.TrimSpace(row)); !slices.Contains(allRows, row) {
			return opts, fmt.Errorf("-rows: %q is none of %s", row, strings.Join(allRows, ", "))
		}

		opts.rows = append(opts.rows, row)
	}

	for text := range strings.SplitSeq(*sizes, ",") {
		size, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || size < 1 || size > maxMachines {
			return opts, fmt.Errorf("-sizes: %q is no number from 1 to %d", text, maxMachines)
		}

		opts.sizes = append(opts.sizes, size)
	}

	slices.Sort(opts.sizes)
	opts.sizes = slices.Compact(opts.sizes)

	switch {
	case flags.NArg() > 0:
		return opts, fmt.Errorf("%q is no flag: see -help", flags.Arg(0))
	case min(opts.runs, opts.moves, opts.others) < 1:
		return opts, errors.New("-runs, -moves and -others must be at least 1")
	case opts.page == "":
		return opts, nil
	case slices.ContainsFunc(allRows, func(row string) bool { return !opts.wants(row) }):
		return opts, errors.New("-write replaces all figures, so it needs all rows: leave out -rows")
	}

	// Better to learn now than after the run that the page cannot take them.
	_, err := withFigures(opts.page, "")

	return opts, err
}

func run(opts options) (err error) {
	if runtime.GOOS != "linux" {
		return errors.New("memory is read from /proc, so this needs Linux")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	if opts.binary, err = filepath.Abs(opts.binary); err != nil {
		return err
	}

	if err = errors.Join(evict(opts.binary), provider.Register()); err != nil {
		return err
	}

	b := &bench{options: opts, started: time.Now()}

	if opts.baseline != "" {
		b.other = &bench{options: opts, started: b.started, prefix: "baseline, "}

		if b.other.binary, err = filepath.Abs(opts.baseline); err != nil {
			return err
		}

		if err = evict(opts.baseline); err != nil {
			return err
		}
	}

	if err = b.measure(ctx); err != nil {
		return err
	}

	figures := b.figures(b.conditions())

	fmt.Print("\n", figures)

	if b.other != nil {
		fmt.Print("\n", b.comparison())
	}

	if opts.page != "" {
		if err = writeFigures(opts.page, figures, plot(b.series)); err != nil {
			return err
		}
	}

	if slices.ContainsFunc(b.rowsMeasured(), func(r row) bool { return !r.met }) {
		return errors.New("a target was missed")
	}

	return nil
}
