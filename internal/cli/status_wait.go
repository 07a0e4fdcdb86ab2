// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/status"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	exitTimedOut = 2
	exitHidden   = 3
)

// goal returns the link to wait for, if any.
func (f *statusFlags) goal(machine string) (resources.LinkName, error) {
	if f.wait == "" {
		return "", nil
	}

	if link, err := status.ParseLink(machine); err == nil {
		return "", fmt.Errorf("%q would be taken for a machine: write --wait=%s", machine, link)
	}

	goal, err := status.ParseLink(f.wait)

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

var (
	errWaitOver = errors.New("the wait is over")
	errTimedOut = errors.New("timed out")
)

// waitFor shows its progress on the standard error, and prints the last report whichever way it ends.
func (f *statusFlags) waitFor(ctx context.Context, goal resources.LinkName, query status.Query, reader *status.Reader, printer *status.Printer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	if f.timeout > 0 {
		// Not a deadline: gRPC would pass that on, and Omni might end the watches first, which looks like an outage.
		defer time.AfterFunc(f.timeout, func() { cancel(errTimedOut) }).Stop()
	}

	var (
		last     status.Report
		progress status.Progress
		line     = output.Progress{Out: os.Stderr}
		outage   = errors.New("no answer from Omni")
	)

	err := reader.Follow(ctx, func(report status.Report) error {
		last, progress, outage = report, query.Toward(goal, report), nil

		line.Show("Waiting for %s", progress)

		if progress.Done() || progress.Hidden {
			return errWaitOver
		}

		return nil
	}, func(err error) {
		outage = err

		line.Show("Waiting for Omni: %v", err)
	})

	line.Clear()

	switch {
	case errors.Is(err, errWaitOver):
	case ctx.Err() == nil:
		return err
	case !errors.Is(context.Cause(ctx), errTimedOut):
		return errors.New("interrupted")
	case outage != nil:
		return fmt.Errorf("timed out after %s: %w", f.timeout, outage)
	}

	if err = printer.Print(last); err != nil {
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
