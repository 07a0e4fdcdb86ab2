// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnistate

import (
	"context"
	"fmt"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/channel"
)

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

// watchInSingles serves an aggregated watch from a plain one, for the reason that Follow gives.
func watchInSingles(ctx context.Context, st state.CoreState, kind resource.Kind, ch chan<- []state.Event, edit func(*state.Event), opts ...state.WatchKindOption) error {
	events := make(chan state.Event)

	if err := st.WatchKind(ctx, kind, events, opts...); err != nil {
		return err
	}

	go func() {
		for {
			event, ok := receive(ctx, events)
			if !ok {
				return
			}

			edit(&event)

			if !channel.SendWithContext(ctx, ch, []state.Event{event}) {
				return
			}
		}
	}()

	return nil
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
