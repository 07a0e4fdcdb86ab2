// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"cmp"
	"iter"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// level is what a patch can be for. Omni applies patches in this order.
type level uint8

const (
	levelCluster level = iota
	levelSet
	levelClusterMachine
	levelMachine
	levelRequest
)

// scope is one cluster, machine set, machine or machine request.
type scope struct {
	id    resource.ID
	level level
}

func clusterScope(id resource.ID) scope { return scope{id, levelCluster} }
func setScope(id resource.ID) scope     { return scope{id, levelSet} }
func machineScope(id resource.ID) scope { return scope{id, levelMachine} }
func requestScope(id resource.ID) scope { return scope{id, levelRequest} }

type author uint8

const (
	byUser author = iota
	// byPeer is the omni-kubespan of another provider.
	byPeer
	byUs
)

type patchKey struct {
	typ resource.Type
	id  resource.ID
}

// patch is what a ConfigPatch or a patch request says about KubeSpan in one scope.
type patch struct {
	patchKey
	talosconfig.Summary

	at     scope
	order  level
	author author
}

// scopesOf returns where a ConfigPatch applies, as Omni reads its labels.
func scopesOf(md *resource.Metadata) []patch {
	machine, forMachine := md.Labels().Get(omni.LabelMachine)
	set, forSet := md.Labels().Get(omni.LabelMachineSet)
	member, forMember := md.Labels().Get(omni.LabelClusterMachine)

	switch cluster := label(md, omni.LabelCluster); {
	case forMachine:
		return []patch{{at: machineScope(machine), order: levelMachine}}
	case cluster == "":
		return nil
	case forSet || forMember:
		return []patch{{at: setScope(set), order: levelSet}, {at: machineScope(member), order: levelClusterMachine}}
	default:
		return []patch{{at: clusterScope(cluster), order: levelCluster}}
	}
}

// saying fills in what a patch says in each of its scopes. One that says nothing that concerns us is left out.
func saying(scopes []patch, provider resources.Provider, md *resource.Metadata, summary talosconfig.Summary) []patch {
	var patches []patch

	for _, p := range scopes {
		if p.at.id == "" || summary == (talosconfig.Summary{}) {
			continue
		}

		p.patchKey, p.Summary, p.author = patchKey{md.Type(), md.ID()}, summary, authorOf(provider, md)

		// What is applied before our patch for the cluster deletes nothing of it.
		if p.order == levelCluster && md.ID() <= resources.ClusterPatchID(p.at.id) {
			p.Deletes = talosconfig.Forms{}
		}

		patches = append(patches, p)
	}

	return patches
}

// authorOf tells omni-kubespan's machine patches from all others. A user's copy of one has no owner.
func authorOf(us resources.Provider, md *resource.Metadata) author {
	provider := resources.Provider(label(md, omni.LabelInfraProviderID))

	switch {
	case md.Owner() == "" || md.ID() != provider.PatchID(label(md, resources.LabelMachineRequest)):
		return byUser
	case provider == us:
		return byUs
	default:
		return byPeer
	}
}

type patchIndex struct {
	byKey   map[patchKey][]patch
	byScope map[scope][]patch
}

// put replaces what a resource says, and returns the old and the new if they differ.
func (x patchIndex) put(key patchKey, patches []patch) []patch {
	old := x.byKey[key]
	if slices.Equal(old, patches) {
		return nil
	}

	delete(x.byKey, key)

	for _, p := range old {
		x.byScope[p.at] = slices.DeleteFunc(x.byScope[p.at], func(other patch) bool { return other == p })

		if len(x.byScope[p.at]) == 0 {
			delete(x.byScope, p.at)
		}
	}

	for _, p := range patches {
		x.byKey[key], x.byScope[p.at] = patches, append(x.byScope[p.at], p)
	}

	return slices.Concat(old, patches)
}

// foreign sums up the patches of these scopes that are not ours.
func (x patchIndex) foreign(scopes ...scope) Foreign {
	var (
		patches []patch
		sum     Foreign
	)

	for _, at := range scopes {
		patches = append(patches, x.byScope[at]...)
	}

	slices.SortFunc(patches, func(a, b patch) int { return cmp.Or(cmp.Compare(a.order, b.order), cmp.Compare(a.id, b.id)) })

	for _, p := range patches {
		if p.author != byUs {
			sum.Add(p.id, p.Summary)
		}
	}

	return sum
}

// NetworkOfSet returns what a cluster's patches say for every machine of one of its sets.
func NetworkOfSet(cluster, set resource.ID, patches iter.Seq[*omni.ConfigPatch]) talosconfig.Network {
	x := patchIndex{byKey: map[patchKey][]patch{}, byScope: map[scope][]patch{}}

	for stored := range patches {
		if md := stored.Metadata(); !omnistate.IsVoid(md) {
			x.put(patchKey{md.Type(), md.ID()}, saying(scopesOf(md), "", md, talosconfig.Summarize(omnistate.PatchData(stored))))
		}
	}

	return x.foreign(clusterScope(cluster), setScope(set)).Network
}

func label(md *resource.Metadata, name string) string {
	return md.Labels().Raw()[name]
}
