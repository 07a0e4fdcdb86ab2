// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/channel"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// quietPasses is 2 because a reconcile that was under way at a resync may be taken for its answer.
const quietPasses = 2

// Settle waits until the controllers from Embed have passed over each machine and API server endpoint again with no write,
// and returns Writes. A write loop fails the test.
func (e *Env) Settle() int {
	e.t.Helper()

	e.mu.Lock()
	embedded := xslices.Filter(e.embedded, func(c *Embedded) bool { return !c.stopped.Load() })
	e.mu.Unlock()

	require.NotEmpty(e.t, embedded, "a process cannot be asked for a pass: use Embed, or wait for what it does")

	count, passes := e.acceptedWrites(), 0

	e.Wait("the controllers to come to rest", func() error {
		for _, c := range embedded {
			c.passOver(infra.MachineRequestStatusType)
			c.passOver(resources.NewAPIServerEndpoint(e.Provider, "").Metadata().Type())
		}

		if passes++; e.acceptedWrites() != count {
			count, passes = e.acceptedWrites(), 0
		}

		if passes < quietPasses {
			return fmt.Errorf("their last writes were %v and %v", last(e.OmniWrites(), 3), last(e.KubeProxy.Writes(), 3))
		}

		return nil
	})

	// A loop that has been slowed down is silent too.
	for _, exposure := range e.Exposures() {
		require.False(e.t, HasReason(resources.ReasonBackingOff)(exposure.TypedSpec()), "the controllers did not come to rest: %+v", exposure.TypedSpec())
	}

	return e.Writes()
}

// acceptedWrites leaves out what the stand-in has refused, which each pass rightly tries again.
func (e *Env) acceptedWrites() int {
	return len(xslices.Filter(e.OmniWrites(), func(call sandbox.Call) bool { return call.Err == nil })) + len(e.KubeProxy.Writes())
}

// passOver returns once a reconcile of each resource of a controller's primary type has ended.
func (c *Embedded) passOver(typ resource.Type) {
	c.env.t.Helper()
	c.env.WaitTrue("the first lists", func() bool {
		// Readiness outlasts a reload, and the figures do not.
		_, listed := c.gauge("omni_kubespan_orphaned_services")

		return listed && c.wasReady.Load()
	})

	var (
		logged  = c.logs.Len()
		resent  []*resource.Metadata
		watched bool
	)

	c.env.WaitTrue("a watch of "+typ, func() bool {
		resent, watched = c.state.resync(typ)

		return watched
	})

	for _, md := range resent {
		c.waitReconciled(md, logged)
	}
}

// WaitReconciled waits until a controller has been through the resource once.
func (c *Embedded) WaitReconciled(ptr resource.Pointer) {
	c.env.t.Helper()
	c.waitReconciled(ptr, 0)
}

func (c *Embedded) waitReconciled(ptr resource.Pointer, afterLines int) {
	c.env.t.Helper()

	// COSI logs the end of each reconcile with these fields.
	fields := []zap.Field{zap.String("job", "reconcile"), zap.String("type", ptr.Type()), zap.String("id", ptr.ID())}

	c.env.WaitTrue("a reconcile of "+ptr.ID(), func() bool {
		return slices.ContainsFunc(c.logs.All()[afterLines:], func(entry observer.LoggedEntry) bool {
			lacks := func(field zap.Field) bool { return !slices.ContainsFunc(entry.Context, field.Equals) }

			return strings.HasPrefix(entry.Message, "reconcile ") && !slices.ContainsFunc(fields, lacks)
		})
	})
}

// resyncingState can have its watches deliver what they know once more, like a Kubernetes informer. Nothing is written for that.
type resyncingState struct {
	state.State

	watches []*resyncingWatch
	mu      sync.Mutex
}

type resyncingWatch struct {
	ended    <-chan struct{}
	requests chan chan []*resource.Metadata
	typ      resource.Type
}

func (s *resyncingState) WatchKind(ctx context.Context, kind resource.Kind, ch chan<- state.Event, opts ...state.WatchKindOption) error {
	upstream := make(chan state.Event)

	if err := s.State.WatchKind(ctx, kind, upstream, opts...); err != nil {
		return err
	}

	watch := &resyncingWatch{typ: kind.Type(), ended: ctx.Done(), requests: make(chan chan []*resource.Metadata)}

	go watch.forward(ctx, upstream, ch)

	s.mu.Lock()
	defer s.mu.Unlock()

	s.watches = append(s.watches, watch)

	return nil
}

// resync returns the resources that are delivered again, or false if the type is not watched.
func (s *resyncingState) resync(typ resource.Type) (resent []*resource.Metadata, watched bool) {
	s.mu.Lock()
	watches := xslices.Filter(s.watches, func(watch *resyncingWatch) bool { return watch.typ == typ })
	s.mu.Unlock()

	for _, watch := range watches {
		answer := make(chan []*resource.Metadata, 1)

		select {
		case watch.requests <- answer:
			resent, watched = append(resent, <-answer...), true
		case <-watch.ended:
		}
	}

	return resent, watched
}

func (w *resyncingWatch) forward(ctx context.Context, upstream <-chan state.Event, ch chan<- state.Event) {
	known := map[resource.ID]resource.Resource{}

	for {
		select {
		case <-ctx.Done():
			return
		case answer := <-w.requests:
			answer <- xslices.Map(slices.Collect(maps.Values(known)), resource.Resource.Metadata)

			for _, res := range known {
				channel.SendWithContext(ctx, ch, state.Event{Type: state.Updated, Resource: res.DeepCopy(), Old: res.DeepCopy()})
			}
		case event := <-upstream:
			switch event.Type {
			case state.Created, state.Updated:
				known[event.Resource.Metadata().ID()] = event.Resource.DeepCopy()
			case state.Destroyed:
				delete(known, event.Resource.Metadata().ID())
			default:
			}

			channel.SendWithContext(ctx, ch, event)
		}
	}
}
