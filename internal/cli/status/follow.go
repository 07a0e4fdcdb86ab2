// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
)

const (
	// settleTime gathers a burst of changes into one report.
	settleTime = 100 * time.Millisecond
	// retryTime is the pause after Omni was lost.
	retryTime = 2 * time.Second
	// shortestPause lies between two rounds of asking machines.
	shortestPause = time.Second
)

// Follow hands over a report now, and again whenever it may have changed, until the context ends or handle returns an error.
// While Omni is away it says so to lost, and keeps trying. A refused key ends it.
func (r *Reader) Follow(ctx context.Context, handle func(Report) error, lost func(error)) error {
	for {
		readErr, handleErr := r.followUntilBreak(ctx, handle)

		switch {
		case handleErr != nil:
			return handleErr
		case ctx.Err() != nil:
			return ctx.Err()
		case isDenied(readErr) || grpcstatus.Code(readErr) == codes.Unauthenticated || errors.Is(readErr, errSignIn):
			return readErr
		}

		lost(output.PrintableError(readErr))

		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(retryTime):
		}
	}
}

var errNoAnswer = errors.New("no answer from Omni")

func (r *Reader) followUntilBreak(ctx context.Context, handle func(Report) error) (readErr, handleErr error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	if err := r.signIn(ctx); err != nil {
		return err, nil
	}

	mirror := newWatchView(r.state)

	for {
		// Not a deadline, which would also end the watches that this read starts.
		patience := time.AfterFunc(answerTimeout, func() { cancel(errNoAnswer) })
		report, err := r.report(ctx, mirror)

		if !patience.Stop() {
			return errNoAnswer, nil
		}

		if err != nil {
			return err, nil
		}

		if err = handle(report); err != nil {
			return nil, err
		}

		if err = r.awaitChange(ctx, mirror); err != nil {
			return err, nil
		}
	}
}

// awaitChange returns when Omni's state has changed, or it is time to ask a machine again.
func (r *Reader) awaitChange(ctx context.Context, mirror *watchView) error {
	var due <-chan time.Time

	if !r.query.SkipPeers && len(r.peers) > 0 {
		next := peerInterval(len(r.peers))

		for _, answer := range r.peers {
			next = min(next, time.Until(answer.at.Add(peerInterval(len(r.peers)))))
		}

		due = time.After(max(next, shortestPause))
	}

	select {
	case <-ctx.Done():
	case <-due:
	case <-mirror.changed:
		time.Sleep(settleTime)
	}

	return ctx.Err()
}
