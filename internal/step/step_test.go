// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package step_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestJoinedResults(t *testing.T) {
	t.Parallel()

	failed := step.FromOmni(errors.New("unavailable"))
	joined := step.Result{Recheck: time.Minute}.And(failed).And(step.Blocked(resources.ReasonPoolFull.Because(""))).And(step.Result{Recheck: time.Second})

	assert.Equal(t, step.Result{Err: failed.Err, Problem: failed.Problem, Recheck: time.Second, Stop: true}, joined)
	assert.True(t, joined.And(step.Result{Err: step.ErrStale}).And(failed).Raced(), "a race is never lost")
}

func TestPassesAreBounded(t *testing.T) {
	t.Parallel()

	converge := func(races int) (cached []bool, err error) {
		err = step.Converge(func(fromCaches bool) step.Result {
			if cached = append(cached, fromCaches); len(cached) <= races {
				return step.Result{Err: step.ErrStale}
			}

			return step.Result{}
		})

		return cached, err
	}

	cached, err := converge(2)
	assert.NoError(t, err)
	assert.Equal(t, []bool{true, false, false}, cached)

	cached, err = converge(100)
	assert.ErrorIs(t, err, step.ErrStale)
	assert.Less(t, len(cached), 10)
}

func TestWhatCountsAsAChangeOfStatus(t *testing.T) {
	t.Parallel()

	synctest.Test(t, func(t *testing.T) {
		status := step.Status[resources.KubeSpanExposureSpec, resources.KubeSpanExposureExtension]{
			Empty:   resources.NewKubeSpanExposure("test", "a"),
			Writer:  owned.New(state.WrapCore(namespaced.NewState(inmem.Build)), "test"),
			Limiter: throttle.New(throttle.StatusBurst),
		}

		written := func(reason resources.Reason, message, cure string) bool {
			before := status.Stored
			spec := resources.KubeSpanExposureSpec{Warnings: []resources.Condition{{Reason: reason, Message: message, Cure: cure}}}

			require.NoError(t, status.Save(t.Context(), spec, "cp", "default"))

			return status.Stored != before
		}

		assert.True(t, written(resources.ReasonPoolFull, "a", "a"))
		assert.False(t, written(resources.ReasonPoolFull, "a", "b"), "a release words a cure better")
		assert.True(t, written(resources.ReasonPoolFull, "b", "b"))
		assert.True(t, written(resources.ReasonServiceRejected, "request 1", ""))
		assert.False(t, written(resources.ReasonServiceRejected, "request 2", ""), "an error's text differs on each try")

		time.Sleep(time.Minute)

		assert.True(t, written(resources.ReasonServiceRejected, "request 3", ""))
	})
}

func TestABackOffIsNeverTheOnlyNews(t *testing.T) {
	t.Parallel()

	synctest.Test(t, func(t *testing.T) {
		status := step.Status[resources.KubeSpanExposureSpec, resources.KubeSpanExposureExtension]{
			Empty:   resources.NewKubeSpanExposure("kubevirt", "a"),
			Writer:  owned.New(state.WrapCore(namespaced.NewState(inmem.Build)), resources.ExposureOwner),
			Limiter: throttle.New(1),
		}
		pending, announced := resources.KubeSpanExposureSpec{Phase: resources.PhasePending}, resources.KubeSpanExposureSpec{Phase: resources.PhaseAnnounced}

		require.NoError(t, status.Save(t.Context(), pending, "set", "pool"))
		require.ErrorAs(t, status.Save(t.Context(), announced, "set", "pool"), new(*throttle.Error))

		assert.Equal(t, resources.ReasonBackingOff, status.Flapping(announced).Problem.Reason)
		assert.Zero(t, status.Flapping(pending), "the stored status is as wanted")
	})
}
