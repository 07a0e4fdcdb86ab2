// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"

	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// census counts the exposures as Omni's watch shows them. It is safe for concurrent use.
type census struct {
	entries map[resource.ID]censusEntry
	// setups counts, for each machine set, the machines that have each setup.
	setups map[string]map[kubespan.Setup]int
	// turns has the last turn of each machine set that has had one.
	turns map[string]turn
	// moved has the machine that each set's move names.
	moved map[string]resource.ID
	// onSet is told of a set whose siblingsOf may have changed.
	onSet func(machineSet string)
	mu    sync.Mutex
}

// turn is one machine's leave to withdraw retired endpoints.
type turn struct {
	start   time.Time
	request resource.ID
}

type censusEntry struct {
	setup      kubespan.Setup
	status     metrics.Status
	machineSet string
	// move is the reason of its warning about a move.
	move resources.Reason
	down bool
}

func newCensus(onSet func(machineSet string)) *census {
	return &census{
		entries: map[resource.ID]censusEntry{}, setups: map[string]map[kubespan.Setup]int{}, turns: map[string]turn{}, moved: map[string]resource.ID{}, onSet: onSet,
	}
}

// observe takes in one watch event.
func (c *census) observe(event state.Event) {
	if event.Type == state.Bootstrapped || event.Type == state.Noop { // these carry an empty resource of the kind
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()

	switch res := event.Resource.(type) {
	case *resources.KubeSpanExposure:
		c.observeExposure(res.Metadata().ID(), *res.TypedSpec(), event.Type != state.Destroyed)
	case *resources.Move:
		if c.moved[res.Metadata().ID()] = res.TypedSpec().MachineRequest; event.Type == state.Destroyed {
			delete(c.moved, res.Metadata().ID())
		}
	}
}

func (c *census) observeExposure(id resource.ID, spec resources.KubeSpanExposureSpec, exists bool) {
	before := c.entries[id]

	c.countSetup(before, -1)
	delete(c.entries, id)

	if spec.WithdrawnAt.After(c.turns[spec.MachineSet].start) {
		c.turns[spec.MachineSet] = turn{start: spec.WithdrawnAt, request: id}
	}

	if exists {
		c.entries[id] = censusEntry{
			setup: kubespan.RecordedSetup(spec), status: metrics.Status{Phase: spec.Phase, Reason: spec.Reason}, machineSet: spec.MachineSet,
			move: move.WarningOf(spec.Warnings).Reason, down: IsDown(spec),
		}
		c.countSetup(c.entries[id], 1)
	}

	if now := c.entries[id]; now.move != before.move || now.down != before.down {
		c.onSet(spec.MachineSet)
	}
}

// siblings sums up the other machines of a set.
type siblings struct {
	// withdrawal is the last turn of one of them to withdraw retired endpoints.
	withdrawal time.Time
	// down is one that is down.
	down        resource.ID
	any, moving bool
}

func (c *census) siblingsOf(machineSet string, request resource.ID) siblings {
	c.mu.Lock()
	defer c.mu.Unlock()

	var others siblings

	if last := c.turns[machineSet]; last.request != request {
		others.withdrawal = last.start
	}

	for id, entry := range c.entries {
		if entry.machineSet != machineSet || id == request {
			continue
		}

		others.any, others.moving = true, others.moving || (entry.move != "" && entry.move != resources.ReasonMoveBlocked)

		if entry.down {
			others.down = max(others.down, id)
		}
	}

	return others
}

// movedSet returns the set whose move names the machine, if there is one.
func (c *census) movedSet(request resource.ID) string {
	c.mu.Lock()
	defer c.mu.Unlock()

	for machineSet, moved := range c.moved {
		if moved == request {
			return machineSet
		}
	}

	return ""
}

func (c *census) countSetup(entry censusEntry, delta int) {
	if entry.setup.Form == resources.FormUnknown || entry.status.Phase == resources.PhaseReleasing || entry.machineSet == "" {
		return
	}

	if c.setups[entry.machineSet] == nil {
		c.setups[entry.machineSet] = map[kubespan.Setup]int{}
	}

	counts := c.setups[entry.machineSet]
	if counts[entry.setup] += delta; counts[entry.setup] == 0 {
		delete(counts, entry.setup)
	}

	if len(counts) == 0 {
		delete(c.setups, entry.machineSet)
	}
}

// setupOf returns the setup of a set's machines. It is zero if they have none, or are between forms.
func (c *census) setupOf(machineSet string) kubespan.Setup {
	c.mu.Lock()
	defer c.mu.Unlock()

	var found kubespan.Setup

	for setup := range c.setups[machineSet] {
		if found.Form != resources.FormUnknown && found.Form != setup.Form {
			return kubespan.Setup{}
		}

		// In the middle of a handover, enabling it once more does no harm.
		if found.Form == resources.FormUnknown || setup.EnabledBy > found.EnabledBy || (setup.EnabledBy == found.EnabledBy && setup.Cluster > found.Cluster) {
			found = setup
		}
	}

	return found
}

// takeTurn gives the machine its set's turn if the last one is long enough ago, and returns the turn that counts.
func (c *census) takeTurn(machineSet string, request resource.ID, now time.Time) turn {
	c.mu.Lock()
	defer c.mu.Unlock()

	if now.Sub(c.turns[machineSet].start) >= withdrawalInterval {
		c.turns[machineSet] = turn{start: now.UTC().Truncate(time.Second), request: request}
	}

	return c.turns[machineSet]
}

// requests returns the machines that have an exposure or a move, of one set or with the empty name of all.
func (c *census) requests(machineSet string) []resource.ID {
	c.mu.Lock()
	defer c.mu.Unlock()

	var ids []resource.ID

	for id, entry := range c.entries {
		if machineSet == "" || entry.machineSet == machineSet {
			ids = append(ids, id)
		}
	}

	for set, id := range c.moved {
		if id != "" && (machineSet == "" || set == machineSet) {
			ids = append(ids, id)
		}
	}

	return ids
}

// counts counts the exposures by their phase and reason, and by what they say of a move.
func (c *census) counts() (map[metrics.Status]int, map[resources.Reason]int) {
	c.mu.Lock()
	defer c.mu.Unlock()

	byStatus, byMove := map[metrics.Status]int{}, map[resources.Reason]int{}

	for _, entry := range c.entries {
		byStatus[entry.status]++

		if entry.move != "" {
			byMove[entry.move]++
		}
	}

	return byStatus, byMove
}
