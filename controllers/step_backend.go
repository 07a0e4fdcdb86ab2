// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

var errSliceNotOurs = errors.New("exists and is not ours")

// checkBackend reports where the Service leads. It never holds up the patch, which should be in the machine's first config.
func (p *pass) checkBackend(ctx context.Context) error {
	switch {
	case p.claim.Frozen.Type == resources.PoolStatic:
		p.recordUnused(resources.LinkBackend)

		return nil
	case p.front == nil:
		return nil
	}

	var problem resources.Condition

	if allocator.HasService(p.claim.Frozen.Type) && len(p.claim.Settings.Selector) == 0 && p.front.DeletionTimestamp == nil {
		var err error

		if problem, err = p.keepSlices(ctx); isStale(err) {
			return err
		} else if err != nil {
			problem = p.kubeProblem(err)
		}
	}

	endpointSlices := p.cache.Slices(p.front.Name)

	// Slices that are written by hand do not inherit the Service's label, and so are not watched.
	if p.claim.Frozen.Type == resources.PoolExternal && len(p.front.Spec.Selector) == 0 && len(endpointSlices) == 0 {
		p.status.Backends = nil
		p.setLink(resources.Link{Name: resources.LinkBackend, State: resources.LinkUnknown, Condition: resources.ReasonNotVisible.Because(
			"the Service %s has no selector, and no EndpointSlice with the label %s", p.front.Name, resources.LabelMachineRequest)})

		return nil
	}

	backends, observed := service.Backends(p.front, endpointSlices)

	p.status.Backends = backends
	p.record(resources.LinkBackend, cmp.Or(problem, observed))

	return nil
}

// keepSlices writes the EndpointSlices of a machine that is no pod.
func (p *pass) keepSlices(ctx context.Context) (resources.Condition, error) {
	hosts, err := p.cfg.Backend.RenderAddresses(p.machine.Machine)
	if err != nil {
		return resources.ReasonInvalidBackend.Because("%v", err), nil
	}

	// The slices come first, as the status may be lost or a backup's.
	held, _ := service.Backends(p.front, p.cache.Slices(p.front.Name))
	if len(held) == 0 {
		held = p.status.Backends
	}

	desired, problem := service.BackendSlices(p.front, hosts, held, p.lookup)

	for _, slice := range desired {
		if err = p.saveSlice(ctx, slice); err != nil {
			return problem, err
		}
	}

	return problem, nil
}

func (p *pass) saveSlice(ctx context.Context, desired *discoveryv1.EndpointSlice) error {
	if sliceUpToDate(p.cache.Slices(p.front.Name), desired) {
		return nil
	}

	if err := cmp.Or(p.kubeErr, p.mayWrite()); err != nil {
		return err
	}

	return p.writeSlice(ctx, desired)
}

func sliceUpToDate(cached []*discoveryv1.EndpointSlice, desired *discoveryv1.EndpointSlice) bool {
	return slices.ContainsFunc(cached, func(slice *discoveryv1.EndpointSlice) bool {
		return slice.Name == desired.Name && equality.Semantic.DeepEqual(slice, service.MergeSlice(slice, desired))
	})
}

func (env *environment) writeSlice(ctx context.Context, desired *discoveryv1.EndpointSlice) error {
	current, err := env.kube.Slices.Get(ctx, desired.Name)

	switch {
	case err != nil:
	case current == nil:
		_, err = env.kube.Slices.Create(ctx, desired)
	case current.Labels[discoveryv1.LabelManagedBy] != service.SliceManager && !service.Owns(env.provider, current):
		err = fmt.Errorf("the EndpointSlice %s %w", current.Name, errSliceNotOurs)
	case !equality.Semantic.DeepEqual(current, service.MergeSlice(current, desired)):
		_, err = env.kube.Slices.Patch(ctx, current, service.MergeSlice(current, desired))
	}

	return err
}
