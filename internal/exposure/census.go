// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"cmp"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/containers"

	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// census has the exposures as Omni's watch shows them, by request.
type census struct {
	entries containers.ConcurrentMap[resource.ID, censusEntry]
}

type censusEntry struct {
	setup      kubespan.Setup
	status     metrics.Status
	machineSet string
}

func (c *census) observe(event state.Event) {
	exposure, ok := event.Resource.(*resources.KubeSpanExposure)
	if !ok || event.Type == state.Bootstrapped || event.Type == state.Noop { // these carry an empty resource of the kind
		return
	}

	if id, spec := exposure.Metadata().ID(), exposure.TypedSpec(); event.Type == state.Destroyed {
		c.entries.Remove(id)
	} else {
		c.entries.Set(id, censusEntry{
			setup: kubespan.RecordedSetup(*spec), status: metrics.Status{Phase: spec.Phase, Reason: spec.Reason}, machineSet: spec.MachineSet,
		})
	}
}

// setupOf returns the setup of a set's machines. It is zero if they have none, or are between forms.
func (c *census) setupOf(machineSet string) kubespan.Setup {
	var setups []kubespan.Setup

	c.entries.ForEach(func(_ resource.ID, entry censusEntry) {
		if entry.machineSet == machineSet && entry.setup.Form != resources.FormUnknown && entry.status.Phase != resources.PhaseReleasing {
			setups = append(setups, entry.setup)
		}
	})

	if machineSet == "" || len(setups) == 0 || slices.ContainsFunc(setups, func(setup kubespan.Setup) bool { return setup.Form != setups[0].Form }) {
		return kubespan.Setup{}
	}

	// In the middle of a handover, enabling it once more does no harm.
	return slices.MaxFunc(setups, func(a, b kubespan.Setup) int {
		return cmp.Or(cmp.Compare(a.EnabledBy, b.EnabledBy), cmp.Compare(a.Cluster, b.Cluster))
	})
}

func (c *census) requests() (ids []resource.ID) {
	c.entries.ForEach(func(id resource.ID, _ censusEntry) { ids = append(ids, id) })

	return ids
}

func (c *census) byStatus() map[metrics.Status]int {
	counts := map[metrics.Status]int{}
	c.entries.ForEach(func(_ resource.ID, entry censusEntry) { counts[entry.status]++ })

	return counts
}
