// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Move is how far a machine set has come in following its rule.
type Move struct {
	MachineSet string             `json:"machineSet"`
	Provider   resources.Provider `json:"provider"`
	// Reason is Moving or MoveStalled, or while nothing moves, MovePending or MoveBlocked.
	Reason resources.Reason `json:"reason"`
	// Moving is a machine's ID, or APIServerMover. It and the next three are empty while nothing moves.
	Moving    string    `json:"moving,omitempty"`
	Change    string    `json:"change,omitempty"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	// ArrivedAt is since when the set has waited for its peers, or paused.
	ArrivedAt time.Time `json:"arrivedAt,omitzero"`
	// Waiting are those that have yet to move, named as in Moving.
	Waiting []string `json:"waiting"`
}

// APIServerMover stands for a set's API server endpoint among its machines' IDs.
const APIServerMover = "(API server)"

// moves returns those of the sets that the query is about. If it names a machine, that must move or wait.
func (q Query) moves(snapshots []*snapshot.Snapshot, chosen []*subject) []Move {
	all := []Move{}

	for _, taken := range snapshots {
		for _, m := range movesOf(taken) {
			takesPart := func(s *subject) bool { return s.ID == m.Moving || slices.Contains(m.Waiting, s.ID) }

			if q.matches(&Machine{MachineSet: m.MachineSet}) || slices.ContainsFunc(chosen, takesPart) {
				all = append(all, *m)
			}
		}
	}

	return all
}

func movesOf(taken *snapshot.Snapshot) []*Move {
	bySet := map[string]*Move{}

	for _, stored := range taken.Moves {
		set, spec := stored.Metadata().ID(), stored.TypedSpec()

		bySet[set] = &Move{
			MachineSet: set, Provider: taken.Provider, Reason: resources.ReasonMoving, Moving: cmp.Or(spec.MachineRequest, APIServerMover), Change: spec.Change,
			StartedAt: spec.StartedAt.UTC().Truncate(time.Second), ArrivedAt: spec.ArrivedAt.UTC().Truncate(time.Second), Waiting: []string{},
		}
	}

	add := func(set, mover string, warnings []resources.Condition) {
		switch m, reason := bySet[set], move.WarningOf(warnings).Reason; {
		case reason == "":
		case m == nil:
			bySet[set] = &Move{MachineSet: set, Provider: taken.Provider, Reason: reason, Waiting: []string{mover}}
		case m.Moving != mover:
			m.Waiting = append(m.Waiting, mover)
		case reason == resources.ReasonMoveStalled:
			m.Reason = reason
		}
	}

	for _, machine := range taken.Machines() {
		if machine.Exposure != nil && machine.Live() {
			add(machine.MachineSet(), machine.ID, machine.Exposure.TypedSpec().Warnings)
		}
	}

	for _, server := range taken.APIServers() {
		if server.Endpoint != nil {
			add(server.MachineSet, APIServerMover, server.Endpoint.TypedSpec().Warnings)
		}
	}

	return slices.SortedFunc(maps.Values(bySet), func(a, b *Move) int { return cmp.Compare(a.MachineSet, b.MachineSet) })
}
