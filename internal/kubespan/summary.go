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

func (v *View) summary(id resource.ID, c *cluster) Cluster {
	summary := Cluster{ID: id, Phase: c.phase, Holder: c.holder, PatchForm: c.patchForm}

	n := v.tree.nodes[keyOf(levelCluster, id)]
	if n == nil {
		return summary
	}

	summary.Everywhere = foreign(n)

	for _, total := range n.totals {
		switch f := total.fact; f.kind {
		case factUser:
			summary.Anywhere.Add(f.patch, talosconfig.Summary{Forms: f.forms, Deletes: f.deletes})
		case factPeer:
			summary.Peers = summary.Peers.Union(f.forms)
		case factOurs, factExposed:
			summary.Ours, summary.Exposed = summary.Ours.Union(f.forms), summary.Exposed || f.kind == factExposed
		case factVersion:
			if summary.Lowest == (talosconfig.Version{}) || f.version.Before(summary.Lowest) {
				summary.Lowest = f.version
			}
		}
	}

	return summary
}

// foreign sums up the patches at these nodes that are not ours.
func foreign(nodes ...*node) Foreign {
	var (
		patches []*entry
		sum     Foreign
	)

	for _, n := range nodes {
		if n != nil {
			patches = append(patches, n.entries...)
		}
	}

	patches = slices.DeleteFunc(patches, func(e *entry) bool { return e.fact.kind != factUser && e.fact.kind != factPeer })
	slices.SortFunc(patches, func(a, b *entry) int { return cmp.Or(cmp.Compare(a.order, b.order), cmp.Compare(a.from.id, b.from.id)) })

	for _, e := range patches {
		sum.Add(e.from.id, talosconfig.Summary{Forms: e.fact.forms, Deletes: e.fact.deletes, Enabled: e.enabled})
	}

	return sum
}

// relied reports whether the cluster has a machine on which no other patch sets `enabled`. A patch request does not count: Omni applies none.
func (v *View) relied(id resource.ID) bool {
	return !v.tree.nodes[keyOf(levelCluster, id)].walk(func(machine *node) bool {
		if machine.key.level != levelMachine {
			return true
		}

		for n := machine; n != nil; n = n.parent {
			if slices.ContainsFunc(n.entries, func(e *entry) bool { return e.enabled != talosconfig.Unset }) {
				return true
			}
		}

		return false
	})
}
