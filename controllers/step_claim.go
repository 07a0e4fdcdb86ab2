// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// claimPort gives the machine one claim, and binds it in the exposure. The binding then holds for the machine's life.
func (p *pass) claimPort(ctx context.Context) error {
	if port := p.boundPort(); port != 0 {
		p.claim.Port = port
	}

	var err error

	switch {
	case p.claim.Port != 0:
		err = p.keepPort(ctx)
	case allocator.HasService(p.claim.Frozen.Type) && p.kubeErr != nil:
		// A Service that we cannot see may already have a port.
		p.record(resources.LinkPortClaimed, p.kubeProblem(p.kubeErr))

		return errStop
	case p.claim.Frozen.Type == resources.PoolNodePort:
		err = p.allocateNodePort(ctx)
	default:
		err = p.allocatePort(ctx)
	}

	if err != nil {
		return err
	}

	id := resources.ClaimID(p.claim.Port)

	if err = p.bind(ctx, id); err != nil {
		return err
	}

	p.record(resources.LinkPortClaimed, resources.Condition{})

	stored := p.ownClaim(id).TypedSpec()
	p.claim.Endpoints, p.claim.Assigned = stored.Endpoints, stored.Assigned

	return p.saveClaim(ctx, id, p.claim)
}

// keepPort makes sure of the claim on a port that the machine already has.
func (p *pass) keepPort(ctx context.Context) error {
	id := resources.ClaimID(p.claim.Port)

	if p.ownClaim(id) == nil || len(p.boundIDs()) == 0 {
		if err := p.mayWrite(); err != nil {
			return err
		}

		p.waker.Await(topicFreePort, p.id)
	}

	holder, err := p.acquire(ctx, id, p.claim)
	if err != nil || holder == p.id {
		return err
	}

	p.record(resources.LinkPortClaimed, resources.ReasonPortTaken.Because("the port %d of this machine is claimed by %s", p.claim.Port, holder))

	other, err := omnistate.Find(ctx, p.omni, infra.NewMachineRequest(holder))
	if err != nil {
		return fmt.Errorf("failed to read the machine request %s: %w", holder, err)
	}

	// Two live machines must not announce one port, and the claim says whose it is.
	if isLive(other) {
		p.claim.Endpoints = nil

		if err = p.writePatch(ctx); err != nil {
			return err
		}
	}

	return errStop
}

func (p *pass) allocatePort(ctx context.Context) error {
	var refused []uint16

	for {
		port, err := p.choosePort(refused)
		if err != nil {
			return err
		}

		if claimed, err := p.tryPort(ctx, port); err != nil || claimed {
			return err
		}

		refused = append(refused, port)
	}
}

// choosePort proposes a port from the pool's range, or records that the pool is full.
func (p *pass) choosePort(refused []uint16) (uint16, error) {
	choose := func() (uint16, bool) {
		return p.index.Choose(p.machine, allocator.Candidates(p.cfg, p.selection), func(port uint16) bool {
			return slices.Contains(refused, port) || p.portHasService(port)
		})
	}

	if port, ok := choose(); ok {
		return port, nil
	}

	p.waker.Await(topicFreePort, p.id)

	if port, ok := choose(); ok {
		return port, nil
	}

	// The index did not know of these, so it may not see them come free either.
	if len(refused) > 0 {
		p.retryLater()
	}

	p.record(resources.LinkPortClaimed, allocator.PoolFull(p.cfg, p.selection, p.machine.MachineSet))

	return 0, errStop
}

// portHasService covers what has no claim in this Omni: orphans, and the Services of other providers.
func (p *pass) portHasService(port uint16) bool {
	return p.cache != nil && len(p.othersOnPort(port)) > 0
}

// tryPort claims a new port, and reports false if another machine has it.
func (p *pass) tryPort(ctx context.Context, port uint16) (bool, error) {
	claim := p.claim
	claim.Port = port

	// Known from the start, these save an update.
	claim.Endpoints = slices.DeleteFunc(service.KnownEndpoints(claim), p.announcedByOther)

	holder, err := p.acquire(ctx, resources.ClaimID(port), claim)
	if err != nil || holder != p.id {
		return false, err
	}

	p.claim = claim

	return true, nil
}

// acquire creates a claim unless it exists, and returns the request that holds it. A clash is a failed create, so it needs no lock.
func (p *pass) acquire(ctx context.Context, id resource.ID, spec allocator.Claim) (resource.ID, error) {
	if p.ownClaim(id) != nil {
		return p.id, nil
	}

	if err := p.mayWrite(); err != nil {
		return "", err
	}

	claim := resources.NewAllocatedEndpoint(p.provider, id)
	*claim.TypedSpec() = spec

	claim.Metadata().Labels().Set(resources.LabelMachineRequest, p.id)
	setSelectorLabels(claim.Metadata(), spec.MachineSet, spec.Pool)

	err := p.claimWriter().Create(ctx, claim)
	if omnistate.IsRace(err) {
		if claim, err = omnistate.Find(ctx, p.omni, claim); err == nil && claim == nil {
			return "", errStale
		}
	}

	if err != nil {
		return "", fmt.Errorf("failed to create the claim %s: %w", id, err)
	}

	if claim.TypedSpec().MachineRequest == p.id {
		p.claims = append(p.claims, claim)
	}

	return claim.TypedSpec().MachineRequest, nil
}

// bind makes claims count. The update is versioned, so of two instances that claimed different ports, one fails here.
func (p *pass) bind(ctx context.Context, ids ...resource.ID) error {
	p.status.Claims = ids

	if slices.Equal(p.boundIDs(), ids) {
		return nil
	}

	if err := p.mayWrite(); err != nil {
		return err
	}

	spec := *p.exposure.TypedSpec()
	spec.Claims, spec.Pool = ids, p.claim.Pool

	err := p.saveExposure(ctx, spec)

	p.status.Claims = p.boundIDs()

	return err
}

func (p *pass) saveClaim(ctx context.Context, id resource.ID, spec allocator.Claim) error {
	claim := p.ownClaim(id)
	stored := claim.TypedSpec()

	if slices.Equal(stored.Endpoints, spec.Endpoints) && slices.Equal(stored.Assigned, spec.Assigned) && allocator.EncodeClaim(*stored) == allocator.EncodeClaim(spec) {
		return nil
	}

	if err := p.mayWrite(); err != nil {
		return err
	}

	*stored = spec

	if err := p.claimWriter().Update(ctx, claim); err != nil {
		return fmt.Errorf("failed to update the claim %s: %w", id, err)
	}

	return nil
}

// dropUnboundClaims releases the claims that lost a race to be bound, or that an External Service has moved away from.
func (p *pass) dropUnboundClaims(ctx context.Context) error {
	for _, claim := range p.claims {
		stillAnnounced := slices.ContainsFunc(claim.TypedSpec().Endpoints, func(endpoint netip.AddrPort) bool {
			return slices.Contains(p.status.Endpoints, endpoint)
		})

		if slices.Contains(p.boundIDs(), claim.Metadata().ID()) || stillAnnounced {
			continue
		}

		if claim.TypedSpec().Frozen.Type == resources.PoolExternal {
			if err := p.settlePatch(ctx); err != nil {
				return err
			}
		}

		if err := p.destroyClaim(ctx, claim); err != nil {
			return err
		}
	}

	return nil
}

func (p *pass) destroyClaim(ctx context.Context, claim *resources.AllocatedEndpoint) error {
	if err := p.mayWrite(); err != nil {
		return err
	}

	if err := p.claimWriter().Destroy(ctx, claim.Metadata()); err != nil && !state.IsNotFoundError(err) {
		return fmt.Errorf("failed to release the claim %s: %w", claim.Metadata().ID(), err)
	}

	return nil
}

func (p *pass) claimWriter() *owned.State {
	return owned.New(p.omni, resources.ClaimOwner(p.id))
}

func (p *pass) ownClaim(id resource.ID) *resources.AllocatedEndpoint {
	for _, claim := range p.claims {
		if claim.Metadata().ID() == id {
			return claim
		}
	}

	return nil
}

func (p *pass) boundIDs() []resource.ID {
	if p.exposure == nil {
		return nil
	}

	return p.exposure.TypedSpec().Claims
}

// boundPort returns zero if no claim is bound.
func (p *pass) boundPort() uint16 {
	for _, id := range p.boundIDs() {
		if port, ok := resources.ClaimedPort(id); ok {
			return port
		}
	}

	return 0
}
