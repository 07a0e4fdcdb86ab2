// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package conformance_test

import (
	"context"
	"testing"
	"time"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/access"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/omni/resources/auth"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/siderolabs/omni/client/pkg/omni/resources/system"
	"github.com/siderolabs/omni/client/pkg/omni/resources/virtual"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// rights are the codes for a list, and for a create.
type rights struct {
	read, write codes.Code
}

var (
	readWrite = rights{codes.OK, codes.OK}
	readOnly  = rights{codes.OK, codes.PermissionDenied}
	refused   = rights{codes.PermissionDenied, codes.PermissionDenied}
	invalid   = rights{codes.InvalidArgument, codes.InvalidArgument}
)

// probe uses the bare gRPC client, because COSI's hides the codes.
func probe(t *testing.T, c *client.Client, res resource.Resource) rights {
	t.Helper()

	api, md := v1alpha1.NewStateClient(c.Omni()), res.Metadata()

	wire, err := protobuf.FromResource(res)
	require.NoError(t, err)

	marshaled, err := wire.Marshal()
	require.NoError(t, err)

	_, readErr := c.Omni().State().List(t.Context(), md)

	_, writeErr := api.Create(t.Context(), &v1alpha1.CreateRequest{Resource: marshaled, Options: &v1alpha1.CreateOptions{}})
	if writeErr == nil {
		awaitCache(t, c.Omni().State(), md, true)
		require.NoError(t, c.Omni().State().TeardownAndDestroy(t.Context(), md))
		awaitCache(t, c.Omni().State(), md, false)
	}

	return rights{status.Code(readErr), status.Code(writeErr)}
}

func opaque(t *testing.T, namespace, typ, id string, spec *v1alpha1.Spec) *protobuf.Resource {
	t.Helper()

	res, err := protobuf.Unmarshal(&v1alpha1.Resource{
		Metadata: &v1alpha1.Metadata{Namespace: namespace, Type: typ, Id: id, Version: "undefined", Phase: "running"},
		Spec:     spec,
	})
	require.NoError(t, err)

	return res
}

func TestAccessTable(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	id := unique(o, "probe")
	exposure := resources.NewKubeSpanExposure(o.Provider, id)
	spec := &v1alpha1.Spec{YamlSpec: "a: b\n"}

	definition, err := meta.NewResourceDefinition(o.Provider.Definitions()[0])
	require.NoError(t, err)

	request := infra.NewMachineRequest(id)
	request.TypedSpec().Value.TalosVersion = sandbox.DefaultTalosVersion

	provider, reader := o.ClientAs(o.ProviderKey), o.ClientAs(o.NewKey(sandbox.RoleReader, 0))
	operator, admin := o.ClientAs(o.OperatorKey), o.ClientAs(o.NewKey(sandbox.RoleAdmin, 0))

	for name, row := range map[string]struct {
		resource                   resource.Resource
		provider, reader, operator rights
	}{
		"our type":                      {exposure, readWrite, readOnly, readOnly},
		"another suffix":                {opaque(t, o.Provider.Namespace(), "Things.example.org", id, spec), invalid, readOnly, readOnly},
		"another provider's namespace":  {opaque(t, "infra-provider:other", exposure.Metadata().Type(), id, spec), refused, readOnly, readOnly},
		"our type, default namespace":   {opaque(t, "default", exposure.Metadata().Type(), id, spec), refused, refused, refused},
		"our type, providers namespace": {opaque(t, "infra-provider", exposure.Metadata().Type(), id, spec), refused, refused, refused},

		"MachineRequest":               {request, readOnly, readOnly, readOnly},
		"MachineRequestStatus":         {infra.NewMachineRequestStatus(id), readWrite, readOnly, readOnly},
		"ConfigPatchRequest":           {infra.NewConfigPatchRequest(id), readWrite, readOnly, readOnly},
		"ConfigPatch":                  {newPatch(t, id, validPatch), refused, readOnly, readWrite},
		"MachineLabels":                {omni.NewMachineLabels(id), refused, readOnly, readWrite},
		"MachineStatus":                {omni.NewMachineStatus(id), refused, readOnly, readOnly},
		"ClusterMachine":               {omni.NewClusterMachine(id), refused, readOnly, readOnly},
		"ClusterMachineStatus":         {omni.NewClusterMachineStatus(id), refused, readOnly, readOnly},
		"ClusterMachineConfigStatus":   {omni.NewClusterMachineConfigStatus(id), refused, readOnly, readOnly},
		"ClusterMachineConfigPatches":  {omni.NewClusterMachineConfigPatches(id), refused, readOnly, readOnly},
		"ClusterConfigVersion":         {omni.NewClusterConfigVersion(id), refused, readOnly, readOnly},
		"MachinePendingUpdates":        {omni.NewMachinePendingUpdates(id), refused, readOnly, readOnly},
		"RedactedClusterMachineConfig": {omni.NewRedactedClusterMachineConfig(id), refused, readOnly, readOnly},
		"ClusterMachineConfig":         {omni.NewClusterMachineConfig(id), refused, refused, refused},
		"ResourceDefinition":           {definition, readOnly, readOnly, readOnly},
		"SysVersion":                   {system.NewSysVersion(id), readOnly, readOnly, readOnly},
	} {
		assert.Equal(t, row.provider, probe(t, provider, row.resource), "%s as the provider", name)
		assert.Equal(t, row.reader, probe(t, reader, row.resource), "%s as a Reader", name)
		assert.Equal(t, row.operator, probe(t, operator, row.resource), "%s as an Operator", name)
		assert.Equal(t, row.operator, probe(t, admin, row.resource), "%s as an Admin", name)
	}

	for _, res := range []resource.Resource{newCluster(id), omni.NewMachineSet(id), omni.NewMachineRequestSet(id)} {
		for role, c := range map[string]*client.Client{"the provider": provider, "a Reader": reader} {
			got := probe(t, c, res)

			assert.Equal(t, c == reader, got.read == codes.OK, "reading %s as %s", res.Metadata().Type(), role)
			assert.NotEqual(t, codes.OK, got.write, "writing %s as %s", res.Metadata().Type(), role)
		}
	}
}

func TestRefusedWriteLooksLikeAnOwnerConflict(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)

	err := o.StateAs(o.OperatorKey).Create(t.Context(), resources.NewKubeSpanExposure(o.Provider, "a"))
	assert.True(t, state.IsOwnerConflictError(err), "%v", err)
}

func TestProviderChangesOnlyFinalizersOfRequests(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	st := o.ProviderState()
	request := infra.NewMachineRequest(o.RequestMachines(unique(o, "set"), 1)[0]).Metadata()

	require.NoError(t, st.AddFinalizer(t.Context(), request, "test"))
	require.NoError(t, st.RemoveFinalizer(t.Context(), request, "test"))

	_, err := st.Teardown(t.Context(), request, state.WithTeardownOwner(sandbox.RequestOwner))
	assert.True(t, state.IsOwnerConflictError(err), "%v", err)
}

func TestProvidersShareANamespace(t *testing.T) {
	t.Parallel()

	for name, kind := range map[string]struct {
		create func(id string) resource.Resource

		// Omni reads patch requests from a cache, which knows nothing of providers.
		readsAreNarrowed bool
	}{
		"MachineRequestStatus": {func(id string) resource.Resource { return infra.NewMachineRequestStatus(id) }, true},
		"ConfigPatchRequest":   {func(id string) resource.Resource { return infra.NewConfigPatchRequest(id) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			o := harness.NewOmni(t)
			st, own, foreign := o.ProviderState(), kind.create(unique(o, "own")), kind.create(unique(o, "foreign"))

			events := make(chan state.Event)
			require.NoError(t, st.WatchKind(t.Context(), own.Metadata(), events))

			own.Metadata().Labels().Set(omni.LabelInfraProviderID, "somebody-else")
			create(t, o.OtherProviderState(), foreign, "")
			create(t, st, own, "")

			first := next(t, events).Resource.Metadata()
			assert.Equal(t, own.Metadata().ID(), first.ID(), "a watch is always narrowed")
			assert.Equal(t, string(o.Provider), first.Labels().Raw()[omni.LabelInfraProviderID], "Omni stamps the label")

			list, err := st.List(t.Context(), own.Metadata())
			require.NoError(t, err)
			assert.Equal(t, kind.readsAreNarrowed, len(list.Items) == 1)

			_, err = st.Get(t.Context(), foreign.Metadata())
			assert.Equal(t, kind.readsAreNarrowed, state.IsNotFoundError(err), "%v", err)

			assert.True(t, state.IsNotFoundError(st.Update(t.Context(), foreign)))
			assert.True(t, state.IsNotFoundError(st.Destroy(t.Context(), foreign.Metadata())))
			assert.True(t, state.IsConflictError(st.Create(t.Context(), kind.create(foreign.Metadata().ID()))), "IDs are shared")
		})
	}
}

func TestProviderIsNotToldThatAWatchedResourceIsAbsent(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	st, request := o.ProviderState(), infra.NewConfigPatchRequest(unique(o, "late"))

	events := make(chan state.Event)
	require.NoError(t, st.Watch(t.Context(), request.Metadata(), events))
	create(t, st, request, "")

	assert.Equal(t, state.Created, next(t, events).Type)
}

func TestKeys(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)

	whoAmI := func(ctx context.Context, st state.State) (*virtual.CurrentUser, error) {
		return safe.StateGetByID[*virtual.CurrentUser](ctx, st, virtual.CurrentUserID)
	}

	further := o.NewKey(sandbox.RoleInfraProvider, 0)
	assert.Equal(t, "infra-provider:"+string(o.Provider), further.Name)

	for _, key := range []sandbox.Key{further, o.ProviderKey, o.OperatorKey} {
		user, err := whoAmI(t.Context(), o.StateAs(key))
		require.NoError(t, err)
		assert.Equal(t, string(key.Role), user.TypedSpec().Value.Role)
		assert.Equal(t, access.ParseServiceAccountFromName(key.Name).FullID(), user.TypedSpec().Value.Identity)
	}

	_, err := whoAmI(t.Context(), o.StateAs(harness.NewStandInOmni(t).ProviderKey))
	assert.Equal(t, codes.Unauthenticated, status.Code(err), "a key of another Omni")

	unsigned, err := client.New(o.Endpoint)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unsigned.Close()) })

	_, err = unsigned.Omni().State().Get(t.Context(), auth.NewAuthConfig().Metadata())
	assert.Equal(t, codes.Unauthenticated, status.Code(err), "no key")
}

// The client cannot sign with an expired key, so the call fails before it reaches Omni, and has no gRPC code.
func TestExpiredKey(t *testing.T) {
	t.Parallel()

	o := harness.NewOmni(t)
	key := o.NewKey(sandbox.RoleInfraProvider, 5*time.Second)
	st, exposure := o.StateAs(key), resources.NewKubeSpanExposure(o.Provider, "a")

	events := make(chan state.Event)
	require.NoError(t, st.WatchKind(t.Context(), exposure.Metadata(), events))

	o.WaitTrue("the key to expire", func() bool { return time.Since(key.Expires) > 2*time.Second })

	_, err := st.List(t.Context(), exposure.Metadata())
	require.ErrorContains(t, err, "failed to sign message")

	create(t, o.ProviderState(), exposure, "")
	assert.Equal(t, state.Created, next(t, events).Type, "an open watch outlives its key")
}
