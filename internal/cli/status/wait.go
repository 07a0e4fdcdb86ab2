// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	exitTimedOut = 2
	exitHidden   = 3
)

// goal returns the link to wait for, if any.
func (f *options) goal(machine string) (resources.LinkName, error) {
	if f.wait == "" {
		return "", nil
	}

	if link, err := report.ParseLink(machine); err == nil {
		return "", fmt.Errorf("%q would be taken for a machine: write --wait=%s", machine, link)
	}

	goal, err := report.ParseLink(f.wait)

	switch {
	case err != nil:
		return "", fmt.Errorf("--wait: %w", err)
	case f.watch:
		return "", errors.New("--wait ends and --watch does not: leave one out")
	case f.timeout < 0:
		return "", errors.New("--timeout is negative: use 0 to wait for ever")
	case goal == resources.LinkPeersUp && !f.peers:
		return "", fmt.Errorf("--peers=false hides %s: write --wait=%s", goal, resources.LinkPatchApplied)
	default:
		return goal, nil
	}
}

// waitFor shows its progress on the standard error, and prints the last report whichever way it ends.
func (f *options) waitFor(ctx context.Context, goal resources.LinkName, query report.Query, reader *report.Reader, printer *printer) error {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()

	if f.timeout > 0 {
		// Not a deadline: gRPC would pass that on, and Omni might end the watches first, which looks like an outage.
		defer time.AfterFunc(f.timeout, cancel).Stop()
	}

	var (
		last     report.Report
		progress report.Progress
		line     = output.Progress{Out: os.Stderr}
		outage   = errors.New("no answer from Omni")
	)

	for current, err := range reader.Follow(waiting) {
		if outage = err; report.IsRefusal(err) {
			break
		}

		if err != nil {
			line.Show("Waiting for Omni: %v", err)

			continue
		}

		last, progress = current, query.Toward(goal, current)
		line.Show("Waiting for %s", progress)

		if progress.Done() || progress.Hidden {
			break
		}
	}

	line.Clear()

	switch {
	case report.IsRefusal(outage):
		return outage
	case ctx.Err() != nil:
		return errors.New("interrupted")
	case outage != nil:
		return fmt.Errorf("timed out after %s: %w", f.timeout, outage)
	}

	if err := printer.print(last); err != nil {
		return err
	}

	switch {
	case progress.Done():
		return nil
	case progress.Hidden:
		fmt.Fprintf(os.Stderr, "%s cannot be seen for %s: %s. %s Or wait for another link, such as with --wait=%s.\n",
			goal, progress.Waiting, progress.Obstacle.Message, progress.Obstacle.Cure, resources.LinkPatchWritten)

		return flags.ExitCodeError(exitHidden)
	default:
		fmt.Fprintf(os.Stderr, "Timed out after %s waiting for %s\n", f.timeout, progress)

		return flags.ExitCodeError(exitTimedOut)
	}
}
