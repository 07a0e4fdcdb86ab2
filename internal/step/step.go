// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package step is what the chains of a machine and of an API server endpoint have in common: the result of a step, and the passes that run them.
package step

import (
	"cmp"
	"errors"
	"net"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/state"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// RecheckInterval is for causes that no watch of ours covers.
const RecheckInterval = 10 * time.Second

// Result is what a step has to say, beside the value that it returns. The zero value means that all is well.
type Result struct {
	// Err is a failed call. It is retried with the controller's back-off.
	Err error
	// Problem is why the step's link does not hold.
	Problem resources.Condition
	// Recheck asks for another pass after this time.
	Recheck time.Duration
	// Stop means that the later steps cannot follow.
	Stop bool
	// Skipped means that the step had nothing to work on, and so says nothing of its link.
	Skipped bool
	// Unused means that the pool has no such link.
	Unused bool
	// Pending means that a first answer of DNS or a first list is on its way, so that a status would be a guess.
	Pending bool
}

// Blocked returns a problem after which the later steps cannot follow.
func Blocked(problem resources.Condition) Result {
	return Result{Problem: problem, Stop: true}
}

// FromOmni returns the result of a call to Omni.
func FromOmni(err error) Result {
	if err == nil {
		return Result{}
	}

	if refusal, ok := errors.AsType[*throttle.Error](err); ok {
		return Result{Problem: resources.ReasonBackingOff.Because("%v", refusal), Recheck: refusal.Wait, Stop: true}
	}

	return Result{Err: err, Problem: resources.ReasonOmniRejected.Because("%v", err), Stop: true}
}

// OK reports whether the step has no problem.
func (r Result) OK() bool {
	return r.Problem.Reason == ""
}

// Stopping returns the result with Stop set.
func (r Result) Stopping() Result {
	r.Stop = true

	return r
}

// Raced reports whether the step acted on what was out of date, or may have been. Nothing of its pass is reported, and a new one reads afresh.
func (r Result) Raced() bool {
	return errors.Is(r.Err, ErrStale) || omnistate.IsRace(r.Err) || kube.IsRace(r.Err)
}

// And joins two results. Of two problems the first counts, and of two errors a race.
func (r Result) And(other Result) Result {
	if r.Err == nil || other.Raced() {
		r.Err = other.Err
	}

	if r.Recheck == 0 || (other.Recheck != 0 && other.Recheck < r.Recheck) {
		r.Recheck = other.Recheck
	}

	r.Problem = cmp.Or(r.Problem, other.Problem)
	r.Stop, r.Pending = r.Stop || other.Stop, r.Pending || other.Pending

	return r
}

// maxPasses bounds how often one reconcile starts over after losing a race, before it backs off.
const maxPasses = 5

// ErrStale is a conflict like those that Omni and Kubernetes report: the write was decided on what may be out of date.
// The writers of a pass over the caches answer every call with it.
var ErrStale = errors.New("the resources keep changing")

// Converge makes a pass over the caches, which usually finds nothing to do. If it does, or after a lost race, the next reads from the servers.
// It returns what a QController's Reconcile should.
func Converge(pass func(cached bool) Result) error {
	result := pass(true)

	for passes := 1; passes < maxPasses && result.Raced(); passes++ {
		result = pass(false)
	}

	if result.Err == nil && result.Recheck > 0 {
		return controller.NewRequeueInterval(result.Recheck)
	}

	return result.Err
}

// Environment is what a chain works with.
type Environment struct {
	Omni state.State
	// Kube is nil without a cluster.
	Kube     *kube.Client
	DNS      *net.Resolver
	Logger   *zap.Logger
	Provider resources.Provider
	Config   config.Config
}
