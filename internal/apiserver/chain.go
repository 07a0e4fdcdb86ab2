// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package apiserver gives a machine set one Service to its Kubernetes API servers, and has their certificates name it.
//
// This file is the chain. Each step takes what was observed and the writer that it needs, and returns its result.
package apiserver

import (
	"context"
	"slices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type endpointWriter = step.Status[resources.APIServerEndpointSpec, resources.APIServerEndpointExtension]

// writers are all that a pass can change. In a pass over the caches they refuse.
type writers struct {
	endpoint *endpointWriter
	services service.Keeper
	patches  patchrequest.Keeper
	turn     *move.Turn
}

// follow serves the endpoint. If its rule has it follow an edit, it waits for the set's turn and for the certificates, and then serves the new one.
func follow(ctx context.Context, cfg config.Config, seen observed, around view, write writers, wanted Intent, report *report) {
	var kept, added []string

	waiting := takeTurn(ctx, seen, write.turn, wanted)
	if waiting.Raced() {
		report.add(waiting)

		return
	}

	spec, moving := write.turn.Own()
	if moving {
		kept, added = movingNames(seen.status(), spec.From, wanted.target)
	}

	if wanted.Change != "" {
		report.status.Warnings = nil // nothing is held back

		if waiting.OK() {
			waiting = awaitCertificates(seen, spec, wanted, added)
		}

		if waiting.OK() && !report.add(relocate(ctx, seen, write, wanted, &report.status)) {
			waiting = wanted.judge(spec, "the old Service is being removed")
		}
	}

	if !report.result.Stop {
		serve(ctx, cfg, seen, around, write, slices.Concat(kept, added), report)
	}

	if moving && waiting.OK() && !report.result.Raced() {
		waiting = endTurn(ctx, write.turn, wanted, report.status.Problems)
	}

	report.addMove(waiting)
}

// serve goes from top to bottom, until a step says that the later ones cannot follow.
func serve(ctx context.Context, cfg config.Config, seen observed, around view, write writers, moreNames []string, report *report) {
	status := &report.status

	name, result := bindService(ctx, seen, write.endpoint, *status)
	if status.Service = name; !report.add(result) {
		return
	}

	svc, result := keepService(ctx, seen, write.services, status.Claim)
	if report.service = svc; !report.add(result) {
		return
	}

	found, result := findAddresses(seen, around, *status, svc)
	found.Names = certificateNames(found.Names, moreNames)
	status.Hosts, status.Endpoints, status.CertificateNames, status.Claim.Assigned = found.Hosts, found.Endpoints, found.Names, found.Assigned
	report.add(result)

	kept, result := keepBackends(ctx, cfg.Backend, seen, around, write.services, svc, found.Names)
	if status.Backends = kept.backends; !report.add(result, step.Result{Problem: kept.problem}) {
		return
	}

	report.warn(kept.warnings...)

	patched := patchCertificates(ctx, cfg.KubeSpan, seen, write.patches, found, kept.backends)
	status.ManualPatch, status.RetiredNames = patched.manualPatch, patched.retired
	report.add(patched.results...)
	report.warn(patched.warnings...)
}

// release removes the Service and then the resource. It stops while either is still there, and shows meanwhile what a move waits for.
// The patches go only with their machines, as each change restarts an API server.
func release(ctx context.Context, seen observed, write writers, waiting step.Result) step.Result {
	report := report{status: seen.status()}
	status := &report.status
	status.Phase, status.Problems, status.Warnings, status.ManualPatch = resources.APIServerReleasing, nil, nil, ""
	report.addMove(waiting)

	if !report.add(seen.elsewhere()) {
		return report.result.And(save(ctx, write.endpoint, *status))
	}

	status.Backends = nil

	// This write fails the next one of any instance that still takes the set for live.
	if seen.status().Phase != resources.APIServerReleasing {
		if result := save(ctx, write.endpoint, *status); result.Stop {
			return result
		}
	}

	switch report.add(removeService(ctx, seen, write.services)); {
	case report.result.Raced():
		return report.result
	case len(status.Problems) > 0, !waiting.OK() && seen.service != nil && service.Owns(seen.provider, seen.service): // a move sees it go
		return report.result.And(save(ctx, write.endpoint, *status)).Stopping()
	default:
		return step.FromOmni(write.endpoint.Destroy(ctx))
	}
}
