// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

const timeout = time.Minute

type fixture struct {
	*sandbox.Omni

	client state.State
	key    sandbox.Key
}

func start(t *testing.T, options sandbox.Options) fixture {
	t.Helper()

	standIn, err := sandbox.Start(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(standIn.Close)

	key, err := standIn.NewKey(t.Context(), "kubevirt", sandbox.RoleInfraProvider, 0)
	require.NoError(t, err)

	client, err := sandbox.Connect(standIn.Endpoint(), key.Encoded)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })

	return fixture{Omni: standIn, key: key, client: client.Omni().State()}
}

func (f fixture) watch(t *testing.T, kind resource.Kind) <-chan state.Event {
	t.Helper()

	events := make(chan state.Event)

	require.NoError(t, f.client.WatchKind(t.Context(), kind, events, state.WithBootstrapContents(true)))

	for next(t, events).Type != state.Bootstrapped {
		continue
	}

	return events
}

func next(t *testing.T, events <-chan state.Event) state.Event {
	t.Helper()

	select {
	case event := <-events:
		return event
	case <-time.After(timeout):
		require.FailNow(t, "no event arrived")

		return state.Event{}
	}
}

func request(id string) *infra.ConfigPatchRequest {
	res := infra.NewConfigPatchRequest(id)
	res.Metadata().Labels().Set(omni.LabelInfraProviderID, "kubevirt")

	return res
}

func TestOutageKeepsStateAndWatches(t *testing.T) {
	t.Parallel()

	f := start(t, sandbox.Options{NoControllers: true})
	events := f.watch(t, request("").Metadata())

	f.Stop()
	assert.Equal(t, codes.Unavailable, status.Code(f.client.Create(t.Context(), request("refused"))))
	require.NoError(t, f.State().Create(t.Context(), request("meanwhile")))
	f.Resume()

	assert.Equal(t, "meanwhile", next(t, events).Resource.Metadata().ID())
}

func TestCutStreams(t *testing.T) {
	t.Parallel()

	f := start(t, sandbox.Options{NoControllers: true})
	events := f.watch(t, request("").Metadata())

	f.CutStreams()
	require.Eventually(t, func() bool { return len(f.Calls()) > 1 }, timeout, 10*time.Millisecond)
	require.NoError(t, f.State().Create(t.Context(), request("later")))

	assert.Equal(t, "later", next(t, events).Resource.Metadata().ID())
	assert.Len(t, f.Calls(f.key), 2, "the client had to watch again")
}

func TestRestore(t *testing.T) {
	t.Parallel()

	f := start(t, sandbox.Options{NoControllers: true})
	kept := request("kept")

	require.NoError(t, f.client.Create(t.Context(), kept, state.WithCreateOwner("owner")))
	require.NoError(t, f.client.AddFinalizer(t.Context(), kept.Metadata(), "before"))

	backup := f.Snapshot()

	require.NoError(t, f.client.AddFinalizer(t.Context(), kept.Metadata(), "after"))
	require.NoError(t, f.client.Create(t.Context(), request("lost")))

	events := f.watch(t, kept.Metadata())

	require.NoError(t, f.Restore(backup))

	list, err := f.State().List(t.Context(), kept.Metadata())
	require.NoError(t, err)
	require.Len(t, list.Items, 1)

	restored := list.Items[0].Metadata()
	assert.Equal(t, "2", restored.Version().String())
	assert.Equal(t, "owner", restored.Owner())
	assert.Equal(t, resource.Finalizers{"before"}, *restored.Finalizers())

	// Enough events for the old bookmark's position to exist again.
	for i := range 10 {
		require.NoError(t, f.State().Create(t.Context(), request(fmt.Sprint(i))))
	}

	assert.Equal(t, state.Errored, next(t, events).Type)
}

func TestProviderFinishesADeletionThatWasRestored(t *testing.T) {
	t.Parallel()

	f := start(t, sandbox.Options{})

	provider, err := sandbox.StartProvider(t.Context(), f.Endpoint(), f.key, nil)
	require.NoError(t, err)
	t.Cleanup(provider.Close)

	provisioned := func(count int) func() bool {
		return func() bool {
			requests, requestsErr := safe.StateListAll[*infra.MachineRequest](t.Context(), f.State())
			statuses, statusesErr := safe.StateListAll[*infra.MachineRequestStatus](t.Context(), f.State())

			return requestsErr == nil && statusesErr == nil && requests.Len() == count && statuses.Len() == count
		}
	}

	require.NoError(t, f.State().Create(t.Context(), sandbox.RequestSet{ID: "set", ProviderID: "kubevirt", Count: 1}.Resource()))
	require.Eventually(t, provisioned(1), timeout, 10*time.Millisecond)

	requests, err := safe.StateListAll[*infra.MachineRequest](t.Context(), f.State())
	require.NoError(t, err)

	f.Stop()
	require.NoError(t, f.DeleteRequest(t.Context(), requests.Get(0).Metadata().ID()))

	backup := f.Snapshot()

	f.Resume()
	require.Eventually(t, provisioned(0), timeout, 10*time.Millisecond)

	require.NoError(t, f.Restore(backup))
	require.Eventually(t, provisioned(0), timeout, 10*time.Millisecond)
}

func TestHooksAndLog(t *testing.T) {
	t.Parallel()

	f := start(t, sandbox.Options{NoControllers: true})
	injected := status.Error(codes.Internal, "injected")

	var changes atomic.Int32

	f.Observe(func(sandbox.Change) { changes.Add(1) })

	remove := f.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		if call.ID == "after" {
			assert.NoError(t, next())
		}

		return injected
	})

	require.ErrorContains(t, f.client.Create(t.Context(), request("before")), "injected")
	require.ErrorContains(t, f.client.Create(t.Context(), request("after")), "injected")
	remove()

	list, err := f.client.List(t.Context(), request("").Metadata())
	require.NoError(t, err)
	require.Len(t, list.Items, 1)
	assert.Equal(t, "after", list.Items[0].Metadata().ID())
	assert.EqualValues(t, 1, changes.Load())

	further, err := f.NewKey(t.Context(), "kubevirt", sandbox.RoleInfraProvider, 0)
	require.NoError(t, err)

	assert.Len(t, f.Calls(f.key), 3)
	assert.Len(t, f.Writes(f.key), 2)
	assert.Empty(t, f.Calls(further))

	f.RevokeKey(f.key)

	_, err = f.client.List(t.Context(), request("").Metadata())
	assert.Equal(t, codes.Unauthenticated, status.Code(err))
}

func TestDelayedWatchKeepsOrder(t *testing.T) {
	t.Parallel()

	const delay = 300 * time.Millisecond

	f := start(t, sandbox.Options{NoControllers: true})
	events := f.watch(t, request("").Metadata())

	var delayed atomic.Bool

	f.DelayWatches(func(sandbox.Call) time.Duration {
		if delayed.CompareAndSwap(false, true) {
			return delay
		}

		return 0
	})

	began := time.Now()

	require.NoError(t, f.client.Create(t.Context(), request("slow")))
	require.NoError(t, f.client.Create(t.Context(), request("quick")))

	assert.Equal(t, "slow", next(t, events).Resource.Metadata().ID())
	assert.GreaterOrEqual(t, time.Since(began), delay)
	assert.Equal(t, "quick", next(t, events).Resource.Metadata().ID())
}

func TestLaggingReads(t *testing.T) {
	t.Parallel()

	f := start(t, sandbox.Options{NoControllers: true})

	listed := func() []string {
		list, err := safe.StateListAll[*infra.ConfigPatchRequest](t.Context(), f.client)
		require.NoError(t, err)

		return safe.ToSlice(list, func(res *infra.ConfigPatchRequest) string { return res.Metadata().ID() })
	}

	require.NoError(t, f.client.Create(t.Context(), request("old")))
	f.LagReads(time.Hour)
	require.NoError(t, f.client.Destroy(t.Context(), request("old").Metadata()))
	require.NoError(t, f.client.Create(t.Context(), request("new")))

	_, err := f.client.Get(t.Context(), request("new").Metadata())
	assert.True(t, state.IsNotFoundError(err), "%v", err)
	assert.Equal(t, []string{"old"}, listed())

	f.LagReads(0)
	assert.Equal(t, []string{"new"}, listed())
}

func TestWatchDoesNotOverrunAtTenThousandMachines(t *testing.T) {
	t.Parallel()

	const machines = 10_000

	f := start(t, sandbox.Options{NoControllers: true})
	events := make(chan state.Event)

	require.NoError(t, f.State().WatchKind(t.Context(), infra.NewMachineRequestStatus("").Metadata(), events))

	for i := range machines {
		require.NoError(t, f.SeedMachine(t.Context(), sandbox.RequestSet{ID: "set", ProviderID: "kubevirt"}, fmt.Sprint("set-", i), ""))
	}

	for range machines {
		require.Equal(t, state.Created, next(t, events).Type)
	}
}
