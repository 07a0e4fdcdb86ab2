// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"net/netip"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Config and addresses are checked before they reach a patch, so it takes a damaged claim to make an invalid one.
func TestAnInvalidPatchIsNotWritten(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	instance := env.Embed("expose: [{machineSet: prod}]")
	id := env.RequestMachines("prod", 1)[0]

	env.WaitService(id)
	env.SetIngress(id, "203.0.113.10")
	env.WaitEndpoints(id)
	env.Settle()
	instance.Stop()

	valid, claim := env.WaitPatch(id), env.WaitClaim(id)
	claim.TypedSpec().Endpoints = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:52000")}

	require.NoError(t, env.State.Update(t.Context(), claim, state.WithUpdateOwner(claim.Metadata().Owner())))

	// While the Service has no address, the claim's endpoints stand.
	env.SetIngress(id)
	env.Embed("expose: [{machineSet: prod}]")

	assert.Contains(t, env.WaitReason(id, resources.ReasonPatchInvalid).Message, "no peer could reach the endpoint 127.0.0.1:52000")
	assert.Equal(t, valid, env.WaitPatch(id))

	env.SetIngress(id, "203.0.113.10")
	env.WaitExposure(id, harness.InPhase(resources.PhaseAnnounced))
}
