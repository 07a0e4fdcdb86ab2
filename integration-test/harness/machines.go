// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"fmt"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/api/omni/specs"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

// SetOption changes the machines of a set.
type SetOption func(*sandbox.RequestSet)

// TalosVersion sets the machines' Talos version, such as "1.13.3". The default is sandbox.DefaultTalosVersion.
func TalosVersion(version string) SetOption {
	return func(set *sandbox.RequestSet) { set.TalosVersion = version }
}

// ProviderData sets the machines' provider data.
func ProviderData(yaml string) SetOption {
	return func(set *sandbox.RequestSet) { set.ProviderData = yaml }
}

// RequestMachines creates a MachineRequestSet, and returns the sorted IDs of its requests once they are provisioned.
// For machines that have not joined, call VMProvider.HoldUUIDs first.
func (o *Omni) RequestMachines(setID string, count int, options ...SetOption) []string {
	o.t.Helper()

	set := sandbox.RequestSet{ID: setID, ProviderID: string(o.Provider), Count: count}

	for _, option := range options {
		option(&set)
	}

	require.NoError(o.t, o.State.Create(o.t.Context(), set.Resource()))

	return o.WaitMachines(setID, count)
}

// Rejoin has the machines look as if they had only just joined, however slow the test is. Later, they would not hide their addresses.
func (o *Omni) Rejoin(ids ...string) {
	o.t.Helper()

	provider := o.ProviderState()

	for _, id := range ids {
		status := WaitResource(o, infra.NewMachineRequestStatus(id))

		_, err := provider.UpdateWithConflicts(o.t.Context(), status.Metadata(), func(res resource.Resource) error {
			res.Metadata().Annotations().Set("joined", res.Metadata().Version().String())

			return nil
		}, state.WithUpdateOwner(status.Metadata().Owner()))
		require.NoError(o.t, err)
	}
}

// WaitMachines waits until the set has exactly so many requests, all provisioned, and returns their sorted IDs.
func (o *Omni) WaitMachines(setID string, count int) []string {
	o.t.Helper()

	var ids []string

	o.Wait(fmt.Sprintf("%d machines in set %s", count, setID), func() error {
		requests, err := safe.StateListAll[*infra.MachineRequest](o.t.Context(), o.State, ofSet(setID))
		if err != nil {
			return err
		}

		statuses, err := safe.StateListAll[*infra.MachineRequestStatus](o.t.Context(), o.State, ofSet(setID))
		if err != nil {
			return err
		}

		ids = nil

		for status := range statuses.All() {
			if status.TypedSpec().Value.Stage == specs.MachineRequestStatusSpec_PROVISIONED {
				ids = append(ids, status.Metadata().ID())
			}
		}

		_, leaving := requests.Find(func(request *infra.MachineRequest) bool { return request.Metadata().Phase() != resource.PhaseRunning })
		if leaving || requests.Len() != count || len(ids) != count {
			return fmt.Errorf("it has %d requests, of which %d are provisioned; one is being deleted: %t", requests.Len(), len(ids), leaving)
		}

		return nil
	})

	slices.Sort(ids)

	return ids
}

func ofSet(setID string) state.ListOption {
	return state.WithLabelQuery(resource.LabelEqual(omni.LabelMachineRequestSet, setID))
}

// Machines returns the sorted IDs of the set's requests as they are now.
func (o *Omni) Machines(setID string) []string {
	o.t.Helper()

	requests, err := safe.StateListAll[*infra.MachineRequest](o.t.Context(), o.State, ofSet(setID))
	require.NoError(o.t, err)

	return slices.Sorted(slices.Values(safe.ToSlice(requests, func(request *infra.MachineRequest) string { return request.Metadata().ID() })))
}

// Scale changes the size of a set, waits for that, and returns the requests that came and went. The oldest go first.
func (o *Omni) Scale(setID string, count int) (added, removed []string) {
	o.t.Helper()

	before := o.Machines(setID)

	require.NoError(o.t, sandbox.ScaleSet(o.t.Context(), o.State, setID, count))

	after := o.WaitMachines(setID, count)

	return step.Without(after, before), step.Without(before, after)
}

// DeleteOneMachine shrinks a set by one, waits until a request is gone, and returns its ID.
func (o *Omni) DeleteOneMachine(setID string) string {
	o.t.Helper()

	_, removed := o.Scale(setID, len(o.Machines(setID))-1)
	require.Len(o.t, removed, 1)

	return removed[0]
}

// DeleteMachine deletes a chosen request without replacing it, and waits until it is gone. It needs StandIn: a real Omni
// lets a user choose only by removing a machine that has really joined.
func (o *Omni) DeleteMachine(requestID string) {
	o.t.Helper()

	require.NotNil(o.t, o.StandIn, "DeleteMachine needs NewStandIn; DeleteOneMachine works on any Omni")
	require.NoError(o.t, o.StandIn.DeleteRequest(o.t.Context(), requestID))
	o.WaitGone(infra.NewMachineRequest(requestID).Metadata())
}

// DeleteSet deletes a set, and waits until it is gone with its requests.
func (o *Omni) DeleteSet(setID string) {
	o.t.Helper()

	set := omni.NewMachineRequestSet(setID).Metadata()

	o.Wait("the deletion of set "+setID, func() error {
		ready, err := o.State.Teardown(o.t.Context(), set)
		if err != nil {
			return err
		}

		if !ready {
			return fmt.Errorf("it still has the requests %v", o.Machines(setID))
		}

		return o.State.Destroy(o.t.Context(), set)
	})
}
