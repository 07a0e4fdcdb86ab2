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
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// remove returns the step that removes a resource which only we write.
func remove(st state.State, res resource.Resource) func(context.Context) error {
	return func(ctx context.Context) error { return destroy(ctx, st, res.Metadata(), res.Metadata().Owner()) }
}

// tearDown returns the step that removes one of Omni's resources, if it is still the version that was judged safe to remove.
// Destroy checks no version, and COSI's Teardown would take whichever Omni's lagging cache has.
func tearDown(st state.State, res resource.Resource) func(context.Context) error {
	return func(ctx context.Context) error {
		if md := res.Metadata(); md.Phase() == resource.PhaseRunning {
			md.SetPhase(resource.PhaseTearingDown)

			if err := ignoreNotFound(st.Update(ctx, res, state.WithUpdateOwner(md.Owner()))); omnistate.IsRace(err) {
				return fmt.Errorf("it has changed since it was listed; if a controller is running, stop it: %w", err)
			} else if err != nil {
				return err
			}
		}

		return remove(st, res)(ctx)
	}
}

// destroy tries until the finalizers are gone. Only its answer tells that a resource is gone: Omni's reads lag.
func destroy(ctx context.Context, st state.State, ptr resource.Pointer, owner string) error {
	return retry(ctx, func() error {
		err := ignoreNotFound(st.Destroy(ctx, ptr, state.WithDestroyOwner(owner)))
		if omnistate.IsRace(err) {
			return waitingError{fmt.Errorf("it is still held by Omni: %w", err)}
		}

		return err
	})
}

type objects[T metav1.Object] interface {
	Get(context.Context, string) (T, error)
	Delete(context.Context, T) (bool, error)
}

// removeObject returns the step that deletes a Kubernetes object for as long as it is ours, and ends once it is gone.
func removeObject[T interface {
	metav1.Object
	comparable
}](api objects[T], provider resources.Provider, listed T) func(context.Context) error {
	return func(ctx context.Context) error {
		return retry(ctx, func() error {
			var none T

			current, err := api.Get(ctx, listed.GetName())

			switch {
			case err != nil || current == none:
				return err
			case current.GetUID() != listed.GetUID():
				return errors.New("it has come back, so a controller is running: stop it")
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
