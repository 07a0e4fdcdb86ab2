// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package snapshot

import (
	"context"
	"fmt"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// ReadOmni reads the provider's machine requests and what we hold for them. A Reader's key will do.
func ReadOmni(ctx context.Context, st state.CoreState, provider resources.Provider) (*Inventory, error) {
	if err := provider.Register(); err != nil {
		return nil, err
	}

	v := &Inventory{provider: provider, machines: map[resource.ID]*Machine{}, apiServers: map[string]*APIServer{}}
	ofProvider := resource.LabelEqual(omni.LabelInfraProviderID, string(provider))

	for _, read := range []func() error{
		each(ctx, st, resources.NewKubeSpanExposure(provider, ""), func(exposure *resources.KubeSpanExposure) {
			v.machine(exposure.Metadata().ID()).Exposure = exposure
		}),
		each(ctx, st, resources.NewAllocatedEndpoint(provider, ""), func(claim *resources.AllocatedEndpoint) {
			machine := v.machine(claim.TypedSpec().MachineRequest)
			machine.Claims = append(machine.Claims, claim)
		}),
		each(ctx, st, resources.NewAPIServerEndpoint(provider, ""), func(endpoint *resources.APIServerEndpoint) {
			v.apiServer(endpoint.Metadata().ID()).Endpoint = endpoint
		}),
		each(ctx, st, infra.NewConfigPatchRequest(""), v.addPatch, ofProvider),
		each(ctx, st, infra.NewMachineRequest(""), func(request *infra.MachineRequest) {
			v.machine(request.Metadata().ID()).Request = request
		}, ofProvider),
		each(ctx, st, infra.NewMachineRequestStatus(""), func(status *infra.MachineRequestStatus) {
			v.machine(status.Metadata().ID()).Status = status
		}, ofProvider),
	} {
		if err := read(); err != nil {
			return nil, err
		}
	}

	return v, nil
}

func (v *Inventory) addPatch(patch *infra.ConfigPatchRequest) {
	set := Label(patch, resources.LabelAPIServer)
	if set != "" && strings.HasPrefix(patch.Metadata().ID(), v.provider.APIServerPatchID("")) && patch.Metadata().Owner() == v.provider.PatchRequestOwner() {
		v.apiServer(set).Patches = append(v.apiServer(set).Patches, patch)
	}

	if id, ok := strings.CutPrefix(patch.Metadata().ID(), v.provider.PatchID("")); ok {
		machine := v.machine(id)
		machine.Patch = patch

		// The owner is borrowed from the provider, so only our label makes it ours.
		machine.OwnsPatch = Label(patch, resources.LabelMachineRequest) == id && patch.Metadata().Owner() == v.provider.PatchRequestOwner()
	}
}

func each[T resource.Resource](ctx context.Context, st state.CoreState, like T, add func(T), query ...resource.LabelQueryOption) func() error {
	return func() error {
		all, err := Snapshot(ctx, st, like, query...)

		for _, res := range all {
			add(res)
		}

		return err
	}
}

// Snapshot returns the resources of a kind as they are now. It watches, because Omni answers a List of some kinds from a cache that lags.
func Snapshot[T resource.Resource](ctx context.Context, st state.CoreState, like T, query ...resource.LabelQueryOption) ([]T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	failed := func(err error) error {
		return fmt.Errorf("failed to read the %s: %w", like.Metadata().Type(), err)
	}

	opts := []state.WatchKindOption{state.WithBootstrapContents(true)}
	if len(query) > 0 {
		opts = append(opts, state.WatchWithLabelQuery(query...))
	}

	batches := make(chan []state.Event)

	if err := st.WatchKindAggregated(ctx, like.Metadata(), batches, opts...); err != nil {
		return nil, failed(err)
	}

	var all []T

	for {
		var events []state.Event

		select {
		case <-ctx.Done():
			return nil, failed(ctx.Err())
		case events = <-batches:
		}

		for _, event := range events {
			typed, ok := event.Resource.(T)

			switch {
			case event.Type == state.Errored:
				return nil, failed(event.Error)
			case event.Type == state.Bootstrapped:
				return all, nil
			case event.Type == state.Created && !ok:
				return nil, failed(fmt.Errorf("%s was decoded as %T", resource.String(event.Resource), event.Resource))
			case event.Type == state.Created:
				all = append(all, typed)
			}
		}
	}
}
