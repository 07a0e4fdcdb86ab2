// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers //nolint:testpackage // the controllers are not exported

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const operatorProvider resources.Provider = "kubevirt"

// operatorRig runs the operator key's controllers on a real runtime, over a state in memory and with a fake clock.
type operatorRig struct {
	t       *testing.T
	omni    state.State
	chooser kubespan.Chooser
	logs    *observer.ObservedLogs
	env     *environment
	stop    func()
	// readPeers and peerInterval are for the next start.
	readPeers    peerReader
	peerInterval config.Interval

	mu sync.Mutex
	// beforeWrite, unless nil, runs before each write of the controllers, and may fail it.
	beforeWrite func() error
	writes      int
	woken       map[resource.ID]bool
}

func withOperatorRig(t *testing.T, test func(*testing.T, *operatorRig)) {
	t.Parallel()

	synctest.Test(t, func(t *testing.T) {
		test(t, &operatorRig{t: t, omni: state.WrapCore(namespaced.NewState(inmem.Build)), woken: map[resource.ID]bool{}})
	})
}

func (r *operatorRig) start() {
	core, logs := observer.New(zap.InfoLevel)
	env := &environment{
		operator:  state.WrapCore(interceptedWrites{CoreState: r.omni, rig: r}),
		metrics:   metrics.New(nil),
		tunnels:   kubespan.NewTunnelState(),
		readPeers: r.readPeers,

		Environment: step.Environment{Logger: zap.New(core), Provider: operatorProvider, Config: config.Config{}.WithDefaults()},
	}
	env.Config.KubeSpan.PeerInterval = r.peerInterval
	env.health = newHealth(env, nil)

	var wg sync.WaitGroup

	ctx, cancel := context.WithCancel(r.t.Context())
	r.stop = func() {
		cancel()
		wg.Wait()
	}

	r.t.Cleanup(r.stop)

	r.logs, r.env = logs, env
	wake := func(id resource.ID) { r.locked(func() { r.woken[id] = true }) }
	r.chooser = startOperator(ctx, &wg, env, wake, wake)

	synctest.Wait()
}

func (r *operatorRig) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()

	do()
}

func (r *operatorRig) intercept(beforeWrite func() error) {
	r.locked(func() { r.beforeWrite = beforeWrite })
}

// save writes as a user does, and lets the controllers react.
func (r *operatorRig) save(res resource.Resource) {
	r.t.Helper()

	if res.Metadata().Version().Equal(resource.VersionUndefined) {
		require.NoError(r.t, r.omni.Create(r.t.Context(), res, state.WithCreateOwner(res.Metadata().Owner())))
	} else {
		require.NoError(r.t, r.omni.Update(r.t.Context(), res, state.WithUpdateOwner(res.Metadata().Owner()), state.WithExpectedPhaseAny()))
	}

	synctest.Wait()
}

func (r *operatorRig) destroy(res resource.Resource) {
	r.t.Helper()

	require.NoError(r.t, r.omni.Destroy(r.t.Context(), res.Metadata(), state.WithDestroyOwner(res.Metadata().Owner())))
	synctest.Wait()
}

func (r *operatorRig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func findInRig[T resource.Resource](r *operatorRig, like T) T {
	r.t.Helper()

	found, err := omnistate.Find(r.t.Context(), r.omni, like)
	require.NoError(r.t, err)

	return found
}

type interceptedWrites struct {
	state.CoreState

	rig *operatorRig
}

func (s interceptedWrites) write(send func() error) error {
	var before func() error

	s.rig.locked(func() {
		before = s.rig.beforeWrite
		s.rig.writes++
	})

	if before != nil {
		if err := before(); err != nil {
			return err
		}
	}

	return send()
}

func (s interceptedWrites) Create(ctx context.Context, res resource.Resource, opts ...state.CreateOption) error {
	return s.write(func() error { return s.CoreState.Create(ctx, res, opts...) })
}

func (s interceptedWrites) Update(ctx context.Context, res resource.Resource, opts ...state.UpdateOption) error {
	return s.write(func() error { return s.CoreState.Update(ctx, res, opts...) })
}

func (s interceptedWrites) Destroy(ctx context.Context, ptr resource.Pointer, opts ...state.DestroyOption) error {
	return s.write(func() error { return s.CoreState.Destroy(ctx, ptr, opts...) })
}
