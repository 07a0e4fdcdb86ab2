// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"errors"
	"fmt"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
)

// Timeout bounds every wait. It is long because a loaded machine is slow, and costs nothing when a test passes.
const Timeout = 90 * time.Second

// Wait calls check until it returns nil. It fails the test with the last error after Timeout, or as soon as a controller
// started by Run has ended by itself.
func (o *Omni) Wait(what string, check func() error) {
	o.t.Helper()

	deadline := time.Now().Add(Timeout)

	for pause := 5 * time.Millisecond; ; pause = min(pause*3/2, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}

		if o.abort != nil {
			if reason := o.abort(); reason != nil {
				o.t.Fatalf("waiting for %s: %v\n%v", what, err, reason)
			}
		}

		if time.Now().After(deadline) {
			o.t.Fatalf("waited %s for %s: %v", Timeout, what, err)
		}

		time.Sleep(pause)
	}
}

// WaitTrue is Wait for a condition that needs no explanation.
func (o *Omni) WaitTrue(what string, condition func() bool) {
	o.t.Helper()

	o.Wait(what, func() error {
		if !condition() {
			return errors.New("it did not happen")
		}

		return nil
	})
}

// WaitResource waits until a resource exists and meets all conditions, and returns it. Of like, only the metadata counts.
func WaitResource[T resource.Resource](o *Omni, like T, conditions ...func(T) bool) T {
	o.t.Helper()

	var found T

	o.Wait(fmt.Sprintf("%s %s", like.Metadata().Type(), like.Metadata().ID()), func() (err error) {
		if found, err = safe.StateGet[T](o.t.Context(), o.State, like.Metadata()); err != nil {
			return err
		}

		if !meets(found, conditions) {
			return fmt.Errorf("it does not meet the condition: %s %+v", found.Metadata().Phase(), found.Spec())
		}

		return nil
	})

	return found
}

func meets[T any](value T, conditions []func(T) bool) bool {
	for _, condition := range conditions {
		if !condition(value) {
			return false
		}
	}

	return true
}

// WaitGone waits until a resource does not exist.
func (o *Omni) WaitGone(ptr resource.Pointer) {
	o.t.Helper()

	o.Wait(fmt.Sprintf("the removal of %s %s", ptr.Type(), ptr.ID()), func() error {
		res, err := o.State.Get(o.t.Context(), ptr)

		switch {
		case state.IsNotFoundError(err):
			return nil
		case err != nil:
			return err
		default:
			return fmt.Errorf("it is %s, with the finalizers %v", res.Metadata().Phase(), *res.Metadata().Finalizers())
		}
	})
}

// Writes counts what the binary has sent to Omni and Kubernetes: see OmniWrites and KubeProxy.Writes.
func (e *Env) Writes() int {
	return len(e.OmniWrites()) + len(e.KubeProxy.Writes())
}

func last[T any](all []T, n int) []T {
	return all[max(len(all)-n, 0):]
}
