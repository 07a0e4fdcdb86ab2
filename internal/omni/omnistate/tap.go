// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package omnistate wraps the Omni state on which a controller runtime works.
package omnistate

import (
	"context"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/channel"
)

// Tap returns a state that shows each watch event to observe before the runtime gets it.
// An index that is built there needs no watch of its own, and is never behind the runtime's cache.
//
// A watch that starts with a list returns only once that has come. A list is one message, which takes several times
// its size to decode, so those of a runtime's kinds should come one after another.
func Tap(inner state.State, observe func(state.Event)) state.State {
	return tappedState{State: inner, observe: observe}
}

type tappedState struct {
	state.State

	observe func(state.Event)
}

func (s tappedState) WatchKindAggregated(ctx context.Context, kind resource.Kind, ch chan<- []state.Event, opts ...state.WatchKindOption) error {
	tapped := make(chan []state.Event)

	if err := s.State.WatchKindAggregated(ctx, kind, tapped, opts...); err != nil {
		return err
	}

	arrived := make(chan struct{})
	markArrived := sync.OnceFunc(func() { close(arrived) })

	go func() {
		defer markArrived()

		for {
			var events []state.Event

			select {
			case <-ctx.Done():
				return
			case events = <-tapped:
			}

			for _, event := range events {
				s.observe(event)
			}

			markArrived()

			if !channel.SendWithContext(ctx, ch, events) {
				return
			}
		}
	}()

	var options state.WatchKindOptions

	for _, opt := range opts {
		opt(&options)
	}

	if options.BootstrapContents {
		<-arrived
	}

	return nil
}
