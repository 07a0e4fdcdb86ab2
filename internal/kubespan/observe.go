// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/api/omni/specs"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Kinds returns the kinds whose events make up a view.
func Kinds(provider resources.Provider) []resource.Kind {
	return []resource.Kind{
		omni.NewCluster("").Metadata(),
		omni.NewMachineSet("").Metadata(),
		omni.NewMachineSetNode("", omni.NewMachineSet("")).Metadata(),
		omni.NewMachineStatus("").Metadata(),
		omni.NewConfigPatch("").Metadata(),
		infra.NewMachineRequest("").Metadata(),
		infra.NewMachineRequestStatus("").Metadata(),
		infra.NewConfigPatchRequest("").Metadata(),
		resources.NewKubeSpanExposure(provider, "").Metadata(),
	}
}

// Observe takes in one Created, Updated or Destroyed event.
func (v *View) Observe(event state.Event) {
	v.mu.Lock()
	defer v.unlock()

	md, gone := event.Resource.Metadata(), event.Type == state.Destroyed
	from := source{typ: md.Type(), id: md.ID()}

	// to is where a label points, for as long as the resource exists.
	to := func(l level, name string) key {
		if gone {
			return key{}
		}

		return keyOf(l, label(md, name))
	}

	switch res := event.Resource.(type) {
	case *omni.Cluster:
		v.observeCluster(res, gone)
	case *omni.MachineSet:
		v.move(keyOf(levelSet, md.ID()), func(n *node) { n.assigned = to(levelCluster, omni.LabelCluster) })
	case *omni.MachineSetNode:
		v.move(keyOf(levelMachine, md.ID()), func(n *node) { n.assigned = to(levelSet, omni.LabelMachineSet) })
	case *omni.MachineStatus:
		machine := keyOf(levelMachine, md.ID())

		if v.tree.put(from, versionEntry(machine, res.TypedSpec().Value.GetTalosVersion(), gone)...) != nil {
			v.below(machine, v.countRequest)
			v.below(machine, v.wakeMachine)
		}
	case *infra.MachineRequest:
		if v.requested[md.ID()] = res.TypedSpec().Value.GetTalosVersion(); gone {
			delete(v.requested, md.ID())
			v.tree.put(decisionOf(md.ID()))
		}

		v.moveRequest(md.ID(), func(n *node) { n.presumed = to(levelSet, omni.LabelMachineRequestSet) })
	case *infra.MachineRequestStatus:
		v.moveRequest(md.ID(), func(n *node) {
			if n.assigned = keyOf(levelMachine, res.TypedSpec().Value.GetId()); gone {
				n.assigned = key{}
			}
		})
	case *omni.ConfigPatch:
		v.observePatch(res, gone)
	case *infra.ConfigPatchRequest:
		v.putPatch(md, res.TypedSpec().Value, gone, &entry{at: to(levelRequest, omni.LabelMachineRequest), order: orderMachine})
	case *resources.KubeSpanExposure:
		if spec := res.TypedSpec(); gone || spec.Phase == resources.PhaseReleasing {
			v.tree.put(from)
			v.tree.put(decisionOf(md.ID()))
		} else if spec.Form != resources.FormUnknown || len(spec.Claims) > 0 {
			v.tree.put(from, exposedEntry(md.ID(), spec.Form))
		} else {
			v.tree.put(from)
		}
	}
}

func (v *View) observeCluster(res *omni.Cluster, gone bool) {
	md := res.Metadata()

	switch c := v.touch(md.ID()); {
	case gone:
		c.phase = ClusterAbsent
	case md.Phase() == resource.PhaseRunning:
		c.phase = ClusterRunning
	default:
		c.phase = ClusterDeleting
	}

	v.tree.put(source{typ: md.Type(), id: md.ID()}, versionEntry(keyOf(levelCluster, md.ID()), res.TypedSpec().Value.GetTalosVersion(), gone)...)
}

func (v *View) move(k key, edit func(*node)) {
	if v.tree.link(k, edit) {
		v.below(k, v.wakeMachine)
	}
}

// moveRequest takes the request's machine along: until Omni has put that in a set, it is presumed to be for the one that asked for it.
func (v *View) moveRequest(id resource.ID, edit func(*node)) {
	var before, machine, set key

	v.move(keyOf(levelRequest, id), func(n *node) {
		before = n.assigned

		edit(n)

		machine, set = n.assigned, n.presumed
	})

	if n := v.tree.nodes[before]; n != nil && len(n.children) == 0 {
		v.move(before, func(n *node) { n.presumed = key{} })
	}

	if machine != (key{}) {
		v.move(machine, func(n *node) { n.presumed = set })
	}

	v.countRequest(id)
}

// countRequest counts the version of a request until its machine reports one, as the machine may be upgraded and the request is not.
func (v *View) countRequest(id resource.ID) {
	request, reported := keyOf(levelRequest, id), false

	if n := v.tree.nodes[request]; n != nil {
		_, reported = v.versionOf(n.assigned.id)
	}

	v.tree.put(source{typ: infra.MachineRequestType, id: id}, versionEntry(request, v.requested[id], reported)...)
}

func (v *View) versionOf(machine resource.ID) (talosconfig.Version, bool) {
	if entries := v.tree.bySource[source{typ: omni.MachineStatusType, id: machine}]; len(entries) > 0 {
		return entries[0].fact.version, true
	}

	return talosconfig.Version{}, false
}

func versionEntry(at key, text string, void bool) []*entry {
	version, err := talosconfig.ParseVersion(text)
	if void || err != nil {
		return nil
	}

	return []*entry{{at: at, fact: fact{kind: factVersion, version: version}}}
}

func exposedEntry(request resource.ID, form resources.Form) *entry {
	return &entry{at: keyOf(levelRequest, request), fact: fact{kind: factExposed, forms: talosconfig.FormsOf(form)}}
}

// decisionOf is the source of the form that a machine was last told to have.
func decisionOf(request resource.ID) source {
	return source{typ: "decision", id: request}
}

// Omni applies patches in the order of their scopes.
const (
	orderCluster uint8 = iota
	orderSet
	orderClusterMachine
	orderMachine
)

func (v *View) observePatch(patch *omni.ConfigPatch, gone bool) {
	md := patch.Metadata()
	managed := false

	if id, ok := strings.CutPrefix(md.ID(), resources.ClusterPatchID("")); ok && id != "" {
		managed = resources.IsClusterPatchOwner(md.Owner())

		v.observeHolder(v.touch(id), patch, gone)
	}

	labels := md.Labels()
	machine, forMachine := labels.Get(omni.LabelMachine)
	set, forSet := labels.Get(omni.LabelMachineSet)
	member, forMember := labels.Get(omni.LabelClusterMachine)

	var scopes []*entry

	switch cluster := label(md, omni.LabelCluster); {
	case forMachine:
		scopes = []*entry{{at: keyOf(levelMachine, machine), order: orderMachine}}
	case cluster == "":
	case forSet || forMember:
		scopes = []*entry{{at: keyOf(levelSet, set), order: orderSet}, {at: keyOf(levelMachine, member), order: orderClusterMachine}}
	default:
		scopes = []*entry{{at: keyOf(levelCluster, cluster), order: orderCluster}}
	}

	v.putPatch(md, patch.TypedSpec().Value, gone || managed, scopes...)
}

func (v *View) observeHolder(c *cluster, patch *omni.ConfigPatch, gone bool) {
	md := patch.Metadata()
	c.holder, c.patch, c.patchForm = HeldByUser, nil, resources.FormUnknown

	if c.echo != nil {
		close(c.echo)

		c.echo = nil
	}

	switch {
	case gone:
		c.holder = HeldByNobody

		return
	case md.Owner() == v.provider.ClusterPatchOwner():
		c.holder, c.patch = HeldByUs, patch
	case resources.IsClusterPatchOwner(md.Owner()):
		c.holder = HeldByPeer
	default:
		return
	}

	if summary := summarize(patch.TypedSpec().Value); md.Phase() == resource.PhaseRunning && summary.Enabled == talosconfig.On {
		c.patchForm = summary.Forms.Only()
	}
}

// putPatch files a patch or a patch request under its scopes. Omni stops applying one as soon as it is torn down.
func (v *View) putPatch(md *resource.Metadata, spec *specs.ConfigPatchSpec, void bool, scopes ...*entry) {
	var (
		summary talosconfig.Summary
		entries []*entry
	)

	if !void && md.Phase() == resource.PhaseRunning {
		summary = summarize(spec)
	}

	for _, e := range scopes {
		if e.at == (key{}) || !summary.Forms.Any() {
			continue
		}

		e.fact, e.enabled = fact{kind: v.authorOf(md), forms: summary.Forms}, summary.Enabled

		if e.order <= orderSet {
			e.fact.patch = md.ID()
		}

		if e.order != orderCluster || md.ID() > resources.ClusterPatchID(e.at.id) {
			e.fact.deletes = summary.Deletes
		}

		entries = append(entries, e)
	}

	for _, e := range v.tree.put(source{typ: md.Type(), id: md.ID()}, entries...) {
		if e.fact.kind != factOurs {
			v.below(e.at, v.wakeMachine)
		}
	}
}

// authorOf tells omni-kubespan's machine patches from all others. A user's copy of one has no owner.
func (v *View) authorOf(md *resource.Metadata) factKind {
	provider := resources.Provider(label(md, omni.LabelInfraProviderID))

	switch {
	case md.Owner() == "" || md.ID() != provider.PatchID(label(md, resources.LabelMachineRequest)):
		return factUser
	case provider == v.provider:
		return factOurs
	default:
		return factPeer
	}
}

func summarize(spec *specs.ConfigPatchSpec) talosconfig.Summary {
	buffer, err := spec.GetUncompressedData()
	if err != nil {
		return talosconfig.Summary{}
	}

	defer buffer.Free()

	return talosconfig.Summarize(buffer.Data())
}

func label(md *resource.Metadata, name string) string {
	value, _ := md.Labels().Get(name)

	return value
}
