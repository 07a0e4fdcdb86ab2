// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestAFirstLookupLeavesTheStatusAlone(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	s.serve("a")

	seen, around, _, chosen := s.stepInputs("a")
	chosen.claim.Settings.Advertise = []string{"vpn.example.com"}
	around.lookup = func(string) dns.Answer { return dns.Answer{Pending: true} }

	found, result := chooseAddresses(t.Context(), seen, around, chosen.claim, nil)

	assert.Equal(t, endpoints("203.0.113.1:52000"), found.Endpoints)
	assert.True(t, result.Pending)
}

func TestAnotherMachinesEndpointIsNotTakenUp(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	s.idx.ledger.Observe(state.Event{Type: state.Created, Resource: s.serve("a").claims[0]})
	s.request("b")

	seen, around, _, chosen := s.stepInputs("b")
	left, result := withoutConflicts(t.Context(), seen, around, chosen.claim, endpoints("203.0.113.1:52000", "203.0.113.2:52000"), false)

	assert.Equal(t, endpoints("203.0.113.2:52000"), left)
	assert.Equal(t, resources.ReasonEndpointConflict, result.Problem.Reason)
}
