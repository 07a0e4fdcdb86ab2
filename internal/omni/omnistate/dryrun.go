// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnistate

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/siderolabs/gen/channel"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// DryRun logs each write and keeps it in memory, where Get and watches find it in place of Omni's resource.
// Controllers act on each other's writes, so without that a dry run would stop short of the cluster's patch, and misreport the machine's.
type DryRun struct {
	logger *zap.Logger
	// written has nil for a resource that would be gone.
	written  map[kindKey]map[resource.ID]resource.Resource
	watchers map[*dryWatcher]struct{}
	mu       sync.Mutex
}

type kindKey struct {
	namespace resource.Namespace
	typ       resource.Type
}

func keyOf(kind resource.Kind) kindKey {
	return kindKey{kind.Namespace(), kind.Type()}
}

// NewDryRun returns a dry run with no writes yet.
func NewDryRun(logger *zap.Logger) *DryRun {
	return &DryRun{logger: logger, written: map[kindKey]map[resource.ID]resource.Resource{}, watchers: map[*dryWatcher]struct{}{}}
}

// Wrap returns a state that only reads the given one. All states of one dry run see each other's writes.
func (d *DryRun) Wrap(inner state.State) state.State {
	return state.WrapCore(dryState{DryRun: d, inner: inner})
}

// dryState does not embed the state, so that a method which COSI adds can never write through.
type dryState struct {
	*DryRun

	inner state.CoreState
}

func (s dryState) Get(ctx context.Context, ptr resource.Pointer, opts ...state.GetOption) (resource.Resource, error) {
	s.mu.Lock()
	res, written := s.written[keyOf(ptr)][ptr.ID()]
	s.mu.Unlock()

	switch {
	case !written:
		return s.inner.Get(ctx, ptr, opts...)
	case res == nil:
		return nil, inmem.ErrNotFound(ptr)
	default:
		return res.DeepCopy(), nil
	}
}

// List shows no writes. A runtime lists the kinds that we write from its cache, which the watch fills.
func (s dryState) List(ctx context.Context, kind resource.Kind, opts ...state.ListOption) (resource.List, error) {
	return s.inner.List(ctx, kind, opts...)
}

func (s dryState) Create(ctx context.Context, res resource.Resource, opts ...state.CreateOption) error {
	var options state.CreateOptions

	for _, opt := range opts {
		opt(&options)
	}

	return s.write(ctx, res.Metadata(), func(old resource.Resource) (resource.Resource, error) {
		if old != nil {
			return nil, inmem.ErrAlreadyExists(res.Metadata())
		}

		res.Metadata().SetVersion(resource.VersionUndefined.Next())
		err := res.Metadata().SetOwner(options.Owner)

		return res.DeepCopy(), err
	})
}

func (s dryState) Update(ctx context.Context, res resource.Resource, _ ...state.UpdateOption) error {
	md := res.Metadata()

	return s.write(ctx, md, func(old resource.Resource) (resource.Resource, error) {
		switch {
		case old == nil:
			return nil, inmem.ErrNotFound(md)
		case !old.Metadata().Version().Equal(md.Version()):
			return nil, inmem.ErrVersionConflict(md, md.Version(), old.Metadata().Version())
		}

		md.SetVersion(md.Version().Next())
		md.SetUpdated(time.Now())

		// Omni never hears of the teardown, and so would never let go.
		if md.Phase() == resource.PhaseTearingDown {
			md.Finalizers().Set(nil)
		}

		return res.DeepCopy(), nil
	})
}

func (s dryState) Destroy(ctx context.Context, ptr resource.Pointer, _ ...state.DestroyOption) error {
	return s.write(ctx, ptr, func(old resource.Resource) (resource.Resource, error) {
		if old == nil {
			return nil, inmem.ErrNotFound(ptr)
		}

		return nil, nil //nolint:nilnil // it is gone
	})
}

// write replaces a resource by what change makes of it. On either side, nil means that there is none.
func (s dryState) write(ctx context.Context, ptr resource.Pointer, change func(old resource.Resource) (resource.Resource, error)) error {
	old, err := s.Get(ctx, ptr)
	if err != nil && !state.IsNotFoundError(err) {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()

	kind := keyOf(ptr)

	if latest, written := s.written[kind][ptr.ID()]; written {
		old = latest
	}

	res, err := change(old)
	if err != nil {
		return err
	}

	if s.written[kind] == nil {
		s.written[kind] = map[resource.ID]resource.Resource{}
	}

	s.written[kind][ptr.ID()] = res

	event := state.Event{Type: state.Updated, Resource: res, Old: old}

	switch {
	case old == nil:
		event.Type = state.Created
	case res == nil:
		event = state.Event{Type: state.Destroyed, Resource: old}
	}

	s.report(event)
	s.publish(kind, event)

	return nil
}

// report logs what a person would look for in each type. The steps of our own bookkeeping are for the debug level.
func (d *DryRun) report(event state.Event) {
	md := event.Resource.Metadata()
	plural, _, _ := strings.Cut(md.Type(), ".")
	singular := strings.NewReplacer("Patches.", "Patch", "Labels.", "Labels", "s.", "").Replace(plural + ".")
	fields := []zap.Field{zap.String("type", singular), zap.String("id", md.ID())}
	level := zap.InfoLevel

	switch res := event.Resource.(type) {
	case Patch:
		fields = append(fields, zap.ByteString("patch", PatchData(res)))

		if old, ok := event.Old.(Patch); ok {
			if fields = append(fields, zap.ByteString("was", PatchData(old))); bytes.Equal(PatchData(res), PatchData(old)) {
				level = zap.DebugLevel
			}
		}
	case *omni.MachineLabels:
		fields = append(fields, zap.Any("labels", md.Labels().Raw()))

		if event.Type == state.Updated && md.Phase() == resource.PhaseTearingDown {
			level = zap.DebugLevel
		}
	case *resources.AllocatedEndpoint:
		fields = append(fields, zap.String("machine", res.TypedSpec().MachineRequest), zap.Stringers("endpoints", res.TypedSpec().Endpoints))
	default:
		if event.Type == state.Updated {
			level = zap.DebugLevel
		}
	}

	verb := map[state.EventType]string{state.Created: "create", state.Updated: "update", state.Destroyed: "delete"}[event.Type]

	d.logger.Log(level, "would "+verb, fields...)
}

// dryWatcher queues the events of a dry run's writes for one watch. The dry run's lock guards it.
type dryWatcher struct {
	wake  chan struct{}
	kind  kindKey
	queue []state.Event
}

func (dryState) Watch(context.Context, resource.Pointer, chan<- state.Event, ...state.WatchOption) error {
	return errors.New("a dry run supports only watches of a whole kind")
}

func (dryState) WatchKindAggregated(context.Context, resource.Kind, chan<- []state.Event, ...state.WatchKindOption) error {
	return errors.New("a dry run supports aggregated watches only through Tap")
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
