// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// CleanupMark is the warning by which `cleanup` finds a running controller. It waits only seconds, so no back-off delays the mark's removal.
var CleanupMark = resources.ReasonNoLongerSelected.Because("`omni-kubespan cleanup` has begun; a running controller takes this warning off")

// report collects the steps' results into the exposure's status. Only the chain holds it: no step does.
type report struct {
	// service is the one that leads to the machine, if its step has found one.
	service   *corev1.Service
	namespace string
	result    step.Result
	status    resources.KubeSpanExposureSpec
	released  bool
}

func newReport(seen observed, chosen selected) *report {
	machine := seen.machine()

	// A step that is not reached leaves its part as it was.
	status := seen.status()
	status.MachineSet, status.MachineID, status.TalosVersion = machine.MachineSet, machine.MachineID, machine.TalosVersion
	status.Form, status.EnabledBy, status.Cluster = chosen.setup.Form, chosen.setup.EnabledBy, chosen.setup.Cluster
	status.Pool, status.Warnings, status.Links = chosen.claim.Pool, chosen.warnings, nil

	r := &report{status: status, namespace: seen.namespace}
	r.add(resources.LinkSelected, step.Result{Problem: chosen.Problem})

	return r
}

// add records the state of a link, and reports whether the later steps can follow.
func (r *report) add(name resources.LinkName, result step.Result) bool {
	link := resources.Link{Name: name, State: resources.LinkBroken, Condition: result.Problem}

	switch {
	case result.Unused:
		link.State = resources.LinkUnused
	case result.OK():
		link.State = resources.LinkOK
	case result.Problem.Reason == resources.ReasonNotVisible:
		link.State = resources.LinkUnknown
	}

	if !result.Skipped {
		r.status.Links = append(slices.DeleteFunc(r.status.Links, func(old resources.Link) bool { return old.Name == name }), link)
	}

	r.result = r.result.And(result)

	return !result.Stop
}

func (r *report) setService(svc *corev1.Service) {
	if svc != nil {
		r.service, r.status.Service = svc, r.namespace+"/"+svc.Name
	}
}

// addMove puts what a move waits for before the other warnings, in place of those that it is about to cure.
func (r *report) addMove(result step.Result) {
	if !result.OK() {
		r.status.Warnings = slices.Insert(slices.DeleteFunc(r.status.Warnings, func(warning resources.Condition) bool {
			return warning.Reason == resources.ReasonPoolChanged || warning.Reason == resources.ReasonNoLongerSelected
		}), 0, result.Problem)
	}

	r.result = r.result.And(result)
}

func (r *report) setPatch(patch announcement) {
	r.status.Endpoints, r.status.Retired = patch.endpoints, patch.retired
	r.status.Warnings = append(r.status.Warnings, patch.warnings...)
}

// summary returns the status with its links in order, and with the phase and the reason that follow from them.
func (r *report) summary() resources.KubeSpanExposureSpec {
	status, chain := r.status.DeepCopy(), resources.Chain()

	slices.SortFunc(status.Links, func(a, b resources.Link) int { return slices.Index(chain, a.Name) - slices.Index(chain, b.Name) })

	status.Phase = resources.PhasePending
	if len(status.Endpoints) > 0 {
		status.Phase = resources.PhaseAnnounced
	} else if r.released {
		status.Phase = resources.PhaseReleased
	}

	status.Reason = headline(status).Reason

	return status
}

// headline returns the condition that matters most.
func headline(status resources.KubeSpanExposureSpec) resources.Condition {
	if broken := firstBroken(status); broken.Reason != "" || len(status.Warnings) == 0 {
		return broken
	}

	return status.Warnings[0]
}

func firstBroken(status resources.KubeSpanExposureSpec) resources.Condition {
	for _, link := range status.Links {
		if link.State == resources.LinkBroken {
			return link.Condition
		}
	}

	return resources.Condition{}
}

// eventFor returns the Event for a change of status, or false if it is worth none.
func eventFor(before, now resources.KubeSpanExposureSpec) (service.Event, bool) {
	condition := headline(now)
	moved := !slices.Equal(now.Endpoints, before.Endpoints)

	if len(now.Endpoints) > 0 && (condition.Reason == "" || moved) && condition.Reason != resources.ReasonAddressMismatch {
		return service.Event{Reason: string(resources.PhaseAnnounced), Message: fmt.Sprintf("The machine's patch announces %v.", now.Endpoints)}, true
	}

	event := service.WarningOf(condition)
	event.Warning = condition.Reason != resources.ReasonWaitingForMachine

	// A move has Events of its own.
	return event, condition.Reason != "" && move.WarningOf([]resources.Condition{condition}).Reason == ""
}
