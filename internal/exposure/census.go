// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"

	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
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
}

func newCensus() *census {
	return &census{entries: map[resource.ID]censusEntry{}, setups: map[string]map[kubespan.Setup]int{}, turns: map[string]turn{}}
}

// observe takes in one watch event.
func (c *census) observe(event state.Event) {
	exposure, ok := event.Resource.(*resources.KubeSpanExposure)
	if !ok || event.Type == state.Bootstrapped || event.Type == state.Noop { // these carry an empty resource of the kind
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()

	id, spec := exposure.Metadata().ID(), exposure.TypedSpec()

	c.countSetup(c.entries[id], -1)
	delete(c.entries, id)

	if spec.WithdrawnAt.After(c.turns[spec.MachineSet].start) {
		c.turns[spec.MachineSet] = turn{start: spec.WithdrawnAt, request: id}
	}

	if event.Type != state.Destroyed {
		c.entries[id] = censusEntry{
			setup: kubespan.RecordedSetup(*spec), status: metrics.Status{Phase: spec.Phase, Reason: spec.Reason}, machineSet: spec.MachineSet,
		}
		c.countSetup(c.entries[id], 1)
	}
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

// requests returns the IDs of the exposures.
func (c *census) requests() []resource.ID {
	c.mu.Lock()
	defer c.mu.Unlock()

	return slices.Collect(maps.Keys(c.entries))
}

// byStatus counts the exposures by their phase and reason.
func (c *census) byStatus() map[metrics.Status]int {
	c.mu.Lock()
	defer c.mu.Unlock()

	counts := map[metrics.Status]int{}
	for _, entry := range c.entries {
		counts[entry.status]++
	}

	return counts
}
