// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnistate_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"testing"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/cosi-project/runtime/pkg/state/protobuf/client"
	"github.com/cosi-project/runtime/pkg/state/protobuf/server"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

var patchKind = omni.NewConfigPatch("").Metadata()

// smallMessages returns a state whose messages hold a few patches at most, and the IDs of its many.
func smallMessages(t *testing.T) (state.State, []resource.ID) {
	t.Helper()

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)

	srv := grpc.NewServer()
	v1alpha1.RegisterStateServer(srv, server.NewState(namespaced.NewState(inmem.Build)))
	t.Cleanup(srv.Stop)

	go srv.Serve(listener) //nolint:errcheck // it ends with the test

	conn, err := grpc.NewClient(listener.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(2048)))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })

	st := state.WrapCore(client.NewAdapter(v1alpha1.NewStateClient(conn), client.WithDisableWatchRetry()))

	var ids []resource.ID

	for i := range 42 {
		patch := omni.NewConfigPatch(fmt.Sprintf("patch-%02d", i))
		require.NoError(t, patch.TypedSpec().Value.SetUncompressedData([]byte(rand.Text())))
		require.NoError(t, st.Create(t.Context(), patch))

		ids = append(ids, patch.Metadata().ID())
	}

	return st, ids
}

// firstList reads an aggregated watch as a runtime does.
func firstList(t *testing.T, st state.State) ([]resource.ID, <-chan []state.Event, error) {
	t.Helper()

	batches := make(chan []state.Event)
	require.NoError(t, st.WatchKindAggregated(t.Context(), patchKind, batches, state.WithBootstrapContents(true)))

	var ids []resource.ID

	for {
		for _, event := range <-batches {
			if event.Type != state.Created {
				return ids, batches, event.Error
			}

			ids = append(ids, event.Resource.Metadata().ID())
		}
	}
}

func TestAListLargerThanAMessage(t *testing.T) {
	t.Parallel()

	st, want := smallMessages(t)

	_, _, err := firstList(t, st)
	require.ErrorContains(t, err, "larger than max")

	for name, streamed := range map[string]state.State{
		"Tap":    omnistate.Tap(st, func(state.Event) {}),
		"DryRun": omnistate.Tap(omnistate.NewDryRun(zap.NewNop()).Wrap(st), func(state.Event) {}),
	} {
		got, _, listErr := firstList(t, streamed)
		require.NoError(t, listErr, name)
		assert.Equal(t, want, got, name)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	var got []resource.ID

	err = omnistate.Follow(ctx, st, []resource.Kind{patchKind}, func(event state.Event) { got = append(got, event.Resource.Metadata().ID()) }, cancel)
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, want, got)
}

func TestADryRunsWatchShowsItsWritesInPlaceOfOmnis(t *testing.T) {
	t.Parallel()

	ctx := t.Context()
	stored := state.WrapCore(namespaced.NewState(inmem.Build))
	dry := omnistate.NewDryRun(zap.NewNop()).Wrap(stored)

	for _, id := range []resource.ID{"b", "d", "e"} {
		require.NoError(t, stored.Create(ctx, omni.NewConfigPatch(id)))
	}

	for _, id := range []resource.ID{"z", "a", "c"} {
		require.NoError(t, dry.Create(ctx, omni.NewConfigPatch(id)))
	}

	require.NoError(t, dry.Destroy(ctx, omni.NewConfigPatch("d").Metadata()))
	require.NoError(t, dry.AddFinalizer(ctx, omni.NewConfigPatch("e").Metadata(), "dry"))

	ids, batches, err := firstList(t, omnistate.Tap(dry, func(state.Event) {}))
	require.NoError(t, err)
	assert.Equal(t, []resource.ID{"a", "b", "c", "e", "z"}, ids)

	require.NoError(t, stored.Destroy(ctx, omni.NewConfigPatch("e").Metadata()))
	require.NoError(t, stored.Destroy(ctx, omni.NewConfigPatch("b").Metadata()))
	assert.Equal(t, "b", (<-batches)[0].Resource.Metadata().ID(), "Omni's event on a written resource is dropped")

	require.NoError(t, dry.Create(ctx, omni.NewConfigPatch("f")))
	assert.Equal(t, "f", (<-batches)[0].Resource.Metadata().ID())
}

func TestTapKeepsTheTextOfOurPatchRequestsOnly(t *testing.T) {
	t.Parallel()

	for label, want := range map[string]string{resources.LabelMachineRequest: "text", resources.LabelAPIServer: "text", omni.LabelMachineRequest: ""} {
		stored := state.WrapCore(namespaced.NewState(inmem.Build))

		patch := infra.NewConfigPatchRequest("patch")
		patch.Metadata().Labels().Set(label, "machine")
		require.NoError(t, patch.TypedSpec().Value.SetUncompressedData([]byte("text")))
		require.NoError(t, stored.Create(t.Context(), patch))

		batches := make(chan []state.Event)
		require.NoError(t, omnistate.Tap(stored, func(state.Event) {}).WatchKindAggregated(t.Context(), patch.Metadata(), batches, state.WithBootstrapContents(true)))

		watched, ok := (<-batches)[0].Resource.(*infra.ConfigPatchRequest)
		require.True(t, ok)
		assert.True(t, watched.Metadata().Equal(*patch.Metadata()), label)
		assert.Equal(t, want, string(omnistate.PatchData(watched)), label)
	}
}
