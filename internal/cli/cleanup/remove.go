// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

var errCameBack = errors.New("it has come back, so a controller is running: stop it")

// remover removes, with one key, what its mirror has shown.
type remover struct {
	state  state.State
	mirror *snapshot.Mirror
}

func newRemover(ctx context.Context, st state.State) remover {
	return remover{state: st, mirror: snapshot.NewMirror(ctx, st)}
}

// remove is for a resource which only we write. Only the answer to a Destroy tells that it is gone: Omni's reads lag.
func (r remover) remove(res resource.Resource) action {
	return func(ctx context.Context) error {
		return retry(ctx, func() error {
			err := ignoreNotFound(r.state.Destroy(ctx, res.Metadata(), state.WithDestroyOwner(res.Metadata().Owner())))
			if omnistate.IsRace(err) {
				return waitingError{fmt.Errorf("it is still held by Omni: %w", err)}
			}

			return err
		})
	}
}

// tearDown removes one of Omni's resources, if it is still the version that was judged safe to remove.
// Destroy checks no version, and COSI's Teardown would take whichever Omni's lagging cache has.
func (r remover) tearDown(listed resource.Resource) action {
	return func(ctx context.Context) error {
		res := listed.DeepCopy()

		if md := res.Metadata(); md.Phase() == resource.PhaseRunning {
			md.SetPhase(resource.PhaseTearingDown)

			if err := ignoreNotFound(r.state.Update(ctx, res, state.WithUpdateOwner(md.Owner()))); omnistate.IsRace(err) {
				return fmt.Errorf("it has changed since it was listed; if a controller is running, stop it: %w", err)
			} else if err != nil {
				return err
			}
		}

		if err := r.awaitFinalizers(ctx, res.Metadata()); err != nil {
			return err
		}

		return r.remove(res)(ctx)
	}
}

// awaitFinalizers spares Omni the calls that it would refuse.
func (r remover) awaitFinalizers(ctx context.Context, ptr resource.Pointer) error {
	for {
		changed := r.mirror.Changed()

		latest, err := r.mirror.Latest(ptr)
		if err != nil || latest == nil || latest.Metadata().Finalizers().Empty() {
			return err
		}

		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("it is still held by Omni: its finalizers are %v", *latest.Metadata().Finalizers())
		}
	}
}

// proveNoPatchRequest precedes freeing the port of a machine that had none when it was listed.
func (r remover) proveNoPatchRequest(id resource.ID) action {
	return func(ctx context.Context) error {
		exists, err := snapshot.HasPatchRequest(ctx, r.state, id)
		if exists {
			return errCameBack
		}

		return err
	}
}

type objects[T metav1.Object] interface {
	Get(context.Context, string) (T, error)
	Delete(context.Context, T) (bool, error)
}

// removeObject deletes a Kubernetes object for as long as it is ours, and ends once it is gone.
func removeObject[T interface {
	metav1.Object
	comparable
}](api objects[T], provider resources.Provider, listed T) action {
	return func(ctx context.Context) error {
		return retry(ctx, func() error {
			var none T

			current, err := api.Get(ctx, listed.GetName())

			switch {
			case err != nil || current == none:
				return err
			case current.GetUID() != listed.GetUID():
				return errCameBack
			case !service.Owns(provider, current):
				return nil
			}

			switch gone, err := api.Delete(ctx, current); {
			case kube.IsRace(err):
				return waitingError{err}
			case err == nil && !gone:
				return waitingError{fmt.Errorf("it is still held by the finalizers %v", current.GetFinalizers())}
			default:
				return err
			}
		})
	}
}

// waitingError is a cause that passes by itself.
type waitingError struct{ error }

// retry tries for as long as the error is a waitingError. When time is up it returns the last of those, which says more than the deadline.
func retry(ctx context.Context, try func() error) error {
	var waiting error

	delay := backoff.NewExponentialBackOff(backoff.WithInitialInterval(20*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))

	err := backoff.Retry(func() error {
		err := try()
		if !errors.As(err, new(waitingError)) {
			return backoff.Permanent(err)
		}

		waiting = err

		return err
	}, backoff.WithContext(delay, ctx))

	if err != nil && waiting != nil && ctx.Err() != nil {
		return waiting
	}

	return err
}

func ignoreNotFound(err error) error {
	if state.IsNotFoundError(err) {
		return nil
	}

	return err
}
