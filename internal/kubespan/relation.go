// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"iter"
	"maps"

	"github.com/cosi-project/runtime/pkg/resource"
)

// put sets a key, or deletes it if the value is zero. It reports whether that changed anything.
func put[K, V comparable](m map[K]V, key K, value V) bool {
	var zero V

	changed := m[key] != value

	if value == zero {
		delete(m, key)
	} else {
		m[key] = value
	}

	return changed
}

// relation says what each thing belongs to, and what belongs to each.
type relation[K comparable] struct {
	parent   map[K]resource.ID
	children map[resource.ID]map[K]struct{}
}

func newRelation[K comparable]() relation[K] {
	return relation[K]{parent: map[K]resource.ID{}, children: map[resource.ID]map[K]struct{}{}}
}

// move gives a child to a parent, or to none if that is empty. It returns the one before.
func (r relation[K]) move(child K, parent resource.ID) resource.ID {
	before := r.parent[child]
	if !put(r.parent, child, parent) {
		return before
	}

	if delete(r.children[before], child); len(r.children[before]) == 0 {
		delete(r.children, before)
	}

	if parent != "" {
		if r.children[parent] == nil {
			r.children[parent] = map[K]struct{}{}
		}

		r.children[parent][child] = struct{}{}
	}

	return before
}

func (r relation[K]) in(parent resource.ID) iter.Seq[K] {
	return maps.Keys(r.children[parent])
}
