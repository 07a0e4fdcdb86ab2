// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"slices"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// release removes all that a machine had, in reverse: the port is free only once nothing announces it or listens on it.
func (p *pass) release(ctx context.Context) error {
	// Without either, this may be a wrong or an empty Omni, and the machine alive in another.
	known := p.exposure != nil || len(p.claims) > 0

	if !known && !p.ownsPatch() {
		return p.noteOrphan()
	}

	if err := p.mayWrite(); err != nil {
		return err
	}

	// This write fails the next one of any instance that still takes the machine for live, and the Service is read after it.
	if p.exposure != nil && p.exposure.TypedSpec().Phase != resources.PhaseReleasing {
		if err := p.reportReleasing(ctx, p.patchInTheWay()); err != nil {
			return err
		}

		p.readService(ctx)
	}

	if p.ownsPatch() {
		if err := p.removePatch(ctx); err != nil {
			return err
		}

		if p.patch != nil {
			return p.reportReleasing(ctx, p.patchInTheWay())
		}
	} else if err := p.settlePatch(ctx); err != nil {
		return err
	}

	if !known {
		return p.noteOrphan()
	}

	problem, err := p.removeService(ctx)
	if isStale(err) {
		return err
	} else if err != nil {
		problem = p.kubeProblem(err)
	}

	if problem.Reason != "" {
		return p.reportReleasing(ctx, resources.Link{Name: resources.LinkService, State: resources.LinkBroken, Condition: problem})
	}

	for _, claim := range p.claims {
		if err = p.destroyClaim(ctx, claim); err != nil {
			return err
		}
	}

	if p.exposure != nil {
		if err = p.destroyExposure(ctx); err != nil {
			return err
		}
	}

	p.orphans.Delete(p.id)
	p.log().Info("endpoint released")

	return nil
}

func (p *pass) patchInTheWay() resources.Link {
	if !p.ownsPatch() {
		return resources.Link{}
	}

	return resources.Link{Name: resources.LinkPatchWritten, State: resources.LinkBroken, Condition: patchTerminating(p.patch)}
}

// reportReleasing says which link, if any, the release waits for.
func (p *pass) reportReleasing(ctx context.Context, waitingFor resources.Link) error {
	if p.exposure == nil {
		return nil
	}

	spec := p.exposure.TypedSpec().DeepCopy()
	spec.Phase, spec.Reason, spec.Links, spec.Warnings = resources.PhaseReleasing, waitingFor.Condition.Reason, nil, nil

	if waitingFor.Name != "" {
		spec.Links = []resources.Link{waitingFor}
	}

	return p.saveExposure(ctx, spec)
}

// removeService returns a condition while the Service is still there.
func (p *pass) removeService(ctx context.Context) (resources.Condition, error) {
	withService := slices.ContainsFunc(p.claims, func(claim *resources.AllocatedEndpoint) bool {
		return allocator.HasService(claim.TypedSpec().Frozen.Type)
	})

	if p.kubeErr != nil && !withService && (p.kube == nil || len(p.claims) > 0) {
		return resources.Condition{}, nil
	}

	if p.kubeErr != nil {
		return resources.Condition{}, p.kubeErr
	}

	if elsewhere := p.serviceElsewhere(); withService && elsewhere.Reason != "" {
		return elsewhere, nil
	}

	selectorless := withService && len(p.claims[0].TypedSpec().Settings.Selector) == 0

	if selectorless {
		if err := p.removeSlicesOf(ctx, resources.ServiceName(p.id)); err != nil {
			return resources.Condition{}, err
		}
	}

	if !p.ownsService() {
		return resources.Condition{}, nil
	}

	gone, err := p.kube.Services.Delete(ctx, p.service)
	if err != nil || gone {
		return resources.Condition{}, err
	}

	return terminating(p.service), nil
}

func (env *environment) removeSlicesOf(ctx context.Context, svc string) error {
	for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
		slice, err := env.kube.Slices.Get(ctx, service.SliceName(svc, family))
		if err == nil && slice != nil && service.Owns(env.provider, slice) {
			_, err = env.kube.Slices.Delete(ctx, slice)
		}

		if err != nil {
			return err
		}
	}

	return nil
}

func (p *pass) ownsService() bool {
	return p.service != nil && service.Owns(p.provider, p.service)
}

// noteOrphan reports a Service of ours of which this Omni knows nothing. It stays, and keeps its port, until `cleanup`.
func (p *pass) noteOrphan() error {
	if !p.ownsService() || p.service.DeletionTimestamp != nil {
		p.orphans.Delete(p.id)

		return nil
	}

	// The caches may only be behind another instance.
	if err := p.mayWrite(); err != nil {
		return err
	}

	if _, reported := p.orphans.LoadOrStore(p.id, struct{}{}); !reported {
		p.log().Warn("orphaned Service: this Omni knows nothing of its machine, so it is left alone; "+
			"check the Omni endpoint and the provider ID, and if both are right, delete it with kubectl", zap.String("service", p.service.Name))
	}

	return nil
}
