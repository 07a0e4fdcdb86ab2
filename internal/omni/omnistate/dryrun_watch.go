// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnistate

import (
	"context"
	"errors"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/channel"
)

// dryWatcher merges Omni's events with those of a dry run's writes. The dry run's lock guards it.
type dryWatcher struct {
	wake chan struct{}
	kind kindKey
	// listed holds Omni's first list back until it is complete, so that the writes can be put over it.
	listed  []resource.Resource
	queue   []state.Event
	listing bool
}

var errDryWatch = errors.New("a dry run supports only aggregated watches of a whole kind")

func (dryState) Watch(context.Context, resource.Pointer, chan<- state.Event, ...state.WatchOption) error {
	return errDryWatch
}

func (dryState) WatchKind(context.Context, resource.Kind, chan<- state.Event, ...state.WatchKindOption) error {
	return errDryWatch
}

func (s dryState) WatchKindAggregated(ctx context.Context, kind resource.Kind, ch chan<- []state.Event, opts ...state.WatchKindOption) error {
	var options state.WatchKindOptions

	for _, opt := range opts {
		opt(&options)
	}

	fromOmni := make(chan []state.Event)

	if err := s.inner.WatchKindAggregated(ctx, kind, fromOmni, opts...); err != nil {
		return err
	}

	w := &dryWatcher{kind: keyOf(kind), listing: options.BootstrapContents, wake: make(chan struct{}, 1)}

	s.mu.Lock()
	s.watchers[w] = struct{}{}
	s.mu.Unlock()

	go func() {
		defer func() {
			s.mu.Lock()
			delete(s.watchers, w)
			s.mu.Unlock()
		}()

		for {
			var events []state.Event

			select {
			case <-ctx.Done():
				return
			case <-w.wake:
			case events = <-fromOmni:
			}

			if events = s.merge(w, events); len(events) > 0 && !channel.SendWithContext(ctx, ch, events) {
				return
			}
		}
	}()

	return nil
}

// merge returns what the watcher is to get next. Once a resource has been written, Omni's events on it no longer count.
func (d *DryRun) merge(w *dryWatcher, fromOmni []state.Event) []state.Event {
	d.mu.Lock()
	defer d.mu.Unlock()

	events := w.queue
	w.queue = nil

	for _, event := range fromOmni {
		switch event.Type {
		case state.Created, state.Updated, state.Destroyed:
			if w.listing {
				w.listed = append(w.listed, event.Resource)
			} else if _, written := d.written[w.kind][event.Resource.Metadata().ID()]; !written {
				events = append(events, event)
			}
		case state.Bootstrapped:
			for _, res := range d.overlay(w.kind, w.listed) {
				events = append(events, state.Event{Type: state.Created, Resource: res})
			}

			events, w.listed, w.listing = append(events, event), nil, false
		case state.Errored, state.Noop:
			events = append(events, event)
		}
	}

	return events
}

// publish queues a write's event. The lock must be held.
func (d *DryRun) publish(kind kindKey, event state.Event) {
	for w := range d.watchers {
		if w.kind != kind || w.listing {
			continue
		}

		w.queue = append(w.queue, state.Event{Type: event.Type, Resource: event.Resource.DeepCopy(), Old: event.Old})

		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}
