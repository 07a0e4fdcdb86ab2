// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// report collects the steps' results into the endpoint's status. Only the chain holds it: no step does.
type report struct {
	// service is nil unless its step was reached.
	service *corev1.Service
	result  step.Result
	status  resources.APIServerEndpointSpec
}

// add records problems, and reports whether the later steps can follow.
func (r *report) add(results ...step.Result) bool {
	for _, result := range results {
		r.status.Problems = addConditions(r.status.Problems, result.Problem)
		r.result = r.result.And(result)
	}

	return !r.result.Stop
}

// addMove puts what a move waits for before the other warnings.
func (r *report) addMove(result step.Result) {
	r.status.Warnings, r.result = addConditions(addConditions(nil, result.Problem), r.status.Warnings...), r.result.And(result)
}

func (r *report) warn(conditions ...resources.Condition) {
	r.status.Warnings = addConditions(r.status.Warnings, conditions...)
}

// addConditions keeps the first of each reason, so that a large set makes no large resource.
func addConditions(list []resources.Condition, more ...resources.Condition) []resources.Condition {
	more = xslices.Filter(more, func(condition resources.Condition) bool { return condition.Reason != "" })

	return xslices.Deduplicate(slices.Concat(list, more), func(condition resources.Condition) resources.Reason { return condition.Reason })
}

// summary returns the status with the phase and the reason that follow from it.
func (r *report) summary() resources.APIServerEndpointSpec {
	status := r.status
	status.Phase, status.Reason = resources.APIServerPending, headline(status).Reason

	reachable := r.service != nil && len(status.Hosts) > 0 && service.NeedsPods(r.service).Reason == ""

	if reachable && slices.ContainsFunc(status.Backends, func(b resources.APIServerBackend) bool { return b.Serving }) {
		status.Phase = resources.APIServerServing
	}

	return status
}

// headline returns the condition that matters most.
func headline(status resources.APIServerEndpointSpec) resources.Condition {
	if conditions := slices.Concat(status.Problems, status.Warnings); len(conditions) > 0 {
		return conditions[0]
	}

	return resources.Condition{}
}

func save(ctx context.Context, endpoint *endpointWriter, status resources.APIServerEndpointSpec) step.Result {
	status.Phase, status.Reason = cmp.Or(status.Phase, resources.APIServerPending), headline(status).Reason

	return step.FromOmni(endpoint.Save(ctx, status, status.Claim.MachineSet, status.Claim.Pool))
}

func eventFor(status resources.APIServerEndpointSpec) service.Event {
	// A move has Events of its own.
	if condition := headline(status); condition != move.WarningOf(status.Warnings) {
		return service.WarningOf(condition)
	}

	return service.Event{Reason: string(status.Phase), Message: fmt.Sprintf("The set's API servers are at %v.", status.Endpoints)}
}
