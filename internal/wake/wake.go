// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package wake lets things outside Omni wake a COSI QController, which by itself reacts only to resources.
package wake

import (
	"context"
	"sync"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/channel"
)

// Namespace holds wake-ups. It exists only in this process.
const Namespace = "omni-kubespan-local"

// Topic is something that IDs can wait for.
type Topic string

// Waker turns calls into events on a resource type of its own. Wake-ups are merged, never dropped, and never block.
type Waker struct {
	pending map[resource.ID]struct{}
	waiting map[Topic]map[resource.ID]struct{}
	signal  chan struct{}
	// reached is nil unless the waker is paced.
	reached chan struct{}
	typ     resource.Type
	mu      sync.Mutex
}

// New returns a waker. Its name must be unique in a runtime.
func New(name string) *Waker {
	return &Waker{
		typ:     name + ".wakeups.omni-kubespan.dev",
		pending: map[resource.ID]struct{}{},
		waiting: map[Topic]map[resource.ID]struct{}{},
		signal:  make(chan struct{}, 1),
	}
}

// NewPaced returns a waker that sends no wake-ups while its last ones wait in the controller's queue, and merges them meanwhile.
// They would wait behind those anyway, and COSI scans its whole queue at each push. It is for Relay.
func NewPaced(name string) *Waker {
	w := New(name)
	w.reached = make(chan struct{}, 1)

	return w
}

// Reached says that the controller has mapped a wake-up.
func (w *Waker) Reached() {
	select {
	case w.reached <- struct{}{}:
	default:
	}
}

// Input is the mapped input on which the controller gets the woken IDs.
func (w *Waker) Input() controller.Input {
	return controller.Input{Namespace: Namespace, Type: w.typ, Kind: controller.InputQMapped}
}

// Wake wakes an ID.
func (w *Waker) Wake(id resource.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()

	w.wakeLocked(id)
}

// Await wakes the ID once, at the next Notify of the topic. Call it before reading what the topic stands for.
func (w *Waker) Await(topic Topic, id resource.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()

	if w.waiting[topic] == nil {
		w.waiting[topic] = map[resource.ID]struct{}{}
	}

	w.waiting[topic][id] = struct{}{}
}

// Notify wakes all that await the topic.
func (w *Waker) Notify(topic Topic) {
	w.mu.Lock()
	defer w.mu.Unlock()

	for id := range w.waiting[topic] {
		w.wakeLocked(id)
	}

	delete(w.waiting, topic)
}

func (w *Waker) wakeLocked(id resource.ID) {
	w.pending[id] = struct{}{}

	select {
	case w.signal <- struct{}{}:
	default:
	}
}

func (w *Waker) take() []state.Event {
	w.mu.Lock()
	defer w.mu.Unlock()

	events := make([]state.Event, 0, len(w.pending))

	for id := range w.pending {
		events = append(events, state.Event{
			Type:     state.Updated,
			Resource: resource.NewTombstone(resource.NewMetadata(Namespace, w.typ, id, resource.VersionUndefined)),
		})
	}

	w.pending = map[resource.ID]struct{}{}

	return events
}

// Wrap returns a state on which a runtime can watch the waker's type. Unlike an in-memory state, it has no history to overrun.
func (w *Waker) Wrap(inner state.State) state.State {
	return wakingState{State: inner, waker: w}
}

type wakingState struct {
	state.State

	waker *Waker
}

func (s wakingState) WatchKindAggregated(ctx context.Context, kind resource.Kind, ch chan<- []state.Event, opts ...state.WatchKindOption) error {
	if kind.Namespace() != Namespace || kind.Type() != s.waker.typ {
		return s.State.WatchKindAggregated(ctx, kind, ch, opts...)
	}

	go s.waker.deliver(ctx, ch)

	return nil
}

func (w *Waker) deliver(ctx context.Context, ch chan<- []state.Event) {
	await := func(signal <-chan struct{}) bool {
		select {
		case <-ctx.Done():
			return false
		case <-signal:
			return true
		}
	}

	for {
		events := w.take()

		if !channel.SendWithContext(ctx, ch, events) || (w.reached != nil && len(events) > 0 && !await(w.reached)) || !await(w.signal) {
			return
		}
	}
}
