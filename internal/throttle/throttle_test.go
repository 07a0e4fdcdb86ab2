// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package throttle_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
)

func succeed() error { return nil }

// fight writes as often as it may, and returns the wait before each write.
func fight(limiter *throttle.Limiter, writes int) []time.Duration {
	var waits []time.Duration

	for range writes {
		var wait time.Duration

		if refusal, ok := errors.AsType[*throttle.Error](limiter.Do("a", succeed)); ok {
			wait = refusal.Wait
			time.Sleep(wait)
			limiter.Do("a", succeed) //nolint:errcheck // the next wait shows whether it counted
		}

		waits = append(waits, wait/time.Second)
	}

	return waits
}

func TestWaitsDoubleAfterTheBurstAndEndWithTheFight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := throttle.New(3)

		assert.Equal(t, []time.Duration{0, 0, 0}, fight(limiter, 3))
		assert.Nil(t, limiter.Engaged("a"), "no write has had to wait")
		assert.Equal(t, []time.Duration{1, 2, 4, 8, 16, 32, 60, 60}, fight(limiter, 8))
		assert.NoError(t, limiter.Do("b", succeed), "another object")

		engaged := limiter.Engaged("a")
		require.NotNil(t, engaged)
		time.Sleep(engaged.Wait)

		assert.Nil(t, limiter.Engaged("a"))
		assert.Equal(t, []time.Duration{0, 0, 0, 1}, fight(limiter, 4))
	})
}

func TestFailedWritesDoNotCount(t *testing.T) {
	limiter, failure := throttle.New(1), errors.New("refused")

	for range 3 {
		assert.Equal(t, failure, limiter.Do("a", func() error { return failure }))
	}

	assert.NoError(t, limiter.Do("a", succeed))
}
