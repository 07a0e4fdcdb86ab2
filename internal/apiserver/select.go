// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// selectClaim returns the status to start from, with the claim that the set has, whatever the config says now, else the one that the config gives it.
// It reports false if the set is to have no endpoint.
func selectClaim(cfg config.Config, seen observed) (resources.APIServerEndpointSpec, bool) {
	// A step that is not reached leaves its part as it was.
	status := seen.status()
	claim, held := status.Claim, holdsClaim(seen)
	bound := status.Service == seen.serviceName()
	served, isServed := servedClaim(seen)

	switch {
	case isServed && bound && moves(status.Claim, served):
		// Omni's claim is that of an earlier endpoint, as after a restore. Clients use the Service's.
		claim, held = served, false
	case isRestorable(seen) && !bound && seen.elsewhere().OK():
		claim = served
	case !held:
		var configured bool

		if claim, configured = NewClaim(cfg, seen.set); !configured || len(seen.members) == 0 {
			return status, false
		}
	}

	status.Claim, status.Warnings = refreshClaim(cfg, claim)
	status.Claim.MachineRequests, status.Problems = seen.requests, nil

	if !held {
		status.Hosts, status.Endpoints = nil, nil
	}

	return status, true
}

// holdsClaim reports whether the stored claim binds. With no Service, and no address ever assigned, it has no client, and a config edit may correct it.
func holdsClaim(seen observed) bool {
	status := seen.status()
	assigned := len(status.Claim.Assigned) > 0 || len(status.Hosts) > len(status.Claim.Frozen.Address)

	return status.Service != "" && (assigned || seen.kubeErr != nil || service.IsOurs(seen.provider, seen.service) || !seen.elsewhere().OK())
}

// servedClaim returns the copy of the claim on our Service.
func servedClaim(seen observed) (Claim, bool) {
	claim, ok := service.APIServerClaimOf(seen.service)

	return claim, ok && service.IsOurs(seen.provider, seen.service)
}

// isRestorable reports whether that copy names a machine that lives in this Omni.
func isRestorable(seen observed) bool {
	claim, ok := servedClaim(seen)

	return ok && slices.ContainsFunc(claim.MachineRequests, func(id resource.ID) bool { return slices.Contains(seen.requests, id) })
}
