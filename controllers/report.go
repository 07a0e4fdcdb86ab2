// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// retryInterval is for causes that no watch of ours covers.
	retryInterval = 10 * time.Second
	// An error's text may differ on each try, and each write brings another try. So a new text alone is written only this often.
	errorTextInterval = time.Minute
)

// record notes the state of a link: OK unless there is a problem.
func (p *pass) record(name resources.LinkName, problem resources.Condition) {
	link := resources.Link{Name: name, State: resources.LinkOK, Condition: problem}
	if problem.Reason != "" {
		link.State = resources.LinkBroken
	}

	p.setLink(link)
}

func (p *pass) recordUnused(name resources.LinkName) {
	p.setLink(resources.Link{Name: name, State: resources.LinkUnused})
}

func (p *pass) setLink(link resources.Link) {
	p.status.Links = append(slices.DeleteFunc(p.status.Links, func(old resources.Link) bool { return old.Name == link.Name }), link)
}

func (p *pass) retryLater() {
	if p.retry == nil {
		p.retry = controller.NewRequeueInterval(retryInterval)
	}
}

func isBroken(link resources.Link) bool {
	return link.State == resources.LinkBroken
}

// summary returns the status with its links in order, and with the phase and the reason that follow from them.
func (p *pass) summary() resources.KubeSpanExposureSpec {
	spec, chain := p.status.DeepCopy(), resources.Chain()

	slices.SortFunc(spec.Links, func(a, b resources.Link) int { return slices.Index(chain, a.Name) - slices.Index(chain, b.Name) })

	spec.Phase = resources.PhasePending
	if len(spec.Endpoints) > 0 {
		spec.Phase = resources.PhaseAnnounced
	}

	spec.Reason = headline(spec).Reason

	return spec
}

// headline returns the condition that matters most.
func headline(spec resources.KubeSpanExposureSpec) resources.Condition {
	if i := slices.IndexFunc(spec.Links, isBroken); i >= 0 {
		return spec.Links[i].Condition
	}

	if len(spec.Warnings) > 0 {
		return spec.Warnings[0]
	}

	return resources.Condition{}
}

// report writes the status, once a pass and only if it has changed.
func (p *pass) report(ctx context.Context) error {
	if p.undecided {
		return nil
	}

	var before resources.KubeSpanExposureSpec

	if p.exposure != nil {
		before = *p.exposure.TypedSpec()
	}

	now := p.summary()

	if err := p.saveExposure(ctx, now); err != nil {
		return err
	}

	if now.Phase != before.Phase || now.Reason != before.Reason || !slices.Equal(now.Endpoints, before.Endpoints) {
		p.announceChange(ctx, before, now)
	}

	return nil
}

// announceChange tells the log, and those who look at the Service.
func (p *pass) announceChange(ctx context.Context, before, now resources.KubeSpanExposureSpec) {
	condition := headline(now)

	p.log().Info("exposure changed", zap.String("phase", string(now.Phase)), zap.Stringers("endpoints", now.Endpoints),
		zap.String("reason", string(condition.Reason)), zap.String("message", condition.Message))

	if !service.MadeFor(p.provider, p.id, p.service) || p.kubeErr != nil {
		return
	}

	eventType, reason, message := corev1.EventTypeWarning, string(condition.Reason), condition.Message+". "+condition.Cure

	moved := !slices.Equal(now.Endpoints, before.Endpoints)

	switch {
	case len(now.Endpoints) > 0 && (condition.Reason == "" || moved) && condition.Reason != resources.ReasonAddressMismatch:
		eventType, reason, message = corev1.EventTypeNormal, string(resources.PhaseAnnounced), fmt.Sprintf("The machine's patch announces %v.", now.Endpoints)
	case condition.Reason == "":
		return
	case condition.Reason == resources.ReasonWaitingForMachine:
		eventType = corev1.EventTypeNormal
	}

	if err := p.kube.RecordEvent(ctx, p.service, eventType, reason, message); err != nil && ctx.Err() == nil {
		p.log().Warn("failed to record an Event", zap.Error(err))
	}
}

func (p *pass) saveExposure(ctx context.Context, spec resources.KubeSpanExposureSpec) error {
	exposure, write := resources.NewKubeSpanExposure(p.provider, p.id), p.runtime.Update

	if p.exposure == nil {
		write = func(ctx context.Context, res resource.Resource) error { return p.runtime.Create(ctx, res) }
	} else {
		if sameStatus(*p.exposure.TypedSpec(), spec, time.Since(p.exposure.Metadata().Updated()) < errorTextInterval) {
			return nil
		}

		*exposure.Metadata() = p.exposure.Metadata().Copy()
	}

	*exposure.TypedSpec() = spec

	setSelectorLabels(exposure.Metadata(), spec.MachineSet, spec.Pool)

	if err := write(ctx, exposure); err != nil {
		return fmt.Errorf("failed to write the exposure: %w", err)
	}

	p.exposure, p.unfenced = exposure, false

	return nil
}

func (p *pass) destroyExposure(ctx context.Context) error {
	if err := p.runtime.Destroy(ctx, p.exposure.Metadata()); err != nil && !state.IsNotFoundError(err) {
		return fmt.Errorf("failed to remove the exposure: %w", err)
	}

	p.exposure = nil

	return nil
}

func setSelectorLabels(md *resource.Metadata, machineSet, pool string) {
	md.Labels().Set(resources.LabelMachineSet, machineSet)
	md.Labels().Set(resources.LabelPool, pool)
}

// sameStatus ignores the cures, so that a release that words one better writes nothing.
func sameStatus(a, b resources.KubeSpanExposureSpec, ignoreErrorText bool) bool {
	sameCondition := func(a, b resources.Condition) bool {
		quotesError := a.Reason == resources.ReasonServiceRejected || a.Reason == resources.ReasonOmniRejected

		return a.Reason == b.Reason && (a.Message == b.Message || (quotesError && ignoreErrorText))
	}

	return a.MachineSet == b.MachineSet && a.Pool == b.Pool && a.Phase == b.Phase && a.Reason == b.Reason && a.Service == b.Service &&
		a.MachineID == b.MachineID && a.TalosVersion == b.TalosVersion && a.Form == b.Form && a.EnabledBy == b.EnabledBy && a.Cluster == b.Cluster &&
		slices.Equal(a.Endpoints, b.Endpoints) && slices.Equal(a.Claims, b.Claims) && slices.Equal(a.Backends, b.Backends) &&
		slices.EqualFunc(a.Warnings, b.Warnings, sameCondition) &&
		slices.EqualFunc(a.Links, b.Links, func(a, b resources.Link) bool {
			return a.Name == b.Name && a.State == b.State && sameCondition(a.Condition, b.Condition)
		})
}
