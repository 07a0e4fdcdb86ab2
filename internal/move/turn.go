// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package move

import (
	"context"
	"errors"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/owned"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Turn writes a set's Move for one of its machines, or for its API server endpoint, and keeps its version from one write to the next.
type Turn struct {
	// Stored is nil while nothing in the set moves. It may be somebody else's.
	Stored *resources.Move
	// Omni is nil in a pass over the caches, whose writes fail.
	Omni       state.State
	Limiter    *throttle.Limiter
	Provider   resources.Provider
	MachineSet resource.ID
	// Request is empty for the API server endpoint.
	Request resource.ID
}

// Own returns the move, and whether there is one and it is ours.
func (t *Turn) Own() (resources.MoveSpec, bool) {
	if t.Stored == nil || t.IsEnding() || t.Stored.TypedSpec().MachineRequest != t.Request {
		return resources.MoveSpec{}, false
	}

	return *t.Stored.TypedSpec(), true
}

// Save takes the turn, or updates our move if the spec differs. Of two that take it at once, one's create fails, so it needs no lock.
func (t *Turn) Save(ctx context.Context, spec resources.MoveSpec) error {
	desired, owner := resources.NewMove(t.Provider, t.MachineSet), resources.MoveOwner(spec.StartedAt)
	spec.MachineRequest = t.Request

	if stored, own := t.Own(); own {
		if step.Equal(stored, spec) {
			return nil
		}

		*desired.Metadata(), owner = t.Stored.Metadata().Copy(), t.Stored.Metadata().Owner()
	}

	*desired.TypedSpec() = spec

	desired.Metadata().Labels().Set(resources.LabelMachineSet, t.MachineSet)

	if t.Request != "" {
		desired.Metadata().Labels().Set(resources.LabelMachineRequest, t.Request)
	}

	if err := omnistate.Save(ctx, t.writer(owner), desired); err != nil {
		return asRace(err)
	}

	t.Stored = desired

	return nil
}

// IsEnding reports a move that is over, but still stored. Anybody may end it.
func (t *Turn) IsEnding() bool {
	return t.Stored != nil && t.Stored.Metadata().Phase() == resource.PhaseTearingDown
}

// End gives the turn up, if it is ours.
func (t *Turn) End(ctx context.Context) error {
	// A Destroy checks no version, and another instance may be turning the move elsewhere. This write decides between the two.
	if spec, own := t.Own(); own {
		ending := resources.NewMove(t.Provider, t.MachineSet)
		*ending.Metadata(), *ending.TypedSpec() = t.Stored.Metadata().Copy(), spec
		ending.Metadata().SetPhase(resource.PhaseTearingDown)

		if err := omnistate.Save(ctx, t.writer(ending.Metadata().Owner()), ending); err != nil {
			return asRace(err)
		}

		t.Stored = ending
	}

	if !t.IsEnding() {
		return nil
	}

	err := omnistate.Destroy(ctx, t.writer(t.Stored.Metadata().Owner()), t.Stored.Metadata())
	if err == nil {
		t.Stored = nil
	}

	return asRace(err)
}

func (t *Turn) writer(owner string) omnistate.Writer {
	if t.Omni == nil {
		return omnistate.Refuse(step.ErrStale)
	}

	return omnistate.Throttle(owned.New(t.Omni, owner), t.Limiter)
}

// asRace takes another phase for the move's end, and another owner for the set's next move.
func asRace(err error) error {
	if state.IsOwnerConflictError(err) || state.IsPhaseConflictError(err) {
		return errors.Join(step.ErrStale, err)
	}

	return err
}
