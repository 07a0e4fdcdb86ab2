// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"context"
	"net/netip"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type exposureWriter = step.Status[resources.KubeSpanExposureSpec, resources.KubeSpanExposureExtension]

// claims writes one machine's claims and their binding in its exposure, and keeps their versions from one write to the next.
type claims struct {
	omni     omnistate.Reader
	writer   omnistate.Writer
	exposure *exposureWriter
	// read are the claims as the pass found them, and stored as it has left them.
	read, stored []*resources.AllocatedEndpoint
	request      resource.ID
	provider     resources.Provider
}

// get returns nil unless the machine has the claim, bound or not.
func (c *claims) get(id resource.ID) *resources.AllocatedEndpoint {
	return findClaim(c.stored, id)
}

func (c *claims) bound() []resource.ID {
	return c.exposure.Spec().Claims
}

// current returns the first bound claim, or the zero one.
func (c *claims) current() allocator.Claim {
	for _, id := range c.bound() {
		if claim := c.get(id); claim != nil {
			return *claim.TypedSpec()
		}
	}

	return allocator.Claim{}
}

// acquire creates a claim unless it exists, and returns the request that holds it. A clash is a failed create, so it needs no lock.
func (c *claims) acquire(ctx context.Context, id resource.ID, spec allocator.Claim) (resource.ID, error) {
	if c.get(id) != nil {
		return c.request, nil
	}

	claim := resources.NewAllocatedEndpoint(c.provider, id)
	*claim.TypedSpec() = spec

	claim.Metadata().Labels().Set(resources.LabelMachineRequest, c.request)
	claim.Metadata().Labels().Set(resources.LabelMachineSet, spec.MachineSet)
	claim.Metadata().Labels().Set(resources.LabelPool, spec.Pool)

	err := omnistate.Save(ctx, c.writer, claim)
	if omnistate.IsRace(err) {
		if claim, err = omnistate.Find(ctx, c.omni, claim); err == nil && claim == nil {
			err = step.ErrStale
		}
	}

	if err != nil {
		return "", err
	}

	if claim.TypedSpec().MachineRequest == c.request {
		c.stored = append(slices.Clip(c.stored), claim)
	}

	return claim.TypedSpec().MachineRequest, nil
}

// bind makes claims count. The update is versioned, so of two instances that claimed different ports, one fails here.
func (c *claims) bind(ctx context.Context, pool string, ids ...resource.ID) error {
	if slices.Equal(c.bound(), ids) {
		return nil
	}

	// Another instance may have dropped one since it was read.
	for _, id := range step.Without(ids, c.bound()) {
		if claim := c.get(id); slices.Contains(c.read, claim) {
			if err := c.update(ctx, claim, *claim.TypedSpec()); err != nil {
				return err
			}
		}
	}

	status := c.exposure.Spec()
	status.Claims, status.Pool = ids, pool

	return c.exposure.Save(ctx, status, status.MachineSet, pool)
}

// save updates a claim that the machine has, if the spec differs.
func (c *claims) save(ctx context.Context, id resource.ID, spec allocator.Claim) error {
	stored := c.get(id)
	if step.Equal(*stored.TypedSpec(), spec) {
		return nil
	}

	return c.update(ctx, stored, spec)
}

func (c *claims) update(ctx context.Context, stored *resources.AllocatedEndpoint, spec allocator.Claim) error {
	claim := resources.NewAllocatedEndpoint(c.provider, stored.Metadata().ID())
	*claim.Metadata(), *claim.TypedSpec() = stored.Metadata().Copy(), spec
	claim.Metadata().Labels().Set(resources.LabelPool, spec.Pool)

	if err := omnistate.Save(ctx, c.writer, claim); err != nil {
		return err
	}

	c.stored = slices.Clone(c.stored)
	c.stored[slices.Index(c.stored, stored)] = claim

	return nil
}

func (c *claims) saveAnnouncement(ctx context.Context, announcement resources.Announcement) error {
	for _, id := range c.bound() {
		if c.get(id) == nil {
			continue
		}

		spec := *c.get(id).TypedSpec()
		spec.Announcement = announcement

		if err := c.save(ctx, id, spec); err != nil {
			return err
		}
	}

	return nil
}

func (c *claims) release(ctx context.Context, claim *resources.AllocatedEndpoint) error {
	return omnistate.Destroy(ctx, c.writer, claim.Metadata())
}

func findClaim(claims []*resources.AllocatedEndpoint, id resource.ID) *resources.AllocatedEndpoint {
	for _, claim := range claims {
		if claim.Metadata().ID() == id {
			return claim
		}
	}

	return nil
}

// boundPort returns zero if none of the claims names a port.
func boundPort(ids []resource.ID) uint16 {
	for _, id := range ids {
		if port, ok := resources.ClaimedPort(id); ok {
			return port
		}
	}

	return 0
}

// claimIDs returns the IDs that a claim on the endpoint can have, the narrower one first.
func claimIDs(endpoint netip.AddrPort) []resource.ID {
	return []resource.ID{resources.AddressClaimID(endpoint), resources.ClaimID(endpoint.Port())}
}
