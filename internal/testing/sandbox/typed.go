// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/channel"
)

// ErrRestored ends the watches on State when the state is restored from a snapshot.
var ErrRestored = errors.New("the state was restored from a snapshot")

// Decode turns a resource in wire form into its type, if this process has registered it.
func Decode(res resource.Resource) (resource.Resource, error) {
	wire, ok := res.(*protobuf.Resource)
	if !ok {
		return res, nil
	}

	return protobuf.UnmarshalResource(wire)
}

// typedState shows the current store as a client sees it: typed where the type is registered.
type typedState struct {
	current *atomic.Pointer[store]
}

func (s typedState) Get(ctx context.Context, ptr resource.Pointer, opts ...state.GetOption) (resource.Resource, error) {
	res, err := s.current.Load().Get(ctx, ptr, opts...)
	if err != nil {
		return nil, err
	}

	var options state.GetOptions

	for _, opt := range opts {
		opt(&options)
	}

	if options.UnmarshalOptions.SkipProtobufUnmarshal {
		return res, nil
	}

	return Decode(res)
}

func (s typedState) List(ctx context.Context, kind resource.Kind, opts ...state.ListOption) (resource.List, error) {
	var options state.ListOptions

	for _, opt := range opts {
		opt(&options)
	}

	list, err := s.current.Load().List(ctx, kind, opts...)
	if err != nil || options.UnmarshalOptions.SkipProtobufUnmarshal {
		return list, err
	}

	for i, res := range list.Items {
		if list.Items[i], err = Decode(res); err != nil {
			return resource.List{}, err
		}
	}

	return list, nil
}

func (s typedState) Create(ctx context.Context, res resource.Resource, opts ...state.CreateOption) error {
	return writeEncoded(res, func(wire resource.Resource) error { return s.current.Load().Create(ctx, wire, opts...) })
}

func (s typedState) Update(ctx context.Context, res resource.Resource, opts ...state.UpdateOption) error {
	return writeEncoded(res, func(wire resource.Resource) error { return s.current.Load().Update(ctx, wire, opts...) })
}

func writeEncoded(res resource.Resource, write func(resource.Resource) error) error {
	wire, err := protobuf.FromResource(res)
	if err != nil {
		return err
	}

	if err = write(wire); err != nil {
		return err
	}

	*res.Metadata() = *wire.Metadata()

	return nil
}

func (s typedState) Destroy(ctx context.Context, ptr resource.Pointer, opts ...state.DestroyOption) error {
	return s.current.Load().Destroy(ctx, ptr, opts...)
}

func (s typedState) Watch(ctx context.Context, ptr resource.Pointer, out chan<- state.Event, opts ...state.WatchOption) error {
	return relay(ctx, s.current.Load(), out, decodeEvent, restoredEvent(), func(from *store, in chan<- state.Event) error {
		return from.Watch(ctx, ptr, in, opts...)
	})
}

func (s typedState) WatchKind(ctx context.Context, kind resource.Kind, out chan<- state.Event, opts ...state.WatchKindOption) error {
	return relay(ctx, s.current.Load(), out, decodeEvent, restoredEvent(), func(from *store, in chan<- state.Event) error {
		return from.WatchKind(ctx, kind, in, opts...)
	})
}

func (s typedState) WatchKindAggregated(ctx context.Context, kind resource.Kind, out chan<- []state.Event, opts ...state.WatchKindOption) error {
	decodeAll := func(events []state.Event) []state.Event {
		for i := range events {
			events[i] = decodeEvent(events[i])
		}

		return events
	}

	return relay(ctx, s.current.Load(), out, decodeAll, []state.Event{restoredEvent()}, func(from *store, in chan<- []state.Event) error {
		return from.WatchKindAggregated(ctx, kind, in, opts...)
	})
}

func relay[E any](ctx context.Context, from *store, out chan<- E, decode func(E) E, restored E, watch func(*store, chan<- E) error) error {
	in := make(chan E)

	if err := watch(from, in); err != nil {
		return err
	}

	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-from.replaced:
				channel.SendWithContext(ctx, out, restored)

				return
			case event := <-in:
				channel.SendWithContext(ctx, out, decode(event))
			}
		}
	}()

	return nil
}

func restoredEvent() state.Event {
	return state.Event{Type: state.Errored, Error: ErrRestored}
}

func decodeEvent(event state.Event) state.Event {
	var newErr, oldErr error

	event.Resource, newErr = Decode(event.Resource)
	event.Old, oldErr = Decode(event.Old)

	if err := errors.Join(newErr, oldErr); err != nil {
		return state.Event{Type: state.Errored, Error: err}
	}

	return event
}
