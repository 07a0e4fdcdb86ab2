// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"slices"
	"sync"
)

// registry is an ordered set of callbacks that may change while they are being called.
type registry[T any] struct {
	items []*T
	mu    sync.Mutex
}

func (r *registry[T]) add(item T) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()

	r.items = append(slices.Clip(r.items), &item)

	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()

		r.items = slices.DeleteFunc(slices.Clone(r.items), func(other *T) bool { return other == &item })
	}
}

func (r *registry[T]) all() []*T {
	r.mu.Lock()
	defer r.mu.Unlock()

	return r.items
}
