// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// newOmni returns a stand-in with machines of a Static pool, each with its claim and, once Omni holds it, its patch request.
func newOmni(t testing.TB, machines int) (*harness.Omni, options) {
	t.Helper()

	o := harness.NewStandInOmni(t)
	require.NoError(t, o.Provider.Register())

	for i := range machines {
		id, port := fmt.Sprint("machine-", i), uint16(50000+i)
		claim := resources.NewAllocatedEndpoint(o.Provider, resources.ClaimID(port))
		claim.TypedSpec().MachineRequest, claim.TypedSpec().Port, claim.TypedSpec().Frozen.Type = id, port, resources.PoolStatic

		require.NoError(t, o.StandIn.SeedMachine(t.Context(), sandbox.RequestSet{ID: "set", ProviderID: string(o.Provider)}, id, "uuid-"+id))
		require.NoError(t, o.State.Create(t.Context(), claim))
		require.NoError(t, o.State.Create(t.Context(), resources.NewKubeSpanExposure(o.Provider, id)))
		createPatchRequest(t, o, id)
	}

	o.Wait("Omni to make the patches", func() error {
		for i := range machines {
			if _, err := o.State.Get(t.Context(), omni.NewConfigPatch(o.Provider.PatchID(fmt.Sprint("machine-", i))).Metadata()); err != nil {
				return err
			}
		}

		return nil
	})

	return o, options{omni: o.StateAs(o.ProviderKey), provider: o.Provider, timeout: time.Minute}
}

func createPatchRequest(t testing.TB, o *harness.Omni, id resource.ID) {
	t.Helper()

	patch := infra.NewConfigPatchRequest(o.Provider.PatchID(id))
	patch.Metadata().Labels().Set(omni.LabelInfraProviderID, string(o.Provider))
	patch.Metadata().Labels().Set(omni.LabelMachineRequest, id)
	patch.Metadata().Labels().Set(resources.LabelMachineRequest, id)

	require.NoError(t, o.State.Create(t.Context(), patch, state.WithCreateOwner(o.Provider.PatchRequestOwner())))
}

func removePatchRequest(t *testing.T, o *harness.Omni, id resource.ID) {
	t.Helper()

	patch := infra.NewConfigPatchRequest(o.Provider.PatchID(id))
	require.NoError(t, o.State.TeardownAndDestroy(t.Context(), patch.Metadata(), state.WithTeardownAndDestroyOwner(o.Provider.PatchRequestOwner())))
}

func destroyCalls(o *harness.Omni) int {
	return len(xslices.Filter(o.StandIn.Calls(o.ProviderKey), func(call sandbox.Call) bool { return call.Verb == sandbox.Destroy }))
}

func TestOneDestroyForEachThingThatExists(t *testing.T) {
	t.Parallel()

	o, opts := newOmni(t, 40)
	removePatchRequest(t, o, "machine-7")

	plan, err := newPlan(t.Context(), opts)
	require.NoError(t, err)

	var progress strings.Builder

	require.NoError(t, plan.execute(t.Context(), opts, io.Discard, &progress))
	assert.Equal(t, 3*40-1, destroyCalls(o))
	assert.Contains(t, progress.String(), "Made 50% of 119 changes\n")
	assert.Contains(t, progress.String(), "Made 100% of 119 changes\n")
}

func TestAPortIsHeldWhileItsPatchRequestMayStand(t *testing.T) {
	t.Parallel()

	for cause, arrange := range map[string]func(*testing.T, *harness.Omni) (afterListing func()){
		"it has come back": func(t *testing.T, o *harness.Omni) func() {
			removePatchRequest(t, o, "machine-0")

			return func() {
				o.StandIn.LagReads(time.Hour)
				createPatchRequest(t, o, "machine-0")
			}
		},
		"its finalizers are": func(t *testing.T, o *harness.Omni) func() {
			require.NoError(t, o.State.AddFinalizer(t.Context(), infra.NewConfigPatchRequest(o.Provider.PatchID("machine-0")).Metadata(), "slow"))

			return func() {}
		},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()

			o, opts := newOmni(t, 1)
			afterListing := arrange(t, o)

			plan, err := newPlan(t.Context(), opts)
			require.NoError(t, err)

			afterListing()
			require.ErrorContains(t, plan.groups()[0].execute(t.Context(), 3*time.Second), cause)
			assert.Zero(t, destroyCalls(o))
		})
	}
}

func BenchmarkRemove900Machines(b *testing.B) {
	for b.Loop() {
		b.StopTimer()

		o, opts := newOmni(b, 900)

		b.StartTimer()

		plan, err := newPlan(b.Context(), opts)
		require.NoError(b, err)
		require.NoError(b, plan.execute(b.Context(), opts, io.Discard, io.Discard))
		b.ReportMetric(float64(destroyCalls(o)), "destroys")
	}
}

func TestAPatchRequestThatGoesAfterTheListingHoldsNothingUp(t *testing.T) {
	t.Parallel()

	o, opts := newOmni(t, 1)

	plan, err := newPlan(t.Context(), opts)
	require.NoError(t, err)

	removePatchRequest(t, o, "machine-0")
	require.NoError(t, plan.groups()[0].execute(t.Context(), time.Minute))

	_, err = o.State.Get(t.Context(), resources.NewAllocatedEndpoint(o.Provider, resources.ClaimID(50000)).Metadata())
	assert.True(t, state.IsNotFoundError(err), "the claim is left: %v", err)
}
