// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package conformance_test

import (
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

func tearingDown[T resource.Resource](res T) bool {
	return res.Metadata().Phase() == resource.PhaseTearingDown
}

func hasOmnisFinalizer(request *infra.ConfigPatchRequest) bool {
	return request.Metadata().Finalizers().Has(sandbox.PatchOwner)
}

func TestMachineRequests(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	set, data := unique(o, "control-planes"), "kubespan: {expose: true}\n"
	id := o.RequestMachines(set, 1, harness.ProviderData(data), harness.TalosVersion("1.11.2"))[0]
	labels := map[string]string{omni.LabelInfraProviderID: string(o.Provider), omni.LabelMachineRequestSet: set}

	assert.Regexp(t, "^"+set+"-[a-z0-9]{6}$", id)

	request := harness.WaitResource(o, infra.NewMachineRequest(id))
	assert.Equal(t, labels, request.Metadata().Labels().Raw())
	assert.Equal(t, sandbox.RequestOwner, request.Metadata().Owner())
	assert.Equal(t, data, request.TypedSpec().Value.ProviderData)
	assert.Equal(t, "1.11.2", request.TypedSpec().Value.TalosVersion)

	status := harness.WaitResource(o, infra.NewMachineRequestStatus(id))
	assert.Equal(t, labels, status.Metadata().Labels().Raw())
	assert.Equal(t, o.Provider.PatchRequestOwner(), status.Metadata().Owner(), "the name of the SDK's controller")
	assert.Equal(t, sandbox.MachineUUID(id), status.TypedSpec().Value.Id)
}

func TestPatchRequestBecomesAPatch(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	st, owner := o.ProviderState(), o.Provider.PatchRequestOwner()
	id := o.RequestMachines(unique(o, "set"), 1)[0]

	request := newPatchRequest(t, o, id)
	request.Metadata().Labels().Set("ours", "copied")
	request.Metadata().Annotations().Set("name", "dropped")
	create(t, st, request, owner)

	assert.Equal(t, validPatch, o.WaitPatch(id))

	patch := harness.WaitResource(o, omni.NewConfigPatch(request.Metadata().ID())).Metadata()
	assert.Equal(t, sandbox.PatchOwner, patch.Owner())
	assert.Empty(t, patch.Annotations().Raw())
	assert.Equal(t, map[string]string{
		"ours":                    "copied",
		omni.LabelInfraProviderID: string(o.Provider),
		omni.LabelMachineRequest:  id,
		omni.LabelMachine:         sandbox.MachineUUID(id),
		omni.LabelSystemPatch:     "",
	}, patch.Labels().Raw())

	harness.WaitResource(o, request, hasOmnisFinalizer)
	assert.True(t, state.IsConflictError(st.Destroy(t.Context(), request.Metadata(), state.WithDestroyOwner(owner))), "the finalizer holds it")

	const nonsense = "machine: [nonsense"

	_, err := safe.StateUpdateWithConflicts(t.Context(), st, request.Metadata(), func(request *infra.ConfigPatchRequest) error {
		return request.TypedSpec().Value.SetUncompressedData([]byte(nonsense))
	}, state.WithUpdateOwner(owner))
	require.NoError(t, err, "Omni does not validate what a provider sends")
	o.WaitPatch(id, func(text string) bool { return text == nonsense })

	_, err = st.Teardown(t.Context(), request.Metadata(), state.WithTeardownOwner(owner))
	require.NoError(t, err)
	o.WaitGone(patch)
}

func TestPatchWaitsForTheMachineToJoin(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	set := unique(o, "set")

	o.VMProvider.HoldUUIDs(set)

	id := o.RequestMachines(set, 1)[0]
	request := newPatchRequest(t, o, id)

	create(t, o.ProviderState(), request, o.Provider.PatchRequestOwner())
	harness.WaitResource(o, request, hasOmnisFinalizer)

	_, err := o.State.Get(t.Context(), omni.NewConfigPatch(request.Metadata().ID()).Metadata())
	assert.True(t, state.IsNotFoundError(err), "%v", err)

	require.NoError(t, o.VMProvider.ReleaseUUIDs(t.Context(), set))
	o.WaitPatch(id)
}

func TestProviderRemovesAPatchRequestUnderItsOwnName(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	set := unique(o, "set")
	id := o.RequestMachines(set, 1)[0]

	create(t, o.ProviderState(), newPatchRequest(t, o, id), o.Provider.PatchRequestOwner())
	o.WaitPatch(id)
	o.DeleteOneMachine(set)

	o.WaitGone(infra.NewConfigPatchRequest(o.Provider.PatchID(id)).Metadata())
	o.WaitGone(omni.NewConfigPatch(o.Provider.PatchID(id)).Metadata())
}

func TestPatchRequestOfAnotherOwnerBlocksTheDeletion(t *testing.T) {
	t.Parallel()

	for name, owner := range map[string]string{"no owner": "", "our own name": "omni-kubespan"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			o := harness.NewOmni(t)
			st, set, control := o.ProviderState(), unique(o, "set"), unique(o, "control")
			id := o.RequestMachines(set, 1)[0]
			request := newPatchRequest(t, o, id)

			create(t, st, request, owner)
			o.WaitPatch(id)

			require.NoError(t, sandbox.ScaleSet(t.Context(), o.State, set, 0))
			harness.WaitResource(o, infra.NewMachineRequest(id), tearingDown)

			// In the time that another machine takes to come and go, this one does not even begin to.
			o.RequestMachines(control, 1)
			o.DeleteSet(control)
			assert.False(t, tearingDown(harness.WaitResource(o, infra.NewMachineRequestStatus(id))))
			assert.False(t, tearingDown(harness.WaitResource(o, request)))

			require.NoError(t, st.TeardownAndDestroy(t.Context(), request.Metadata(), state.WithTeardownAndDestroyOwner(owner)))
			o.WaitMachines(set, 0)
		})
	}
}

func TestLatePatchRequestStays(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	request := newPatchRequest(t, o, unique(o, "long-gone"))

	create(t, o.ProviderState(), request, o.Provider.PatchRequestOwner())
	assert.False(t, tearingDown(harness.WaitResource(o, request, hasOmnisFinalizer)))

	_, err := o.State.Get(t.Context(), omni.NewConfigPatch(request.Metadata().ID()).Metadata())
	assert.True(t, state.IsNotFoundError(err), "%v", err)
}
