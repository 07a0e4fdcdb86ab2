// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/tunnel"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// pollInterval lies between two looks at a Kubernetes object that a finalizer holds.
const pollInterval = 100 * time.Millisecond

const finalizerWait = 5 * time.Second

var errCameBack = errors.New("it has come back, so a controller is running: stop it")

// destroy sends its Destroy once no finalizer is left. Only the answer to that tells that the resource is gone: Omni's reads lag.
func destroy(st state.State, listed resource.Resource) action {
	return func(ctx context.Context) error {
		md := listed.Metadata()

		for held, retry := *md.Finalizers(), false; ; retry = true {
			if retry || !held.Empty() {
				// Bounded, as a provider's key gets no event for what is gone already.
				bounded, cancel := context.WithTimeout(ctx, finalizerWait)
				_, err := st.WatchFor(bounded, md, state.WithCondition(func(res resource.Resource) (bool, error) {
					held = *res.Metadata().Finalizers()

					return held.Empty(), nil
				}))

				if cancel(); ctx.Err() != nil || (err != nil && !errors.Is(err, context.DeadlineExceeded)) {
					return fmt.Errorf("it is still held by Omni: its finalizers are %v: %w", held, cmp.Or(err, ctx.Err()))
				}
			}

			if err := ignoreNotFound(st.Destroy(ctx, md, state.WithDestroyOwner(md.Owner()))); !omnistate.IsRace(err) {
				return err
			}
		}
	}
}

// tearDown removes one of Omni's resources, if it is still the version that was judged safe to remove.
// Destroy checks no version, and COSI's Teardown would take whichever Omni's lagging cache has.
func tearDown(st state.State, listed resource.Resource) action {
	return func(ctx context.Context) error {
		res := listed.DeepCopy()

		if md := res.Metadata(); md.Phase() == resource.PhaseRunning {
			md.SetPhase(resource.PhaseTearingDown)

			if err := ignoreNotFound(st.Update(ctx, res, state.WithUpdateOwner(md.Owner()))); omnistate.IsRace(err) {
				return fmt.Errorf("it has changed since it was listed; if a controller is running, stop it: %w", err)
			} else if err != nil {
				return err
			}
		}

		return destroy(st, res)(ctx)
	}
}

// proveNoPatchRequest precedes freeing the port of a machine that had none when it was listed.
func proveNoPatchRequest(st state.State, id resource.ID) action {
	return func(ctx context.Context) error {
		exists, err := snapshot.HasPatchRequest(ctx, st, id)
		if exists {
			return errCameBack
		}

		return err
	}
}

// awaitOwnAddresses precedes deleting a machine's Service, which is the only way to it for as long as it runs with our filter.
func awaitOwnAddresses(st state.State, uuid string, ours []netip.AddrPort) action {
	return func(ctx context.Context) error {
		hides := false

		err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
			status, err := omnistate.Find(ctx, st, omni.NewClusterMachineConfigStatus(uuid))
			if err != nil || status == nil {
				return true, err
			}

			config, _ := tunnel.ParseConfig(status.TypedSpec().Value) //nolint:errcheck // what cannot be read would be waited for in vain
			hides = config.Enable && config.HideLocalEndpoints &&
				slices.ContainsFunc(config.Endpoints, func(endpoint netip.AddrPort) bool { return slices.Contains(ours, endpoint) })

			return !hides, nil
		})

		// A call at the deadline can fail before the context says so.
		if err != nil && hides && (ctx.Err() != nil || grpcstatus.Code(err) == codes.DeadlineExceeded) {
			return errors.New("it still hides its own addresses, so its Service stays. Wait for Omni to apply its new config, and unlock it if it is locked; " +
				"or leave out --omni-operator-key-file, which cuts it off")
		}

		return err
	}
}

// removeObject deletes a Kubernetes object for as long as it is ours, and ends once it is gone.
func removeObject[T kube.Object](api kube.Objects[T], provider resources.Provider, listed T) action {
	return func(ctx context.Context) error {
		var none, current T

		err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (gone bool, err error) {
			latest, err := api.Get(ctx, listed.GetName())

			switch {
			case err != nil || latest == none:
				return true, err
			case latest.GetUID() != listed.GetUID():
				return false, errCameBack
			case !service.Owns(provider, latest):
				return true, nil
			}

			current = latest

			if gone, err = api.Delete(ctx, latest); kube.IsRace(err) {
				return false, nil
			}

			return gone, err
		})

		if err != nil && ctx.Err() != nil && current != none && len(current.GetFinalizers()) > 0 {
			return fmt.Errorf("it is still held by the finalizers %v", current.GetFinalizers())
		}

		return err
	}
}

func ignoreNotFound(err error) error {
	if state.IsNotFoundError(err) {
		return nil
	}

	return err
}
