// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"context"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// keepService returns the Service that leads to the machine, or nil.
func keepService(
	ctx context.Context, seen observed, around view, services service.Writer, claim allocator.Claim, current *corev1.Service,
) (*corev1.Service, step.Result) {
	if !allocator.HasService(claim.Frozen.Type) {
		return nil, step.Result{Unused: true}
	}

	result := seen.elsewhere()
	if result.Stop {
		return nil, result
	}

	if current == nil && claim.Frozen.Type == resources.PoolLoadBalancer {
		result.Problem = rivalService(seen.provider, around, claim)
	}

	if result.OK() {
		current, result = ensureService(ctx, around, services, current, service.ForMachine(seen.provider, claim, current))
	}

	if kube.IsNodePortTaken(result.Err) {
		result = nodePortTaken(claim.Port)
	}

	if service.IsOurs(seen.provider, current) {
		return current, result
	}

	// What is announced stands, but nothing new is announced that leads nowhere.
	result.Stop = result.Stop || len(seen.announced()) == 0

	return nil, result
}

// clusterIPPatience is the last wait for a deleted Service's cluster IP, which the API server frees a moment after the Service.
const clusterIPPatience = 2 * time.Second

// ensureService restores a Service with the cluster IP that the machine announces, or with any if that has gone to another.
func ensureService(ctx context.Context, around view, services service.Writer, current, desired *corev1.Service) (*corev1.Service, step.Result) {
	svc, result := services.Ensure(ctx, current, desired)
	if current != nil || desired.Spec.ClusterIP == "" || !kube.IsClusterIPRefused(result.Err) {
		return svc, result
	}

	wait := around.clusterIPRefusals.Wait(around.id)
	if wait == 0 {
		wait = around.clusterIPRefusals.Count(around.id)
	}

	if wait <= clusterIPPatience {
		return nil, step.Result{Problem: result.Problem, Recheck: wait}
	}

	desired.Spec.ClusterIP, desired.Spec.ClusterIPs = "", nil

	return services.Ensure(ctx, nil, desired)
}

// rivalService reports a Service of ours that was made for the same port, as when a backup has brought back a deleted machine.
// The API server would accept a second one, and the two would compete for the traffic.
func rivalService(provider resources.Provider, around view, claim allocator.Claim) resources.Condition {
	around.await(topicPort(claim.Port))

	for _, other := range around.othersOnPort(claim.Port) {
		if theirs, _ := allocator.DecodeClaim(other.Annotations); service.Owns(provider, other) && theirs.Port == claim.Port {
			return resources.ReasonPortTaken.Because("the Service %s of another machine has the port %d", other.Name, claim.Port)
		}
	}

	return resources.Condition{}
}

// checkBackend returns where the Service, which may be nil, leads. For a machine that is no pod it writes the EndpointSlices first.
func checkBackend(
	ctx context.Context, cfg config.Backend, seen observed, around view, writer service.SliceWriter, claim allocator.Claim, svc *corev1.Service,
) ([]netip.Addr, step.Result) {
	switch {
	case claim.Frozen.Type == resources.PoolStatic:
		return nil, step.Result{Unused: true}
	case svc == nil:
		return seen.status().Backends, step.Result{Skipped: true}
	}

	var result step.Result

	if allocator.HasService(claim.Frozen.Type) && len(claim.Settings.Selector) == 0 && svc.DeletionTimestamp == nil {
		result = keepSlices(ctx, cfg, seen, around, writer, svc)
	}

	endpointSlices := around.cache.Slices(svc.Name)

	// Slices that are written by hand do not inherit the Service's label, and so are not watched.
	if claim.Frozen.Type == resources.PoolExternal && len(svc.Spec.Selector) == 0 && len(endpointSlices) == 0 {
		return nil, step.Result{Problem: resources.ReasonNotVisible.Because(
			"the Service %s has no selector, and no EndpointSlice with the label %s", svc.Name, resources.LabelMachineRequest)}
	}

	backends, problem := service.Backends(svc, endpointSlices)

	return backends, result.And(step.Result{Problem: problem})
}

func keepSlices(ctx context.Context, cfg config.Backend, seen observed, around view, writer service.SliceWriter, svc *corev1.Service) step.Result {
	hosts, err := cfg.RenderAddresses(seen.machine().Machine)
	if err != nil {
		return step.Result{Problem: resources.ReasonInvalidBackend.Because("%v", err)}
	}

	// The slices come first, as the status may be lost or a backup's.
	held, _ := service.Backends(svc, around.cache.Slices(svc.Name))
	if len(held) == 0 {
		held = seen.status().Backends
	}

	var pending bool

	desired, problem := service.BackendSlices(svc, hosts, held, around.lookup.Noting(&pending))

	return writer.EnsureSlices(ctx, desired).And(step.Result{Problem: problem, Pending: pending})
}
