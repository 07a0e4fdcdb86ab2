// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"cmp"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
)

// level is a depth in the tree.
type level uint8

const (
	levelCluster level = iota + 1
	levelSet
	levelMachine
	levelRequest
)

type key struct {
	id    resource.ID
	level level
}

// source is the resource that an entry came from.
type source struct {
	typ resource.Type
	id  resource.ID
}

type factKind uint8

const (
	factUser factKind = iota
	factPeer
	factOurs
	factVersion
	factExposed
)

// fact is what an entry adds to its cluster. A cluster has few different ones, however many machines it has.
type fact struct {
	// patch names a user's patch for a cluster or a set.
	patch   resource.ID
	version talosconfig.Version
	forms   talosconfig.Forms
	// deletes are the forms that a user's patch removes after the cluster's patch is applied.
	deletes talosconfig.Forms
	kind    factKind
}

// entry is what one resource says about one node.
type entry struct {
	from source
	at   key
	fact fact
	// enabled and order, which is that of Omni's scopes, are for patches.
	enabled talosconfig.Switch
	order   uint8
}

type tally struct {
	fact  fact
	count int
}

// node is a cluster, a machine set, a machine or a machine request.
type node struct {
	parent   *node
	children map[*node]struct{}
	// The parent is the first of these that is set.
	assigned, presumed key

	key     key
	entries []*entry
	// totals count the facts of this node and all below it.
	totals []tally
}

// tree sums up facts by cluster. Events come in any order, so a node exists for as long as anything refers to it.
type tree struct {
	nodes    map[key]*node
	bySource map[source][]*entry
	// touched is called for each cluster whose facts may have changed.
	touched func(cluster resource.ID)
}

func (t *tree) node(k key) *node {
	if t.nodes[k] == nil {
		t.nodes[k] = &node{key: k}
	}

	return t.nodes[k]
}

func (t *tree) prune(n *node) {
	if len(n.entries) == 0 && len(n.children) == 0 && n.parent == nil {
		delete(t.nodes, n.key)
	}
}

// put replaces what a resource says, and returns the old and the new entries if they differ.
func (t *tree) put(from source, entries ...*entry) []*entry {
	old := t.bySource[from]

	for _, e := range entries {
		e.from = from
	}

	if slices.EqualFunc(old, entries, func(a, b *entry) bool { return *a == *b }) {
		return nil
	}

	for _, e := range entries {
		n := t.node(e.at)
		n.entries = append(n.entries, e)

		t.count(n, e.fact, 1)
	}

	for _, e := range old {
		n := t.node(e.at)
		n.entries = slices.DeleteFunc(n.entries, func(other *entry) bool { return other == e })

		t.count(n, e.fact, -1)
		t.prune(n)
	}

	if t.bySource[from] = entries; len(entries) == 0 {
		delete(t.bySource, from)
	}

	return slices.Concat(old, entries)
}

func (t *tree) count(n *node, f fact, delta int) {
	for ; n != nil; n = n.parent {
		i := slices.IndexFunc(n.totals, func(t tally) bool { return t.fact == f })

		switch {
		case i < 0:
			n.totals = append(n.totals, tally{fact: f, count: delta})
		case n.totals[i].count+delta == 0:
			n.totals = slices.Delete(n.totals, i, i+1)
		default:
			n.totals[i].count += delta
		}

		if n.key.level == levelCluster {
			t.touched(n.key.id)
		}
	}
}

// link lets edit change where a node belongs, and reports whether it has moved.
func (t *tree) link(k key, edit func(*node)) bool {
	n := t.node(k)
	defer t.prune(n)

	edit(n)

	var parent *node

	if to := cmp.Or(n.assigned, n.presumed); to != (key{}) {
		parent = t.node(to)
	}

	if parent == n.parent {
		return false
	}

	for _, total := range n.totals {
		t.count(n.parent, total.fact, -total.count)
		t.count(parent, total.fact, total.count)
	}

	if old := n.parent; old != nil {
		if root := old.root(); root.key.level == levelCluster {
			t.touched(root.key.id)
		}

		delete(old.children, n)
		t.prune(old)
	}

	if n.parent = parent; parent != nil {
		if parent.children == nil {
			parent.children = map[*node]struct{}{}
		}

		parent.children[n] = struct{}{}
	}

	return true
}

func (n *node) root() *node {
	for n.parent != nil {
		n = n.parent
	}

	return n
}

// walk visits the node and all below it, until visit returns false. A nil node has none.
func (n *node) walk(visit func(*node) bool) bool {
	if n == nil {
		return true
	}

	if !visit(n) {
		return false
	}

	for child := range n.children {
		if !child.walk(visit) {
			return false
		}
	}

	return true
}

// keyOf returns the zero key for an empty ID.
func keyOf(l level, id resource.ID) key {
	if id == "" {
		return key{}
	}

	return key{level: l, id: id}
}
