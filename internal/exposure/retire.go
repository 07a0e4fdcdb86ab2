// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// maxRetired holds whoever's turn it is. Discovery takes 64 endpoints, and counts those that have yet to expire.
	maxRetired = 24
	// withdrawalInterval keeps the outages of a set's machines apart. Each starts within half an hour, and lasts up to a quarter.
	withdrawalInterval = time.Hour
	// turnLength is how long a machine may take to use its turn.
	turnLength = time.Minute
)

// retire returns those of the former endpoints that stay announced, the newest first.
// When a withdrawn endpoint expires, the discovery service tells all peers that the whole machine is gone.
func retire(
	ctx context.Context, cfg config.KubeSpan, seen observed, around view, exposure *exposureWriter, claim allocator.Claim, former []netip.AddrPort,
) ([]netip.AddrPort, step.Result) {
	if !cfg.KeepsRetired() {
		return nil, step.Result{}
	}

	retired := xslices.Filter(former, func(endpoint netip.AddrPort) bool {
		return talosconfig.CanReach(endpoint.Addr()) && endpoint.Port() != 0
	})

	// The patch may have an older order, and those that are not recorded yet are the newest.
	recorded := seen.status().Retired
	slices.SortStableFunc(retired, func(a, b netip.AddrPort) int { return slices.Index(recorded, a) - slices.Index(recorded, b) })

	retired, conflicts := withoutConflicts(ctx, seen, around, claim, retired, true)
	result := step.Result{Err: conflicts.Err}

	if len(retired) <= step.KeptRetired {
		return retired, result
	}

	// The outage that follows must not meet that of a move.
	if others := around.siblings(claim.MachineSet); seen.move != nil || others.moving {
		return retired[:min(len(retired), maxRetired)], result
	}

	turn := around.census.takeTurn(claim.MachineSet, seen.id, time.Now())
	if turn.request != seen.id || time.Since(turn.start) > turnLength {
		result.Recheck = max(time.Until(turn.start.Add(withdrawalInterval)), time.Second)

		return retired[:min(len(retired), maxRetired)], result
	}

	// Stored before the patch is written, so that the next machine waits after a restart too.
	status := exposure.Spec()
	status.WithdrawnAt = turn.start

	return retired[:step.KeptRetired], result.And(step.FromOmni(exposure.Save(ctx, status, status.MachineSet, status.Pool)))
}

// othersClusterEndpoints returns those of the endpoints whose cluster IP and port the Service of another machine has.
// It reads that afresh, as the cache may hold one that is gone. Without an answer, the endpoint stands.
func othersClusterEndpoints(ctx context.Context, around view, endpoints []netip.AddrPort) (taken []netip.AddrPort, failure error) {
	if around.cache == nil || len(endpoints) == 0 {
		return nil, nil
	}

	for _, endpoint := range endpoints {
		around.await(topicEndpoint(endpoint))
	}

	heldBy := func(other *corev1.Service) []netip.AddrPort {
		return xslices.Filter(service.ClusterEndpoints(other), func(endpoint netip.AddrPort) bool { return slices.Contains(endpoints, endpoint) })
	}

	for _, other := range around.cache.Services() {
		if !around.isOthers(other) || len(heldBy(other)) == 0 {
			continue
		}

		if current, err := around.uncached.Service(ctx, other.Name); err != nil {
			failure = fmt.Errorf("kubernetes: %w", err)
		} else {
			taken = append(taken, heldBy(current)...)
		}
	}

	return taken, failure
}

// isReturn reports whether a machine's endpoints go back to retired ones, with nothing new to announce.
func isReturn(status resources.KubeSpanExposureSpec, endpoints []netip.AddrPort) bool {
	added := step.Without(endpoints, status.Endpoints)

	return len(added) > 0 && step.ContainsAll(status.Retired, added)
}
