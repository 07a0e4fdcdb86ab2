// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubeserver

import (
	"context"
	"errors"
	"time"
)

// permanentError ends a poll at once.
type permanentError struct{ error }

// poll calls try until it succeeds. If time runs out, the error includes try's last one.
func poll(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()

	for {
		err := try(ctx)
		if err == nil || errors.As(err, &permanentError{}) {
			return err
		}

		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(pollInterval):
		}
	}
}
