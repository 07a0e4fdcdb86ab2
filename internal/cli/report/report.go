// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package report explains each machine's chain: the links that the controller recorded, and those that only a user's key can see.
package report

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// reportVersion changes only if a field of the JSON form is removed or changes its meaning.
const reportVersion = 1

// Report is the answer to a Query. Its JSON form is a promise to scripts: docs/reference.md describes it.
type Report struct {
	Version    int         `json:"version"`
	Machines   []Machine   `json:"machines"`
	Notices    []Notice    `json:"notices"`
	APIServers []APIServer `json:"apiServers"`
	Moves      []Move      `json:"moves"`
	// Orphans is nil if they were not looked for.
	Orphans []Orphan `json:"orphans,omitzero"`
	// Details is nil unless the query is Live.
	Details *Details `json:"-"`
}

// State sums up a machine's chain.
type State string

// The states of a machine.
const (
	// StateReady means that no link is broken and the peers are up, whether or not the controller is.
	StateReady State = "ready"
	// StateBroken means that a link does not hold, or not yet.
	StateBroken State = "broken"
	// StateUnknown means that no link is seen to be broken, but the end of the chain cannot be seen.
	StateUnknown State = "unknown"
	// StateUnexposed means that the machine request has no exposure.
	StateUnexposed State = "unexposed"
	// StateReleasing means that the machine is gone and its endpoint is being removed.
	StateReleasing State = "releasing"
	// StateReleased means that a rule has taken the endpoint from a machine that lives on.
	StateReleased State = "released"
)

// Machine is the status of one machine request.
type Machine struct {
	ID       string             `json:"id"`
	Provider resources.Provider `json:"provider"`
	State    State              `json:"state"`
	// Link is the first broken link, else in StateUnknown the first unknown one. Reason is that link's.
	Link       resources.LinkName `json:"link,omitempty"`
	Reason     resources.Reason   `json:"reason,omitempty"`
	UUID       string             `json:"uuid,omitempty"`
	MachineSet string             `json:"machineSet,omitempty"`
	Cluster    string             `json:"cluster,omitempty"`
	Pool       string             `json:"pool,omitempty"`
	Service    string             `json:"service,omitempty"`
	Endpoints  []netip.AddrPort   `json:"endpoints"`
	Backends   []netip.Addr       `json:"backends"`
	// Mode says whether the machine's patch hides its own addresses. It is empty until there is a patch.
	Mode resources.EndpointsMode `json:"mode,omitempty"`
	// ClusterEndpoints and RetiredEndpoints follow Endpoints in the patch.
	ClusterEndpoints []netip.AddrPort `json:"clusterEndpoints"`
	RetiredEndpoints []netip.AddrPort `json:"retiredEndpoints"`
	// RecordedAt is when the controller last changed its record of the links up to PatchWritten.
	RecordedAt time.Time `json:"recordedAt,omitzero"`
	// Links holds every link of the chain, in order.
	Links    []Link    `json:"links"`
	Warnings []Warning `json:"warnings"`
	// Peers is set if the machine was asked and has answered.
	Peers *Peers `json:"peers,omitempty"`
}

// APIServer is the status of a machine set's API server endpoint, as the controller last recorded it.
type APIServer struct {
	MachineSet string                       `json:"machineSet"`
	Provider   resources.Provider           `json:"provider"`
	Phase      resources.APIServerPhase     `json:"phase"`
	Reason     resources.Reason             `json:"reason,omitempty"`
	Service    string                       `json:"service,omitempty"`
	Endpoints  []string                     `json:"endpoints"`
	Backends   []resources.APIServerBackend `json:"backends"`
	RecordedAt time.Time                    `json:"recordedAt,omitzero"`
	Problems   []Warning                    `json:"problems"`
	Warnings   []Warning                    `json:"warnings"`
}

// Link is one link of a machine's chain.
type Link struct {
	Name  resources.LinkName  `json:"name"`
	State resources.LinkState `json:"state"`
	resources.Condition
}

// Warning needs attention but breaks no link.
type Warning struct {
	resources.Condition
	// Patch is the Talos config patch that the cure speaks of.
	Patch string `json:"patch,omitempty"`
}

// Notice is a warning about the clusters of whole machine sets, or advice that holds for some of their machines.
type Notice struct {
	Warning
	MachineSets []string `json:"machineSets"`
	// Machines is empty where it is about the clusters.
	Machines []string `json:"machines,omitempty"`
	// Provider is set in place of both where it is about a provider that has no machine to warn.
	Provider resources.Provider `json:"provider,omitempty"`
}

// Peers is a machine's own view of its KubeSpan peers.
type Peers struct {
	Up    int    `json:"up"`
	Total int    `json:"total"`
	NotUp []Peer `json:"notUp"`
	// All and AskedAt change with each answer, so only a Live query has them.
	All     []Peer    `json:"-"`
	AskedAt time.Time `json:"-"`
}

// Peer is one peer of a machine.
type Peer struct {
	Name string `json:"name"`
	// State is Talos's: up, down, or unknown while it tries an endpoint.
	State string `json:"state"`
	// Endpoint is the one that was tried last.
	Endpoint      netip.AddrPort `json:"endpoint,omitzero"`
	LastHandshake time.Time      `json:"lastHandshake,omitzero"`
}

// LinkNamed returns one link of the chain.
func (m *Machine) LinkNamed(name resources.LinkName) *Link {
	return &m.Links[slices.Index(resources.Chain(), name)]
}

// Outcome says what a link that holds has come to.
func (m *Machine) Outcome(name resources.LinkName) string {
	switch name {
	case resources.LinkSelected:
		return "pool " + m.Pool
	case resources.LinkService:
		return m.Service
	case resources.LinkAddress:
		return output.Join(m.Endpoints)
	case resources.LinkBackend:
		return output.Join(m.Backends)
	case resources.LinkPatchWritten:
		return m.Provider.PatchID(m.ID)
	case resources.LinkPeersUp:
		if m.Peers != nil {
			return fmt.Sprintf("%d of %d", m.Peers.Up, m.Peers.Total)
		}
	default:
	}

	return ""
}

// first returns the first link in a state, or the zero link.
func (m *Machine) first(state resources.LinkState) Link {
	for _, link := range m.Links {
		if link.State == state {
			return link
		}
	}

	return Link{}
}

func (l *Link) breaks(condition resources.Condition) {
	l.State, l.Condition = resources.LinkBroken, condition
}

func (l *Link) hide(condition resources.Condition) {
	l.State, l.Condition = resources.LinkUnknown, condition
}

// makePrintable cleans every text in a report, for all formats alike, so that no new field can be forgotten.
// Patches, which have several lines, and peers, which reports share, are cleaned where they are made.
func makePrintable(value reflect.Value) {
	switch value.Kind() {
	case reflect.String:
		value.SetString(output.Printable(value.String()))
	case reflect.Slice:
		for _, item := range value.Seq2() {
			makePrintable(item)
		}
	case reflect.Struct:
		for field, item := range value.Fields() {
			if field.IsExported() && field.Name != "Patch" {
				makePrintable(item)
			}
		}
	default:
	}
}
