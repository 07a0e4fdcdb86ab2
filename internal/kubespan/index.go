// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package kubespan decides how KubeSpan is turned on: in which of Talos's two forms, and by which patch.
//
// With the operator key, an Index boils Omni's resources down to a ClusterSummary for each cluster. The cluster's patch
// and its machines' patches are both decided on that summary, and must never have different forms. So each side first
// announces its write and then looks at the other's: a machine reserves its form in the summary and then reads the
// PatchStatus; the cluster's patch controller sets the PatchStatus and then reads the summary. One of them always gives way.
package kubespan

import (
	"strings"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// localHistory is how far a watch of the local resources may fall behind before it breaks.
const localHistory = 4096

// Index keeps the ClusterSummaries current. It is built from watch events alone, since Omni's reads of these types lag,
// and never keeps the text of a user's patch. It is safe for concurrent use. It makes no summary before a Chooser connects.
type Index struct {
	provider    resources.Provider
	enable      config.Enable
	wakeMachine func(request resource.ID)
	wakeSet     func(machineSet resource.ID)
	local       state.State

	mu sync.Mutex
	// events counts those observed.
	events int
	listed bool

	// What Omni has.
	clusters  map[resource.ID]clusterRecord
	initial   map[resource.ID]talosconfig.Version // by cluster
	clusterOf relation[resource.ID]               // by machine set
	assigned  map[resource.ID]resource.ID         // the machine set, by machine
	versions  map[resource.ID]talosconfig.Version // by machine
	stages    map[resource.ID]Stage               // by machine
	machineOf relation[resource.ID]               // by request
	requests  map[resource.ID]requestRecord
	patches   patchIndex
	forwards  map[resource.ID][]forward // by ConfigPatch

	// The forms that our machines have by their exposures, and those that they are about to get, by request.
	recorded, reserved map[resource.ID]formUse

	// setOf has the machines and requests of each set, and stale the clusters whose summaries are yet to be written.
	setOf relation[scope]
	stale map[resource.ID]struct{}
}

type clusterRecord struct {
	stored    *omni.ConfigPatch
	left      *omni.ConfigPatch
	patchForm resources.Form
	version   talosconfig.Version
	revision  int
	holder    Holder
	phase     ClusterPhase
}

type requestRecord struct {
	set     resource.ID
	version talosconfig.Version
	ours    bool
}

type formUse struct {
	// set stands in for that of a request which the provider key has seen first.
	set     resource.ID
	forms   talosconfig.Forms
	exposed bool
}

// NewIndex returns an empty index. It calls wakeMachine, which must not block, for a request whose setup should be chosen anew.
// It calls wakeSet likewise for a machine set in which an APIServerForm may have changed.
func NewIndex(provider resources.Provider, enable config.Enable, wakeMachine, wakeSet func(resource.ID)) *Index {
	return &Index{
		provider:    provider,
		enable:      enable,
		wakeMachine: wakeMachine,
		wakeSet:     wakeSet,
		local:       newLocalState(LocalNamespace),
		clusters:    map[resource.ID]clusterRecord{},
		initial:     map[resource.ID]talosconfig.Version{},
		clusterOf:   newRelation[resource.ID](),
		assigned:    map[resource.ID]resource.ID{},
		versions:    map[resource.ID]talosconfig.Version{},
		stages:      map[resource.ID]Stage{},
		machineOf:   newRelation[resource.ID](),
		requests:    map[resource.ID]requestRecord{},
		patches:     patchIndex{byKey: map[patchKey][]patch{}, byScope: map[scope][]patch{}},
		forwards:    map[resource.ID][]forward{},
		recorded:    map[resource.ID]formUse{},
		reserved:    map[resource.ID]formUse{},
		setOf:       newRelation[scope](),
		stale:       map[resource.ID]struct{}{},
	}
}

func newLocalState(namespace resource.Namespace) state.State {
	return state.WrapCore(inmem.NewStateWithOptions(inmem.WithHistoryMaxCapacity(localHistory))(namespace))
}

// Wrap returns Omni's state together with the local resources.
func (x *Index) Wrap(omniState state.State) state.State {
	return WithLocal(omniState, LocalNamespace, x.local)
}

// WithLocal returns Omni's state with one namespace taken from another.
func WithLocal(omniState state.State, localNamespace resource.Namespace, localState state.State) state.State {
	return state.WrapCore(namespaced.NewState(func(namespace resource.Namespace) state.CoreState {
		if namespace == localNamespace {
			return localState
		}

		return omniState
	}))
}

// Kinds returns the kinds whose events the index needs.
func (x *Index) Kinds() []resource.Kind {
	return []resource.Kind{
		omni.NewCluster("").Metadata(),
		omni.NewClusterConfigVersion("").Metadata(),
		omni.NewMachineSet("").Metadata(),
		omni.NewMachineSetNode("", omni.NewMachineSet("")).Metadata(),
		omni.NewMachineStatus("").Metadata(),
		omni.NewConfigPatch("").Metadata(),
		infra.NewMachineRequest("").Metadata(),
		infra.NewMachineRequestStatus("").Metadata(),
		infra.NewConfigPatchRequest("").Metadata(),
		resources.NewKubeSpanExposure(x.provider, "").Metadata(),
		NewPatchStatus("").Metadata(),
	}
}

// Observe takes in one Created, Updated or Destroyed event.
func (x *Index) Observe(event state.Event) {
	md, exists := event.Resource.Metadata(), event.Type != state.Destroyed
	id := md.ID()

	// Outside the lock, as a patch may be large.
	var says talosconfig.Summary

	if text, ok := event.Resource.(omnistate.Patch); ok && exists && !omnistate.IsVoid(md) {
		says = talosconfig.Summarize(omnistate.PatchData(text))
	}

	forwards := forwardsOf(x.provider, event.Resource)

	x.mu.Lock()
	defer x.mu.Unlock()
	defer x.publish()

	x.events++

	switch res := event.Resource.(type) {
	case *omni.Cluster:
		x.observeCluster(res, exists)
	case *omni.ClusterConfigVersion:
		x.observeInitialTalos(id, onlyIf(exists, versionOf(res.TypedSpec().Value.GetVersion())))
	case *omni.MachineSet:
		x.observeSet(id, onlyIf(exists, label(md, omni.LabelCluster)))
	case *omni.MachineSetNode:
		if put(x.assigned, id, onlyIf(exists, label(md, omni.LabelMachineSet))) {
			x.changed(machineScope(id))
		}
	case *omni.MachineStatus:
		x.observeMachine(res, exists)
	case *infra.MachineRequest:
		x.observeRequest(res, exists)
	case *infra.MachineRequestStatus:
		machine := onlyIf(exists, res.TypedSpec().Value.GetId())

		if before := x.machineOf.move(id, machine); before != machine {
			x.invalidate(machineScope(before))
			x.changed(requestScope(id))
		}
	case *omni.ConfigPatch:
		if delete(x.forwards, id); exists && len(forwards) > 0 {
			x.forwards[id] = forwards
		}

		x.observePatch(res, exists, says)
	case *infra.ConfigPatchRequest:
		x.putPatch(md, says, []patch{{at: requestScope(label(md, omni.LabelMachineRequest)), order: levelMachine}})
	case *resources.KubeSpanExposure:
		x.observeExposure(res, exists)
	case *PatchStatus:
		if !exists || res.TypedSpec().Replacing == 0 {
			x.wake(clusterScope(id))
		}
	}
}

func (x *Index) observeCluster(cluster *omni.Cluster, exists bool) {
	md := cluster.Metadata()
	record := x.clusters[md.ID()]
	record.version = onlyIf(exists, versionOf(cluster.TypedSpec().Value.GetTalosVersion()))

	switch {
	case !exists:
		record.phase = ClusterAbsent
	case md.Phase() == resource.PhaseRunning:
		record.phase = ClusterRunning
	default:
		record.phase = ClusterDeleting
	}

	if record.revision == 0 {
		record.revision = x.events
	}

	x.putCluster(md.ID(), record)
}

func (x *Index) putCluster(id resource.ID, record clusterRecord) {
	put(x.clusters, id, onlyIf(record.phase != ClusterAbsent || record.holder != HeldByNobody, record))
	x.invalidate(clusterScope(id))
}

func (x *Index) observeInitialTalos(cluster resource.ID, version talosconfig.Version) {
	if put(x.initial, cluster, version) {
		for set := range x.clusterOf.in(cluster) {
			x.wakeSet(set)
		}
	}
}

func (x *Index) observeSet(id, cluster resource.ID) {
	if before := x.clusterOf.move(id, cluster); before != cluster {
		x.invalidate(clusterScope(before))
		x.changed(setScope(id))
		x.wakeSet(id)
	}
}

func (x *Index) observeMachine(status *omni.MachineStatus, exists bool) {
	id, spec := status.Metadata().ID(), status.TypedSpec().Value
	// Until Omni has heard from the machine, its status is blank.
	stage := onlyIf(spec.GetTalosVersion() != "", StageConfigured)

	if spec.GetMaintenance() {
		stage = StageMaintenance
	}

	if put(x.versions, id, onlyIf(exists, versionOf(spec.GetTalosVersion()))) {
		x.changed(machineScope(id))
	}

	if put(x.stages, id, onlyIf(exists, stage)) {
		x.wake(machineScope(id))
	}
}

func (x *Index) observeRequest(request *infra.MachineRequest, exists bool) {
	md := request.Metadata()
	record := requestRecord{
		set: label(md, omni.LabelMachineRequestSet),
		// A request outlasts its machine, whose upgrade is then forgotten.
		version: onlyIf(md.Phase() == resource.PhaseRunning, versionOf(request.TypedSpec().Value.GetTalosVersion())),
		ours:    label(md, omni.LabelInfraProviderID) == string(x.provider),
	}

	if !exists {
		delete(x.reserved, md.ID())
	}

	if put(x.requests, md.ID(), onlyIf(exists, record)) {
		x.changed(requestScope(md.ID()))
	}
}

func (x *Index) observeExposure(exposure *resources.KubeSpanExposure, exists bool) {
	id, spec := exposure.Metadata().ID(), exposure.TypedSpec()
	live := exists && spec.Phase != resources.PhaseReleasing
	address, _ := spec.Link(resources.LinkAddress)
	// Endpoints are recorded with the patch, but the cluster's should be there before the machine joins.
	exposed := len(spec.Endpoints) > 0 || (len(spec.Claims) > 0 && address.State == resources.LinkOK)

	if !live {
		delete(x.reserved, id)
	}

	if put(x.recorded, id, onlyIf(live, formUse{forms: talosconfig.FormsOf(spec.Form), exposed: exposed})) || !live {
		x.invalidate(requestScope(id))
	}
}

func (x *Index) observePatch(stored *omni.ConfigPatch, exists bool, says talosconfig.Summary) {
	md := stored.Metadata()

	cluster, hasOurID := strings.CutPrefix(md.ID(), resources.ClusterPatchID(""))
	if !hasOurID || cluster == "" {
		x.putPatch(md, says, scopesOf(md))

		return
	}

	record, managed := x.clusters[cluster], resources.IsClusterPatchOwner(md.Owner())
	record.revision, record.stored, record.left = x.events, nil, nil
	record.patchForm = onlyIf(managed && says.Enabled == talosconfig.On, says.Forms.Only())

	switch {
	case !exists:
		record.holder = HeldByNobody
	case md.Owner() == x.provider.ClusterPatchOwner():
		record.holder, record.stored = HeldByUs, stored
	case managed:
		record.holder = HeldByPeer
	default:
		record.holder, record.left = HeldByUser, onlyIf(isAsLeft(x.provider, stored), stored)
	}

	x.putCluster(cluster, record)
	x.putPatch(md, onlyIf(!managed, says), scopesOf(md))
}

func (x *Index) putPatch(md *resource.Metadata, says talosconfig.Summary, scopes []patch) {
	for _, p := range x.patches.put(patchKey{md.Type(), md.ID()}, saying(scopes, x.provider, md, says)) {
		x.invalidate(p.at)

		if p.author != byUs {
			x.wake(p.at)
		}

		if p.APIServerInDocument && x.listed {
			x.wakeAllSets()
		}
	}
}

func (x *Index) changed(at scope) {
	x.invalidate(at)
	x.wake(at)
}

// versionOf returns the zero version, which knows no document, for text that is none.
func versionOf(text string) talosconfig.Version {
	version, _ := talosconfig.ParseVersion(text) //nolint:errcheck // selection reports that of a request

	return version
}

func onlyIf[T any](condition bool, value T) T {
	if !condition {
		var zero T

		return zero
	}

	return value
}
