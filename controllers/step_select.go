// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"slices"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// selectMachine decides whether the machine is exposed, and under which claim. One that has an endpoint keeps it, whatever the config says now.
func (p *pass) selectMachine(ctx context.Context) (bool, error) {
	p.machine = allocator.MachineOf(p.request, p.requestStatus)
	p.selection = allocator.Select(p.cfg, p.machine)
	p.status = resources.KubeSpanExposureSpec{MachineSet: p.machine.MachineSet, MachineID: p.machine.MachineID, TalosVersion: p.machine.TalosVersion}

	// A step that is not reached leaves its part as it was.
	if p.exposure != nil {
		stored := p.exposure.TypedSpec()

		p.status.Endpoints, p.status.Claims, p.status.Service, p.status.Backends = stored.Endpoints, stored.Claims, stored.Service, stored.Backends
		p.status.Form, p.status.EnabledBy, p.status.Cluster = stored.Form, stored.EnabledBy, stored.Cluster

		if stored.Phase == resources.PhaseReleasing {
			if err := p.mayWrite(); err != nil {
				return false, err
			}
		}
	}

	if held, ok := p.heldClaim(); ok {
		p.claim, p.status.Warnings = allocator.Refresh(p.cfg, held, p.machine, p.selection, p.exposure)
		p.status.Pool = p.claim.Pool
		p.record(resources.LinkSelected, resources.Condition{})

		return true, nil
	}

	switch {
	case p.exposure == nil && (!p.selection.Selected || p.requestStatus == nil):
		return false, nil
	case !p.selection.Selected:
		return false, p.dropExposure(ctx)
	}

	problem := p.selection.Problem

	if p.selection.OK() {
		var err error

		if p.claim, err = allocator.NewClaim(p.cfg, p.selection.Pool, p.machine); err != nil {
			problem = resources.ReasonInvalidBackend.Because("%v", err)
		}
	}

	p.status.Pool = p.selection.Pool
	p.record(resources.LinkSelected, problem)

	return true, nil
}

// heldClaim returns the claim that the machine already has. Where Omni has lost it, the Service and the patch request each have a copy.
func (p *pass) heldClaim() (allocator.Claim, bool) {
	bound := p.boundIDs()

	for _, id := range bound {
		if claim := p.ownClaim(id); claim != nil {
			return *claim.TypedSpec(), true
		}
	}

	var copies []map[string]string

	if p.ownsPatch() {
		copies = append(copies, p.patch.Metadata().Annotations().Raw())
	}

	if service.MadeFor(p.provider, p.id, p.service) {
		copies = append(copies, p.service.Annotations)
	}

	for _, annotations := range copies {
		if claim, ok := allocator.DecodeClaim(annotations); ok && claim.MachineRequest == p.id {
			claim.Endpoints = p.announced()

			if own := p.ownClaim(resources.ClaimID(claim.Port)); own != nil {
				claim = *own.TypedSpec()
			}

			return claim, true
		}
	}

	// A crash came between creating this claim and binding it.
	if len(bound) == 0 && len(p.claims) > 0 {
		return *p.claims[0].TypedSpec(), true
	}

	return allocator.Claim{}, false
}

// startExposure creates the exposure. It is written first, so that all that follows can be found and removed through it.
func (p *pass) startExposure(ctx context.Context) error {
	if slices.ContainsFunc(p.status.Links, isBroken) {
		return errStop
	}

	p.chooseSetup()

	if p.exposure != nil {
		return nil
	}

	// If the exposure can be created and nothing else is in sight, the machine is new and there is nothing to read afresh.
	if len(p.claims) > 0 || p.service != nil || p.patch != nil {
		if err := p.mayWrite(); err != nil {
			return err
		}
	}

	if err := p.saveExposure(ctx, p.summary()); err != nil {
		return err
	}

	p.trusted = true

	return nil
}

// dropExposure removes the exposure of a machine that is no longer selected, and never got a port.
func (p *pass) dropExposure(ctx context.Context) error {
	if err := p.mayWrite(); err != nil {
		return err
	}

	if len(p.boundIDs()) > 0 {
		return nil
	}

	return p.destroyExposure(ctx)
}
