// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package omnistate wraps the Omni state on which a controller runtime works.
package omnistate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/channel"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Tap returns a state that shows each watch event to observe before the runtime gets it.
// An index that is built there needs no watch of its own, and is never behind the runtime's cache.
//
// Its watches are streamed, as in Follow, and leave out the text of others' patch requests, which would fill the cache.
func Tap(inner state.State, observe func(state.Event)) state.State {
	return tappedState{State: inner, observe: observe}
}

type tappedState struct {
	state.State

	observe func(state.Event)
}

func (s tappedState) WatchKindAggregated(ctx context.Context, kind resource.Kind, ch chan<- []state.Event, opts ...state.WatchKindOption) error {
	events := make(chan state.Event)

	if err := s.WatchKind(ctx, kind, events, opts...); err != nil {
		return err
	}

	go func() {
		for event, ok := receive(ctx, events); ok; event, ok = receive(ctx, events) {
			if patch, isPatch := event.Resource.(*infra.ConfigPatchRequest); isPatch && !hasOurLabel(patch.Metadata()) {
				event.Resource = infra.NewConfigPatchRequest("")
				*event.Resource.Metadata() = *patch.Metadata()
			}

			s.observe(event)
			channel.SendWithContext(ctx, ch, []state.Event{event})
		}
	}()

	return nil
}

func hasOurLabel(md *resource.Metadata) bool {
	return slices.ContainsFunc(md.Labels().Keys(), func(key string) bool { return strings.HasPrefix(key, resources.LabelPrefix) })
}

// Follow shows observe each resource of the kinds as Created, calls onListed, and goes on with their changes.
// It returns why it ended: a broken watch, or the context's error.
//
// Each resource comes in a message of its own. An aggregated watch would send a whole list in one, and gRPC takes 32 MiB.
// List would hold them all in memory, and for most types Omni answers it from a cache that lags.
func Follow(ctx context.Context, st state.CoreState, kinds []resource.Kind, observe func(state.Event), onListed func(), opts ...state.WatchKindOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	events := make(chan state.Event)
	opts = append([]state.WatchKindOption{state.WithBootstrapContents(true)}, opts...)

	for _, kind := range kinds {
		if err := st.WatchKind(ctx, kind, events, opts...); err != nil {
			return fmt.Errorf("cannot read %s: %w", kind.Type(), err)
		}
	}

	for unlisted := len(kinds); ; {
		event, ok := receive(ctx, events)
		if !ok {
			return ctx.Err()
		}

		switch event.Type {
		case state.Errored:
			return fmt.Errorf("cannot read %w", event.Error) // the client names the kind
		case state.Bootstrapped:
			if unlisted--; unlisted == 0 {
				onListed()
			}
		case state.Created, state.Updated, state.Destroyed:
			observe(event)
		case state.Noop:
		}
	}
}

// receive reports false once the context has ended.
func receive(ctx context.Context, events <-chan state.Event) (state.Event, bool) {
	select {
	case <-ctx.Done():
		return state.Event{}, false
	case event := <-events:
		return event, true
	}
}
