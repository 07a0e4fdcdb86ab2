// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnistate

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/channel"
)

// dryWatcher queues the events of a dry run's writes for one watch. The dry run's lock guards it.
type dryWatcher struct {
	wake  chan struct{}
	kind  kindKey
	queue []state.Event
}

func (dryState) Watch(context.Context, resource.Pointer, chan<- state.Event, ...state.WatchOption) error {
	return errors.New("a dry run supports only watches of a whole kind")
}

func (s dryState) WatchKindAggregated(ctx context.Context, kind resource.Kind, ch chan<- []state.Event, opts ...state.WatchKindOption) error {
	return watchInSingles(ctx, s, kind, ch, func(*state.Event) {}, opts...)
}

func (s dryState) WatchKind(ctx context.Context, kind resource.Kind, ch chan<- state.Event, opts ...state.WatchKindOption) error {
	var options state.WatchKindOptions

	for _, opt := range opts {
		opt(&options)
	}

	fromOmni := make(chan state.Event)

	if err := s.inner.WatchKind(ctx, kind, fromOmni, opts...); err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()

	w := &dryWatcher{kind: keyOf(kind), wake: make(chan struct{}, 1)}
	s.watchers[w] = struct{}{}
	written := maps.Clone(s.written[w.kind])

	go func() {
		if options.BootstrapContents {
			relayList(ctx, written, fromOmni, ch)
		}

		s.relayChanges(ctx, w, fromOmni, ch)

		s.mu.Lock()
		defer s.mu.Unlock()

		delete(s.watchers, w)
	}()

	return nil
}

// relayList puts earlier writes in their places in Omni's first list. A runtime's cache relies on the order of the IDs.
func relayList(ctx context.Context, written map[resource.ID]resource.Resource, fromOmni <-chan state.Event, ch chan<- state.Event) {
	ids := slices.Sorted(maps.Keys(written))

	for {
		event, ok := receive(ctx, fromOmni)
		if !ok {
			return
		}

		last := event.Type != state.Created

		for ; len(ids) > 0 && (last || ids[0] <= event.Resource.Metadata().ID()); ids = ids[1:] {
			if res := written[ids[0]]; res != nil {
				channel.SendWithContext(ctx, ch, state.Event{Type: state.Created, Resource: res.DeepCopy()})
			}
		}

		if !overruled(written, event) {
			channel.SendWithContext(ctx, ch, event)
		}

		if last {
			return
		}
	}
}

func (d *DryRun) relayChanges(ctx context.Context, w *dryWatcher, fromOmni <-chan state.Event, ch chan<- state.Event) {
	for {
		var events []state.Event

		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		case event := <-fromOmni:
			events = append(events, event)
		}

		d.mu.Lock()
		events = slices.DeleteFunc(events, func(event state.Event) bool { return overruled(d.written[w.kind], event) })
		events, w.queue = append(w.queue, events...), nil
		d.mu.Unlock()

		for _, event := range events {
			channel.SendWithContext(ctx, ch, event)
		}
	}
}

// overruled reports whether Omni's event is about a resource that has been written, and so no longer counts.
func overruled(written map[resource.ID]resource.Resource, event state.Event) bool {
	if event.Resource == nil {
		return false
	}

	_, found := written[event.Resource.Metadata().ID()]

	return found
}

// publish queues a write's event. The lock must be held.
func (d *DryRun) publish(kind kindKey, event state.Event) {
	for w := range d.watchers {
		if w.kind != kind {
			continue
		}

		w.queue = append(w.queue, state.Event{Type: event.Type, Resource: event.Resource.DeepCopy(), Old: event.Old})

		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}
