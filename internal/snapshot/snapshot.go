// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package snapshot joins all that omni-kubespan holds for a provider in Omni and in Kubernetes. It is what the commands start from, and it writes nothing.
package snapshot

import (
	"cmp"
	"maps"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Snapshot is what one provider has.
type Snapshot struct {
	Provider resources.Provider
	// Moves are those under way, in the order of their sets.
	Moves []*resources.Move

	machines   map[resource.ID]*Machine
	apiServers map[string]*APIServer
}

// Objects are a Service of ours and its EndpointSlices.
type Objects struct {
	// Service is nil if there is none of ours.
	Service *corev1.Service
	// Slices are ours and Kubernetes's alike.
	Slices []*discoveryv1.EndpointSlice
}

// Machine is all that bears one machine request's ID. Each part is nil where there is none.
type Machine struct {
	Request  *infra.MachineRequest
	Status   *infra.MachineRequestStatus
	Exposure *resources.KubeSpanExposure
	// Patch has the ID that ours would have, but may be somebody else's: see OwnsPatch.
	Patch *infra.ConfigPatchRequest
	ID    resource.ID
	Objects
	Claims    []*resources.AllocatedEndpoint
	OwnsPatch bool
}

// APIServer is all that belongs to a machine set's API server endpoint.
type APIServer struct {
	// Endpoint is nil if only other parts are left.
	Endpoint   *resources.APIServerEndpoint
	MachineSet string
	Objects
	// Patches add the API server endpoint's names to the certificates of the set's API servers.
	Patches []*infra.ConfigPatchRequest
	// Orphaned means that this Omni cannot account for the Objects. Another Omni may have a set of the same name.
	Orphaned bool
}

// Live reports whether the machine exists and is not being deleted.
func (m *Machine) Live() bool {
	return m.Request != nil && m.Request.Metadata().Phase() == resource.PhaseRunning
}

// Recorded reports whether Omni holds anything of ours for the machine.
func (m *Machine) Recorded() bool {
	return m.Exposure != nil || len(m.Claims) > 0 || m.OwnsPatch
}

// InKubernetes reports whether there is a Service or an EndpointSlice.
func (o Objects) InKubernetes() bool {
	return o.Service != nil || len(o.Slices) > 0
}

// Orphaned reports whether Kubernetes has objects of ours for a machine of which this Omni knows nothing. It may be alive in another.
func (m *Machine) Orphaned() bool {
	return m.InKubernetes() && m.Request == nil && !m.Recorded()
}

// MachineSet returns the machine's set, from whichever part names it.
func (m *Machine) MachineSet() string {
	switch {
	case m.Request != nil:
		return Label(m.Request, omni.LabelMachineRequestSet)
	case m.Exposure != nil:
		return m.Exposure.TypedSpec().MachineSet
	}

	claim, _ := m.Claim()

	for _, slice := range m.Slices {
		claim.MachineSet = cmp.Or(claim.MachineSet, slice.Labels[resources.LabelMachineSet])
	}

	if claim.MachineSet == "" && m.Service != nil {
		return m.Service.Labels[resources.LabelMachineSet]
	}

	return claim.MachineSet
}

// Claim returns the machine's claim, or else a copy of it. One that has moved also holds the ports that it had, so the exposure's binding decides.
func (m *Machine) Claim() (allocator.Claim, bool) {
	copied, hasCopy := m.copyOfClaim()

	for _, isCurrent := range []func(*resources.AllocatedEndpoint) bool{
		func(claim *resources.AllocatedEndpoint) bool {
			return m.Exposure != nil && slices.Contains(m.Exposure.TypedSpec().Claims, claim.Metadata().ID())
		},
		func(claim *resources.AllocatedEndpoint) bool {
			return !hasCopy || claim.TypedSpec().Port == copied.Port
		},
	} {
		if i := slices.IndexFunc(m.Claims, isCurrent); i >= 0 {
			return *m.Claims[i].TypedSpec(), true
		}
	}

	return copied, hasCopy
}

func (m *Machine) copyOfClaim() (allocator.Claim, bool) {
	if m.OwnsPatch {
		if claim, ok := allocator.DecodeClaim(m.Patch.Metadata().Annotations().Raw()); ok {
			return claim, true
		}
	}

	if m.Service != nil {
		return allocator.DecodeClaim(m.Service.Annotations)
	}

	return allocator.Claim{}, false
}

// AllClaims returns the machine's claim, and then those from which it has moved or to which it is moving.
func (m *Machine) AllClaims() []allocator.Claim {
	claims := xslices.Map(m.Claims, func(claim *resources.AllocatedEndpoint) allocator.Claim { return *claim.TypedSpec() })

	if current, ok := m.Claim(); ok {
		claims = append([]allocator.Claim{current}, slices.DeleteFunc(claims, func(claim allocator.Claim) bool { return claim.Port == current.Port })...)
	}

	return claims
}

// UUID is empty until the machine has joined Omni.
func (m *Machine) UUID() string {
	switch {
	case m.Status != nil && m.Status.TypedSpec().Value.GetId() != "":
		return m.Status.TypedSpec().Value.GetId()
	case m.Exposure != nil:
		return m.Exposure.TypedSpec().MachineID
	default:
		return ""
	}
}

// Machines returns the machines by ID, those for which we hold nothing included.
func (s *Snapshot) Machines() []*Machine {
	return sortedValues(s.machines)
}

// APIServers returns the API server endpoints by machine set.
func (s *Snapshot) APIServers() []*APIServer {
	return sortedValues(s.apiServers)
}

func sortedValues[T any](byID map[string]T) []T {
	return xslices.Map(slices.Sorted(maps.Keys(byID)), func(id string) T { return byID[id] })
}

func (s *Snapshot) machine(id resource.ID) *Machine {
	if s.machines[id] == nil {
		s.machines[id] = &Machine{ID: id}
	}

	return s.machines[id]
}

func (s *Snapshot) apiServer(machineSet string) *APIServer {
	if s.apiServers[machineSet] == nil {
		s.apiServers[machineSet] = &APIServer{MachineSet: machineSet}
	}

	return s.apiServers[machineSet]
}

// Label returns the value of a resource's label, or nothing.
func Label(res resource.Resource, key string) string {
	return res.Metadata().Labels().Raw()[key]
}
