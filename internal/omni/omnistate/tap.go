// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package omnistate wraps the Omni state on which a controller runtime works.
package omnistate

import (
	"context"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Tap returns a state that shows each watch event to observe before the runtime gets it.
// An index that is built there needs no watch of its own, and is never behind the runtime's cache.
//
// Its watches are streamed, and leave out the text of others' patch requests, so that their size fills neither a message nor the cache.
func Tap(inner state.State, observe func(state.Event)) state.State {
	return tappedState{State: inner, observe: observe}
}

type tappedState struct {
	state.State

	observe func(state.Event)
}

func (s tappedState) WatchKindAggregated(ctx context.Context, kind resource.Kind, ch chan<- []state.Event, opts ...state.WatchKindOption) error {
	return watchInSingles(ctx, s.State, kind, ch, func(event *state.Event) {
		if patch, ok := event.Resource.(*infra.ConfigPatchRequest); ok && !hasOurLabel(patch.Metadata()) {
			event.Resource = infra.NewConfigPatchRequest("")
			*event.Resource.Metadata() = *patch.Metadata()
		}

		s.observe(*event)
	}, opts...)
}

func hasOurLabel(md *resource.Metadata) bool {
	return slices.ContainsFunc(md.Labels().Keys(), func(key string) bool { return strings.HasPrefix(key, resources.LabelPrefix) })
}
