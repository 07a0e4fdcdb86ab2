// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package installation

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"github.com/siderolabs/omni/client/pkg/omni/resources/virtual"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const provider resources.Provider = "kubevirt"

// omniState tells the time as Omni does, and can be cut off. Its clock is the bubble's, so the tests' sleeps take no time.
type omniState struct {
	state.CoreState

	away atomic.Bool
}

func (o *omniState) Get(ctx context.Context, ptr resource.Pointer, opts ...state.GetOption) (resource.Resource, error) {
	switch {
	case o.away.Load():
		return nil, errors.New("cut off")
	case ptr.Type() == virtual.CurrentUserType:
		return virtual.NewCurrentUser(), nil
	default:
		return o.CoreState.Get(ctx, ptr, opts...)
	}
}

// slowAnswers carries a write out at once, and answers later.
type slowAnswers struct {
	state.CoreState

	delay time.Duration
}

func (s slowAnswers) Create(ctx context.Context, res resource.Resource, opts ...state.CreateOption) error {
	err := s.CoreState.Create(ctx, res, opts...)

	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(s.delay):
		return err
	}
}

// replica is a keeper without Kubernetes.
type replica struct {
	*Keeper

	omni    *omniState
	stop    func()
	serving atomic.Bool
	starts  atomic.Int32
}

func startReplica(t *testing.T, st state.State) *replica {
	r := &replica{omni: &omniState{CoreState: st}}
	r.Keeper = NewKeeper(Site{Omni: state.WrapCore(r.omni), Provider: provider}, Options{Logger: zap.NewNop(), OnWait: func(error) {}, OnFailure: func(error) {}})

	var wg sync.WaitGroup

	ctx, cancel := context.WithCancel(t.Context())

	wg.Go(func() {
		r.Run(ctx, config.Config{}, func(ctx context.Context) {
			r.starts.Add(1)
			r.serving.Store(true)
			<-ctx.Done()
			r.serving.Store(false)
		})
		r.Stop(ctx)
	})

	r.stop = func() {
		cancel()
		wg.Wait()
	}

	return r
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func stored(t *testing.T, st state.State) *resources.ControllerStatus {
	t.Helper()

	status, err := omnistate.Find(t.Context(), st, resources.NewControllerStatus(provider))
	require.NoError(t, err)

	return status
}

// beatElsewhere plays an installation in another place, whose clock is a day ahead.
func beatElsewhere(t *testing.T, st state.State, stopped bool) {
	t.Helper()

	status := stored(t, st)
	if status == nil {
		status = resources.NewControllerStatus(provider)
	}

	*status.TypedSpec() = resources.ControllerStatusSpec{Installation: "other", Host: "a", Namespace: "vms", Stopped: stopped, Heartbeat: time.Now().Add(24 * time.Hour)}
	status.Metadata().SetUpdated(status.TypedSpec().Heartbeat)

	require.NoError(t, omnistate.Save(t.Context(), owned.New(st, resources.ControllerStatusOwner), status))
}

func inBubble(t *testing.T, test func(*testing.T, state.State)) {
	t.Parallel()

	synctest.Test(t, func(t *testing.T) { test(t, state.WrapCore(namespaced.NewState(inmem.Build))) })
}

func TestReplicasServeThroughEachOthersStopsAndAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, st state.State) {
		a, b := startReplica(t, st), startReplica(t, st)

		pass(time.Second)
		require.True(t, a.serving.Load() && b.serving.Load())

		name := stored(t, st).TypedSpec().Installation

		a.stop()
		pass(time.Second)
		assert.False(t, stored(t, st).TypedSpec().Stopped)

		before := stored(t, st).Metadata().Version().Value()

		pass(10 * time.Minute)
		assert.EqualValues(t, 10, stored(t, st).Metadata().Version().Value()-before)

		b.omni.away.Store(true)
		pass(time.Hour)
		assert.Zero(t, Lifetime(stored(t, st), time.Now()))

		b.omni.away.Store(false)
		pass(2 * maxRetry)
		assert.Positive(t, Lifetime(stored(t, st), time.Now()))
		assert.EqualValues(t, 1, b.starts.Load())

		b.stop()
		assert.True(t, stored(t, st).TypedSpec().Stopped)
		assert.Equal(t, name, stored(t, st).TypedSpec().Installation)
	})
}

func TestASecondServesOnlyWhileTheFirstIsDown(t *testing.T) {
	inBubble(t, func(t *testing.T, st state.State) {
		beatElsewhere(t, st, false)

		second := startReplica(t, st)
		defer second.stop()

		pass(heartbeatLifetime - time.Second)
		require.False(t, second.serving.Load())

		pass(2 * time.Second)
		require.True(t, second.serving.Load())
		assert.Equal(t, "a", stored(t, st).TypedSpec().Host, "one without Kubernetes keeps the host on record")
		assert.NotEqual(t, "other", stored(t, st).TypedSpec().Installation)

		for range 10 {
			beatElsewhere(t, st, false)
			pass(0)
			require.False(t, second.serving.Load())
			pass(heartbeatInterval)
		}

		beatElsewhere(t, st, true)
		pass(restartTime - time.Second)
		require.False(t, second.serving.Load(), "it may be a restart")

		pass(2 * time.Second)
		assert.True(t, second.serving.Load())
	})
}

func TestOneThatFindsACleanStopServesAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, st state.State) {
		beatElsewhere(t, st, true)

		second := startReplica(t, st)
		defer second.stop()

		pass(0)
		assert.True(t, second.serving.Load())
	})
}

func TestAStopDuringTheFirstWriteIsRecorded(t *testing.T) {
	inBubble(t, func(t *testing.T, st state.State) {
		first := startReplica(t, state.WrapCore(slowAnswers{CoreState: st, delay: stopTimeout / 2}))

		pass(0)
		first.stop()
		assert.True(t, stored(t, st).TypedSpec().Stopped)
	})
}

func TestAWriteWithoutAnAnswerDoesNotHoldUpAStop(t *testing.T) {
	inBubble(t, func(t *testing.T, st state.State) {
		first, started := startReplica(t, state.WrapCore(slowAnswers{CoreState: st, delay: time.Hour})), time.Now()

		pass(0)
		first.stop()
		assert.Equal(t, stopTimeout, time.Since(started))
	})
}
