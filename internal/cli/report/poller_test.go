// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPollerWaitsForNoMachineAndAsksEachOnceAnInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32

		p := newPoller(t.Context(), func(ctx context.Context, _, machine string) (Peers, error) {
			calls.Add(1)

			if machine == "dead" {
				<-ctx.Done()
			}

			return Peers{Up: 1}, ctx.Err()
		})

		for range 12 {
			assert.Zero(t, p.last("prod", "dead", 5*time.Second))
			p.last("prod", "alive", 5*time.Second)
			time.Sleep(time.Second)
		}

		assert.EqualValues(t, 1+3, calls.Load())
		assert.Equal(t, Peers{Up: 1, AskedAt: time.Now().Add(-2 * time.Second)}, p.last("prod", "alive", 5*time.Second).peers)

		p.forget(time.Second)
		assert.Empty(t, p.answers)
	})
}
