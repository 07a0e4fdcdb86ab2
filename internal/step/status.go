// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package step

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"github.com/cosi-project/runtime/pkg/resource/typed"
	"k8s.io/apimachinery/pkg/conversion"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// An error's text may differ on each try, and each write brings another try. So a new text alone is written only this often.
const errorTextInterval = time.Minute

// Cures never count as a difference, so that a release that words one better writes nothing.
var (
	sameStatus = equalities(func(a, b resources.Condition) bool { return a.Reason == b.Reason && a.Message == b.Message })

	sameButForErrorText = equalities(func(a, b resources.Condition) bool {
		quotesError := a.Reason == resources.ReasonServiceRejected || a.Reason == resources.ReasonOmniRejected

		return a.Reason == b.Reason && (a.Message == b.Message || quotesError)
	})
)

func equalities(sameCondition func(a, b resources.Condition) bool) conversion.Equalities {
	return conversion.EqualitiesOrDie(sameCondition, same[netip.Addr], same[netip.AddrPort], same[netip.Prefix], time.Time.Equal)
}

func same[T comparable](a, b T) bool {
	return a == b
}

// Equal compares two specs of ours. An empty list is the same as none, as Omni does not keep the difference.
func Equal[Spec any](a, b Spec) bool {
	return sameStatus.DeepEqual(a, b)
}

// Status writes the resource in which a chain reports, and keeps its version from one write to the next.
type Status[Spec typed.DeepCopyable[Spec], Extension typed.Extension] struct {
	// Stored is nil while there is none.
	Stored *typed.Resource[Spec, Extension]
	// Empty is the resource as it is created.
	Empty   *typed.Resource[Spec, Extension]
	Writer  omnistate.Writer
	Limiter *throttle.Limiter
}

// Spec returns the stored spec, or the zero one.
func (s *Status[Spec, Extension]) Spec() Spec {
	return *cmp.Or(s.Stored, s.Empty).TypedSpec()
}

// Save writes the spec if it differs from the stored one. It fails if the resource has changed since it was read.
func (s *Status[Spec, Extension]) Save(ctx context.Context, spec Spec, machineSet, pool string) error {
	if s.Stored != nil {
		equal := sameStatus
		if time.Since(s.Stored.Metadata().Updated()) < errorTextInterval {
			equal = sameButForErrorText
		}

		if equal.DeepEqual(s.Spec(), spec) {
			return nil
		}
	}

	desired := typed.NewResource[Spec, Extension](cmp.Or(s.Stored, s.Empty).Metadata().Copy(), spec.DeepCopy())
	desired.Metadata().Labels().Set(resources.LabelMachineSet, machineSet)
	desired.Metadata().Labels().Set(resources.LabelPool, pool)

	if err := omnistate.Save(ctx, omnistate.Throttle(s.Writer, s.Limiter), desired); err != nil {
		return err
	}

	s.Stored = desired

	return nil
}

// Destroy removes the resource, if there is one.
func (s *Status[Spec, Extension]) Destroy(ctx context.Context) error {
	if s.Stored == nil {
		return nil
	}

	return omnistate.Destroy(ctx, s.Writer, s.Stored.Metadata())
}

// CanWarn reports whether a warning of this process's own back-off may be added to the wanted spec.
// It is never the only change to what is stored: another instance would take it off, and the two would go on so.
func (s *Status[Spec, Extension]) CanWarn(wanted Spec) bool {
	return !Equal(s.Spec(), wanted)
}

// Flapping returns the warning that a status gets while its own writes back off, and when to look whether that is over.
func (s *Status[Spec, Extension]) Flapping(wanted Spec) Result {
	if refusal := s.Limiter.Engaged(omnistate.Describe(s.Empty.Metadata())); refusal != nil && s.CanWarn(wanted) {
		return FromOmni(refusal)
	}

	return Result{}
}
