// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package conformance_test

import (
	"testing"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/siderolabs/omni/client/pkg/omni/resources/system"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestOurTypesAreKeptAsSent(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	md := resources.NewKubeSpanExposure(o.Provider, "a").Metadata()

	// Neither form is one that the type, which this process has registered, would produce or could read.
	sent := &v1alpha1.Spec{ProtoSpec: []byte{0xff, 0x00, 0xff}, YamlSpec: "fromALaterVersion:   [1, 2] # kept\n"}
	provider := o.ProviderState()

	require.NoError(t, provider.Create(t.Context(), opaque(t, md.Namespace(), md.Type(), md.ID(), sent)))

	got, err := v1alpha1.NewStateClient(o.ClientAs(o.NewKey(sandbox.RoleReader, 0)).Omni()).
		Get(t.Context(), &v1alpha1.GetRequest{Namespace: md.Namespace(), Type: md.Type(), Id: md.ID()})
	require.NoError(t, err)

	assert.Equal(t, sent.GetProtoSpec(), got.GetResource().GetSpec().GetProtoSpec())
	assert.Equal(t, sent.GetYamlSpec(), got.GetResource().GetSpec().GetYamlSpec()) //nolint:testifylint // The very bytes count.
	assert.Empty(t, got.GetResource().GetMetadata().GetLabels(), "nothing is stamped in the provider's own namespace")
	require.NoError(t, provider.Destroy(t.Context(), md))
}

func TestOwnersAndVersions(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	st := o.ProviderState()
	newClaim := func() *resources.AllocatedEndpoint {
		return resources.NewAllocatedEndpoint(o.Provider, resources.ClaimID(52000))
	}

	claim := newClaim()
	create(t, st, claim, "first")
	assert.True(t, state.IsConflictError(st.Create(t.Context(), newClaim(), state.WithCreateOwner("second"))), "a clash is a failed create")

	stale := claim.DeepCopy()
	claim.TypedSpec().Port = 52000

	assert.True(t, state.IsOwnerConflictError(st.Update(t.Context(), claim, state.WithUpdateOwner("second"))))
	require.NoError(t, st.Update(t.Context(), claim, state.WithUpdateOwner("first")))
	assert.Equal(t, "2", claim.Metadata().Version().String())

	err := st.Update(t.Context(), stale, state.WithUpdateOwner("first"))
	assert.True(t, state.IsConflictError(err) && !state.IsOwnerConflictError(err), "%v", err)

	ready, err := st.Teardown(t.Context(), claim.Metadata(), state.WithTeardownOwner("first"))
	require.NoError(t, err)
	assert.True(t, ready)

	leaving, err := st.Get(t.Context(), claim.Metadata())
	require.NoError(t, err)
	assert.True(t, state.IsPhaseConflictError(st.Update(t.Context(), leaving, state.WithUpdateOwner("first"))))

	assert.True(t, state.IsOwnerConflictError(st.Destroy(t.Context(), claim.Metadata(), state.WithDestroyOwner("second"))))
	require.NoError(t, st.Destroy(t.Context(), claim.Metadata(), state.WithDestroyOwner("first")))

	successor := newClaim()
	create(t, st, successor, "first")
	assert.Equal(t, "1", successor.Metadata().Version().String(), "versions restart")
}

func TestWatchResumesFromABookmark(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	st, kind := o.ProviderState(), resources.NewKubeSpanExposure(o.Provider, "").Metadata()

	create(t, st, resources.NewKubeSpanExposure(o.Provider, "before"), "")

	events := make(chan state.Event)
	require.NoError(t, st.WatchKind(t.Context(), kind, events, state.WithBootstrapContents(true)))
	assert.Equal(t, "before", next(t, events).Resource.Metadata().ID())

	bootstrapped := next(t, events)
	require.Equal(t, state.Bootstrapped, bootstrapped.Type)

	create(t, st, resources.NewKubeSpanExposure(o.Provider, "after"), "")

	resumed := make(chan state.Event)
	require.NoError(t, st.WatchKind(t.Context(), kind, resumed, state.WithKindStartFromBookmark(bootstrapped.Bookmark)))
	assert.Equal(t, "after", next(t, resumed).Resource.Metadata().ID())
}

func TestWhatOmnictlReadsFirst(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	st := o.ProviderState()

	version, err := safe.StateGetByID[*system.SysVersion](t.Context(), st, system.SysVersionID)
	require.NoError(t, err)
	assert.EqualValues(t, 2, version.TypedSpec().Value.BackendApiVersion)

	_, err = safe.StateListAll[*omni.Notification](t.Context(), st)
	require.NoError(t, err)

	definitions, err := safe.StateListAll[*meta.ResourceDefinition](t.Context(), st)
	require.NoError(t, err)

	types := safe.ToSlice(definitions, func(definition *meta.ResourceDefinition) resource.Type { return definition.TypedSpec().Type })
	assert.Subset(t, types, []resource.Type{omni.ConfigPatchType, meta.ResourceDefinitionType})
	assert.NotContains(t, types, o.Provider.Definitions()[0].Type)
}
