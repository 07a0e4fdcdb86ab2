// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"context"
	"slices"
	"sync"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func (r *Reconciler) followKubernetes(ctx context.Context, wg *sync.WaitGroup) {
	wg.Go(func() { r.cache.Run(ctx) })
	wg.Go(func() {
		if r.cache.WaitForSync(ctx) {
			r.listed.Store(true)
			r.Waker.Notify(topicKubernetes)
			r.wakeFor(r.cache.Services()...)
		}
	})
}

func (r *Reconciler) wakeFor(services ...*corev1.Service) {
	for _, svc := range services {
		if claim, ok := service.APIServerClaimOf(svc); ok {
			r.Waker.Wake(claim.MachineSet)
		} else if svc != nil {
			r.Waker.Wake(svc.Labels[resources.LabelAPIServer])
		}
	}
}

// Sweep wakes the sets that a runtime does not list at its start: those that have no APIServerEndpoint yet, or any more.
func (r *Reconciler) Sweep(ctx context.Context, caches controller.Reader) error {
	patches, err := listOurs(ctx, caches, r.Provider, infra.NewConfigPatchRequest(""), resource.LabelExists(resources.LabelAPIServer))
	if err != nil {
		return err
	}

	for _, patch := range patches {
		set, _ := patch.Metadata().Labels().Get(resources.LabelAPIServer)
		r.Waker.Wake(set)
	}

	if r.listed.Load() {
		r.wakeFor(r.cache.Services()...)
	}

	if !slices.ContainsFunc(r.Config.Expose, func(rule config.Rule) bool { return rule.APIServer != nil }) {
		return nil
	}

	r.startCache()

	requests, err := listOurs(ctx, caches, r.Provider, infra.NewMachineRequest(""))
	for _, request := range requests {
		if set, _ := request.Metadata().Labels().Get(omni.LabelMachineRequestSet); r.IsConfigured(set) {
			r.Waker.Wake(set)
		}
	}

	return err
}

// IsConfigured reports whether a rule gives the set an API server endpoint.
func (r *Reconciler) IsConfigured(set resource.ID) bool {
	rule, _ := allocator.MatchRule(r.Config, set)

	return rule.APIServer != nil
}

// Orphans counts the Services of sets of which this Omni knows nothing.
func (r *Reconciler) Orphans() int {
	return len(r.orphans.IDs())
}
