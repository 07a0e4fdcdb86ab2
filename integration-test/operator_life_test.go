// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// opLife is one run of the controllers in this process, which makes hundreds of restarts affordable.
type opLife struct {
	stop  func()
	ready atomic.Bool
	// written has the types of its writes. A mortal life makes none after its first.
	written []resource.Type
	mortal  bool
	mu      sync.Mutex
}

func (l *opLife) writes() []resource.Type {
	l.mu.Lock()
	defer l.mu.Unlock()

	return slices.Clone(l.written)
}

func (l *opLife) write(typ resource.Type, send func() error) error {
	// Neither is part of a machine's config, and each life begins with a heartbeat.
	if typ == omni.MachineLabelsType || strings.HasPrefix(typ, "ControllerStatuses.") {
		return send()
	}

	l.mu.Lock()
	defer l.mu.Unlock()

	if l.mortal && len(l.written) > 0 {
		return errors.New("the process is dead")
	}

	err := send()
	if err == nil {
		l.written = append(l.written, typ)
	}

	return err
}

// rest waits until the life is ready and has stopped writing. On a loaded machine it may miss a late write, but never invents one.
func (l *opLife) rest(o *harness.Omni) []resource.Type {
	o.WaitTrue("readiness", l.ready.Load)

	count, since := -1, time.Now()

	o.WaitTrue("the end of the writes", func() bool {
		if now := len(l.writes()); now != count {
			count, since = now, time.Now()
		}

		return time.Since(since) > 200*time.Millisecond
	})

	return l.writes()
}

type opLifeState struct {
	state.CoreState

	life *opLife
}

func (s opLifeState) Create(ctx context.Context, res resource.Resource, opts ...state.CreateOption) error {
	return s.life.write(res.Metadata().Type(), func() error { return s.CoreState.Create(ctx, res, opts...) })
}

func (s opLifeState) Update(ctx context.Context, res resource.Resource, opts ...state.UpdateOption) error {
	// A claim is saved unchanged to prove that it exists before it is bound. A life that died of that would never get further.
	if _, isClaim := res.(*resources.AllocatedEndpoint); isClaim && s.life.mortal {
		if stored, err := s.Get(ctx, res.Metadata()); err == nil && resource.Equal(stored, res) {
			return s.CoreState.Update(ctx, res, opts...)
		}
	}

	return s.life.write(res.Metadata().Type(), func() error { return s.CoreState.Update(ctx, res, opts...) })
}

func (s opLifeState) Destroy(ctx context.Context, ptr resource.Pointer, opts ...state.DestroyOption) error {
	return s.life.write(ptr.Type(), func() error { return s.CoreState.Destroy(ctx, ptr, opts...) })
}

func opLive(t *testing.T, id resources.Provider, provider, operator state.State, text string, mortal bool) *opLife {
	t.Helper()

	cfg, err := config.Parse([]byte(text))
	require.NoError(t, err)

	life := &opLife{mortal: mortal}
	opts := controllers.Options{
		State: state.WrapCore(opLifeState{provider, life}), ProviderID: string(id), Config: cfg, OnReady: func(err error) { life.ready.Store(err == nil) },
	}

	if operator != nil {
		opts.OperatorState = state.WrapCore(opLifeState{operator, life})
	}

	var wg sync.WaitGroup

	ctx, cancel := context.WithCancel(t.Context())
	life.stop = func() { cancel(); wg.Wait() }

	wg.Go(func() { assert.NoError(t, controllers.Run(ctx, opts)) })
	t.Cleanup(life.stop)

	return life
}
