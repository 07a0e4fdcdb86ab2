// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/typed"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/tunnel"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// TunnelStatuses exist only in this process. Each has its machine's UUID.
const (
	TunnelNamespace  resource.Namespace = "omni-kubespan-tunnels"
	TunnelStatusType resource.Type      = "TunnelStatuses.omni-kubespan.dev"
)

// TunnelStatus is what the tunnel controller tells the labels and the metrics.
type TunnelStatus = typed.Resource[tunnel.Status, local]

// NewTunnelStatus returns a status that knows nothing.
func NewTunnelStatus(machine resource.ID) *TunnelStatus {
	return typed.NewResource[tunnel.Status, local](resource.NewMetadata(TunnelNamespace, TunnelStatusType, machine, resource.VersionUndefined), tunnel.Status{})
}

// NewTunnelState returns an empty state for TunnelStatuses.
func NewTunnelState() state.State {
	return newLocalState(TunnelNamespace)
}

// TunnelIndex keeps what the last two links are judged by, and no config's text. It is safe for concurrent use.
type TunnelIndex struct {
	provider resources.Provider
	wake     func(machine resource.ID)

	mu sync.Mutex
	// These are by request. announcedOf has the machines that announce an endpoint, and hostedOf all the provider's.
	exposures             map[resource.ID]announced
	announcedOf, hostedOf relation[resource.ID]
	// These are by patch: what our requests say, and the ConfigPatches that are not void.
	patches map[resource.ID]talosconfig.Patch
	inForce map[resource.ID]bool
	// These are by machine.
	clusterOf          relation[resource.ID]
	members            map[resource.ID]tunnel.Member
	applied, generated map[resource.ID]*tunnel.Config
}

type announced struct {
	set       resource.ID
	endpoints []netip.AddrPort
}

// NewTunnelIndex returns an empty index. It calls wake, which must not block, for a machine that has changed, but not for the rest of its cluster.
func NewTunnelIndex(provider resources.Provider, wake func(machine resource.ID)) *TunnelIndex {
	return &TunnelIndex{
		provider:    provider,
		wake:        wake,
		exposures:   map[resource.ID]announced{},
		announcedOf: newRelation[resource.ID](),
		hostedOf:    newRelation[resource.ID](),
		patches:     map[resource.ID]talosconfig.Patch{},
		inForce:     map[resource.ID]bool{},
		clusterOf:   newRelation[resource.ID](),
		members:     map[resource.ID]tunnel.Member{},
		applied:     map[resource.ID]*tunnel.Config{},
		generated:   map[resource.ID]*tunnel.Config{},
	}
}

// Kinds returns the kinds whose events it needs, besides those of the Index.
func (x *TunnelIndex) Kinds() []resource.Kind {
	return []resource.Kind{
		omni.NewClusterMachineStatus("").Metadata(), omni.NewClusterMachineConfigStatus("").Metadata(), omni.NewRedactedClusterMachineConfig("").Metadata(),
	}
}

// Observe takes in one Created, Updated or Destroyed event.
func (x *TunnelIndex) Observe(event state.Event) {
	md, exists := event.Resource.Metadata(), event.Type != state.Destroyed
	id, request := md.ID(), label(md, omni.LabelMachineRequest)
	// Outside the lock, as a config may be large.
	config := x.configIn(event)

	x.mu.Lock()
	defer x.mu.Unlock()

	machine := id

	switch res := event.Resource.(type) {
	case *resources.KubeSpanExposure:
		spec := res.TypedSpec()
		machine = onlyIf(exists && spec.Phase != resources.PhaseReleasing && len(spec.Endpoints) > 0, spec.MachineID)

		if delete(x.exposures, id); machine != "" {
			x.exposures[id] = announced{set: spec.MachineSet, endpoints: spec.Endpoints}
		}

		if before := x.announcedOf.move(id, machine); before != "" {
			x.wake(before)
		}
	case *infra.MachineRequestStatus:
		x.hostedOf.move(id, onlyIf(exists && label(md, omni.LabelInfraProviderID) == string(x.provider), res.TypedSpec().Value.GetId()))
	case *infra.ConfigPatchRequest:
		if delete(x.patches, id); config != nil {
			x.patches[id] = config.Patch
		}

		machine = x.announcedOf.parent[request]
	case *omni.ConfigPatch:
		put(x.inForce, id, exists && !omnistate.IsVoid(md))

		machine = x.announcedOf.parent[request]
	case *omni.ClusterMachineStatus:
		x.clusterOf.move(id, onlyIf(exists, label(md, omni.LabelCluster)))
		put(x.members, id, onlyIf(exists, tunnel.MemberOf(res, nil)))
	case *omni.ClusterMachineConfigStatus:
		put(x.applied, id, config)
	case *omni.RedactedClusterMachineConfig:
		put(x.generated, id, config)
	default:
		return
	}

	if len(x.announcedOf.children[machine]) > 0 {
		x.wake(machine)
	}
}

// configIn returns the config, or the patch of ours, that an event brings.
func (x *TunnelIndex) configIn(event state.Event) *tunnel.Config {
	var source tunnel.Compressed

	switch res := event.Resource.(type) {
	case *infra.ConfigPatchRequest:
		source = onlyIf[tunnel.Compressed](res.Metadata().ID() == x.provider.PatchID(label(res.Metadata(), omni.LabelMachineRequest)), res.TypedSpec().Value)
	case *omni.ClusterMachineConfigStatus:
		source = onlyIf[tunnel.Compressed](tunnel.HasConfig(res.TypedSpec().Value), res.TypedSpec().Value)
	case *omni.RedactedClusterMachineConfig:
		source = res.TypedSpec().Value
	}

	if source == nil || event.Type == state.Destroyed {
		return nil
	}

	config, err := tunnel.ParseConfig(source)

	return &tunnel.Config{Config: config, Err: err}
}

// Of returns a machine, and how many announce an endpoint. That is zero if this one does not.
func (x *TunnelIndex) Of(uuid resource.ID) (tunnel.Machine, int) {
	x.mu.Lock()
	defer x.mu.Unlock()

	requests := slices.Sorted(x.announcedOf.in(uuid))
	if len(requests) == 0 {
		return tunnel.Machine{}, 0
	}

	exposure, patch, cluster := x.exposures[requests[0]], x.provider.PatchID(requests[0]), x.clusterOf.parent[uuid]
	machine := tunnel.Machine{
		UUID: uuid, PatchID: patch, Endpoints: exposure.endpoints, Patch: x.patches[patch], HasPatch: x.inForce[patch],
		ControlPlane: exposure.set == omni.ControlPlanesResourceID(cluster), Cluster: tunnel.Cluster{ID: cluster},
	}

	for id := range x.clusterOf.in(cluster) {
		member := x.members[id]
		member.Config = cmp.Or(x.applied[id], onlyIf(member.UpToDate, x.generated[id]))
		member.Hosted = len(x.hostedOf.children[id]) > 0

		if machine.Cluster.Add(member); id == uuid {
			machine.Member = member
		}
	}

	return machine, len(x.exposures)
}
