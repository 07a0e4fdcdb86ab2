// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package patchrequest_test

import (
	"fmt"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const provider resources.Provider = "test"

func desired(names ...string) patchrequest.Desired {
	version, _ := talosconfig.ParseVersion("v1.12.0") //nolint:errcheck // it is a version

	return patchrequest.Desired{
		ID: provider.PatchID("a"), MachineRequest: "a", Labels: map[string]string{resources.LabelMachineRequest: "a"},
		Content: talosconfig.CertSANs(names), Talos: version,
	}
}

func setUp(t *testing.T) (state.State, patchrequest.Keeper, *infra.ConfigPatchRequest) {
	t.Helper()

	st := state.WrapCore(namespaced.NewState(inmem.Build))
	keeper := patchrequest.NewKeeper(st, provider)

	stored, result := keeper.Keep(t.Context(), nil, desired("a.example.com"))
	require.Zero(t, result)

	return st, keeper, stored
}

func TestOnlyADifferenceIsWritten(t *testing.T) {
	t.Parallel()

	_, keeper, stored := setUp(t)
	require.NoError(t, stored.TypedSpec().Value.SetUncompressedData(append([]byte("# another layout\n"), omnistate.PatchData(stored)...)))

	_, result := keeper.Refusing(step.ErrStale).Keep(t.Context(), stored, desired("a.example.com"))
	assert.Zero(t, result)

	updated, result := keeper.Keep(t.Context(), stored, desired("b.example.com"))
	require.Zero(t, result)
	assert.Contains(t, string(omnistate.PatchData(updated)), "b.example.com")

	_, result = keeper.Keep(t.Context(), stored, desired("c.example.com"))
	assert.True(t, result.Raced(), "a write names the version that it was made from")
}

func TestAnotherOwnersPatchRequestIsLeftAlone(t *testing.T) {
	t.Parallel()

	_, keeper, stored := setUp(t)
	stored.Metadata().Labels().Delete(resources.LabelMachineRequest)

	_, result := keeper.Keep(t.Context(), stored, desired())

	assert.Equal(t, resources.ReasonPatchIDTaken, result.Problem.Reason)
}

func TestAPatchThatWouldSayNothingGoesOnceOmniLetsGo(t *testing.T) {
	t.Parallel()

	st, keeper, stored := setUp(t)

	keepEmpty := func() (*infra.ConfigPatchRequest, step.Result) {
		current, _ := patchrequest.Read(t.Context(), st, st, stored.Metadata().ID())

		return keeper.Keep(t.Context(), current, desired())
	}

	require.NoError(t, st.AddFinalizer(t.Context(), stored.Metadata(), "omni"))

	_, result := keepEmpty()
	assert.Equal(t, resources.ReasonPatchTerminating, result.Problem.Reason)
	assert.Error(t, keeper.Prove(t.Context(), stored.Metadata().ID(), nil), "it is not gone")
	assert.Error(t, keeper.Prove(t.Context(), stored.Metadata().ID(), stored), "it has changed")

	require.NoError(t, st.RemoveFinalizer(t.Context(), stored.Metadata(), "omni"))

	left, result := keepEmpty()
	assert.Zero(t, result)
	assert.Nil(t, left)
	assert.NoError(t, keeper.Prove(t.Context(), stored.Metadata().ID(), nil))
}

func TestAReadThatDisagreesWithTheWatchIsRepeated(t *testing.T) {
	t.Parallel()

	st, _, stored := setUp(t)

	_, result := patchrequest.Read(t.Context(), st, namespaced.NewState(inmem.Build), stored.Metadata().ID())

	assert.Positive(t, result.Recheck)
}

func TestAFightOverAPatchBacksOff(t *testing.T) {
	t.Parallel()

	_, keeper, stored := setUp(t)

	var result step.Result

	for i := 0; i < 100 && result.OK(); i++ {
		stored, result = keeper.Keep(t.Context(), stored, desired(fmt.Sprintf("n%d.example.com", i)))
	}

	assert.Equal(t, resources.ReasonBackingOff, result.Problem.Reason)
	assert.Contains(t, result.Problem.Message, stored.Metadata().ID())
	assert.Positive(t, result.Recheck)
	assert.LessOrEqual(t, stored.Metadata().Version().Value(), uint64(2*throttle.ObjectBurst))
}
