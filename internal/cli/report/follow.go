// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"context"
	"errors"
	"iter"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
)

const (
	// settleTime gathers a burst of changes into one report.
	settleTime = 100 * time.Millisecond
	// retryTime is the pause after Omni was lost.
	retryTime = 2 * time.Second
	// shortestPause lies between two rounds of asking machines.
	shortestPause = time.Second
)

// Follow yields a report now, and again whenever it may have changed, until the context ends.
// While Omni is away it yields an error for each try. Trying again is in vain after one that IsRefusal.
func (r *Reader) Follow(ctx context.Context) iter.Seq2[Report, error] {
	return func(yield func(Report, error) bool) {
		for {
			err := r.followUntilBreak(ctx, yield)
			if err == nil || ctx.Err() != nil || !yield(Report{}, err) {
				return
			}

			select {
			case <-ctx.Done():
				return
			case <-time.After(retryTime):
			}
		}
	}
}

// IsRefusal reports whether an error means that Omni does not take the key.
func IsRefusal(err error) bool {
	return isDenied(err) || grpcstatus.Code(err) == codes.Unauthenticated || errors.Is(err, errSignIn)
}

func isDenied(err error) bool {
	return grpcstatus.Code(err) == codes.PermissionDenied
}

// followUntilBreak returns nil once the caller has had enough.
func (r *Reader) followUntilBreak(ctx context.Context, yield func(Report, error) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	if err := r.signIn(ctx); err != nil {
		return err
	}

	mirror := snapshot.NewMirror(ctx, r.state)

	for {
		changed := mirror.Changed()

		report, err := r.report(ctx, mirror)
		if err != nil || !yield(report, nil) {
			return err
		}

		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-r.peersDue():
		case <-changed:
			time.Sleep(settleTime)
		}
	}
}

// peersDue fires when it is time to ask a machine again.
func (r *Reader) peersDue() <-chan time.Time {
	if r.query.SkipPeers || len(r.peers) == 0 {
		return nil
	}

	interval := peerInterval(len(r.peers))
	next := interval

	for _, answer := range r.peers {
		next = min(next, time.Until(answer.at.Add(interval)))
	}

	return time.After(max(next, shortestPause))
}
