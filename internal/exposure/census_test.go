// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestTheCensusCountsExposuresAndNoBookmarks(t *testing.T) {
	t.Parallel()

	c := newCensus(func(string) {})

	observe := func(event state.EventType, id resource.ID, form resources.Form) {
		exposure := resources.NewKubeSpanExposure(provider, id)
		*exposure.TypedSpec() = resources.KubeSpanExposureSpec{MachineSet: "cp", Phase: resources.PhaseAnnounced, Form: form}

		c.observe(state.Event{Type: event, Resource: exposure})
	}

	observe(state.Created, "a", resources.FormLegacy)
	observe(state.Bootstrapped, "", resources.FormUnknown)
	observe(state.Noop, "", resources.FormUnknown)

	byStatus, _ := c.counts()
	assert.Equal(t, map[metrics.Status]int{{Phase: resources.PhaseAnnounced}: 1}, byStatus)
	assert.Equal(t, resources.FormLegacy, c.setupOf("cp").Form)

	observe(state.Created, "b", resources.FormDocument)
	assert.Zero(t, c.setupOf("cp"), "the set is between forms")

	observe(state.Destroyed, "a", resources.FormLegacy)
	assert.Equal(t, resources.FormDocument, c.setupOf("cp").Form)
	assert.Equal(t, []resource.ID{"b"}, c.requests(""))
}
