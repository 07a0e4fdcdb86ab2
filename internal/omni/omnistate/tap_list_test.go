// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnistate_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
)

// handFedWatch sends only what the test sends.
type handFedWatch struct {
	state.State

	events chan<- []state.Event
}

func (w *handFedWatch) WatchKindAggregated(_ context.Context, _ resource.Kind, ch chan<- []state.Event, _ ...state.WatchKindOption) error {
	w.events = ch

	return nil
}

func TestTapTakesOneListAtATime(t *testing.T) {
	for name, tc := range map[string]struct {
		// release is nil where the watch must not wait.
		release func(*handFedWatch, context.CancelFunc)
	}{
		"no list":   {},
		"list":      {func(w *handFedWatch, _ context.CancelFunc) { w.events <- []state.Event{{Type: state.Bootstrapped}} }},
		"error":     {func(w *handFedWatch, _ context.CancelFunc) { w.events <- []state.Event{{Type: state.Errored}} }},
		"cancelled": {func(_ *handFedWatch, cancel context.CancelFunc) { cancel() }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()

				inner, returned := &handFedWatch{}, make(chan error, 1)

				// Nobody receives, as a runtime does not until all its watches stand.
				go func() {
					returned <- omnistate.Tap(inner, func(state.Event) {}).
						WatchKindAggregated(ctx, nil, make(chan []state.Event), state.WithBootstrapContents(tc.release != nil))
				}()

				if tc.release != nil {
					synctest.Wait()
					assert.Empty(t, returned)
					tc.release(inner, cancel)
				}

				assert.NoError(t, <-returned)
			})
		})
	}
}
