// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// followExternalService claims the endpoints of a Service that somebody else has made. It never writes to that Service.
func (p *pass) followExternalService(ctx context.Context) error {
	if p.kube == nil {
		p.record(resources.LinkService, p.kubeProblem(errNoKubernetes))

		return errStop
	}

	held := p.claim
	held.Endpoints = p.heldEndpoints()

	cached := p.cache.ForeignServices(resources.LabelValue(p.id))

	port, problem := p.findExternalService(cached)
	p.record(resources.LinkService, problem)

	// A claim that is not bound counts too: another instance may be about to bind it.
	if p.trusted && (p.front != nil || len(held.Endpoints) > 0 || len(p.claims) > 0) {
		if err := p.confirmExternalServices(ctx, cached); err != nil {
			return err
		}
	}

	wanted := held
	if p.front != nil {
		wanted.Port = port
	}

	found := p.decideAddresses(ctx, wanted)

	if p.front != nil || found.Problem.Reason == resources.ReasonEndpointConflict {
		p.record(resources.LinkAddress, found.Problem)
	}

	if len(held.Endpoints) == 0 && p.front == nil {
		found.Endpoints = nil
	}

	claimed, conflict, err := p.claimEndpoints(ctx, found.Endpoints)
	if err != nil {
		return err
	}

	// With nothing new to be had, the last endpoints stand, unless they now lead to another machine.
	if len(claimed) == 0 {
		standing := slices.DeleteFunc(held.Endpoints, func(endpoint netip.AddrPort) bool {
			return p.conflictAt(ctx, held, endpoint, true).Reason != ""
		})

		if claimed, _, err = p.claimEndpoints(ctx, standing); err != nil {
			return err
		}
	}

	if len(claimed) > 0 || conflict.Reason != "" {
		p.record(resources.LinkPortClaimed, conflict)
	}

	return p.bindEndpoints(ctx, claimed)
}

// confirmExternalServices keeps a cache that is behind from undoing another instance's work. The cache's next event brings a new pass.
func (p *pass) confirmExternalServices(ctx context.Context, cached []*corev1.Service) error {
	current, err := p.isCacheCurrent(ctx, cached)

	switch {
	case err != nil:
		p.record(resources.LinkService, p.kubeProblem(err))
	case !current:
		p.undecided = true

		// A Service that the cache has never seen may go again without an event.
		p.retryLater()
	default:
		return nil
	}

	return errStop
}

// isCacheCurrent lists only where no Service is usable, as a list by label costs the API server a scan of the namespace.
func (p *pass) isCacheCurrent(ctx context.Context, cached []*corev1.Service) (bool, error) {
	same := func(a, b *corev1.Service) bool { return a.Name == b.Name && a.ResourceVersion == b.ResourceVersion }

	if p.front == nil {
		current, err := p.kube.ForeignServices(ctx, resources.LabelValue(p.id))

		return slices.EqualFunc(current, cached, same), err
	}

	current, err := p.kube.Services.Get(ctx, p.front.Name)

	return current != nil && same(current, p.front), err
}

// heldEndpoints returns the endpoints of the bound claims, or else what is announced.
func (p *pass) heldEndpoints() []netip.AddrPort {
	var endpoints []netip.AddrPort

	for _, id := range p.boundIDs() {
		claim := p.ownClaim(id)
		if claim == nil {
			return slices.Clone(p.announced())
		}

		endpoints = append(endpoints, claim.TypedSpec().Endpoints...)
	}

	if len(endpoints) == 0 {
		return slices.Clone(p.announced())
	}

	return endpoints
}

func (p *pass) findExternalService(services []*corev1.Service) (uint16, resources.Condition) {
	label := resources.LabelMachineRequest + "=" + resources.LabelValue(p.id)
	services = xslices.Filter(services, func(svc *corev1.Service) bool { return svc.DeletionTimestamp == nil })

	switch len(services) {
	case 0:
		return 0, resources.ReasonExternalServiceMissing.Because("no Service in the namespace %s has the label %s", p.kube.Namespace(), label)
	case 1:
	default:
		names := xslices.Map(services, func(svc *corev1.Service) string { return svc.Name })

		return 0, resources.ReasonMultipleServices.Because("the Services %s all have the label %s", strings.Join(names, ", "), label)
	}

	p.status.Service = p.kube.Namespace() + "/" + services[0].Name

	port, problem := service.ExternalPort(services[0])
	if problem.Reason == "" {
		p.front = services[0]
	}

	return port, problem
}

// claimedEndpoint is an endpoint with the claim that covers it.
type claimedEndpoint struct {
	claim    resource.ID
	endpoint netip.AddrPort
}

// claimEndpoints returns the endpoints that could be claimed, and why any could not.
func (p *pass) claimEndpoints(ctx context.Context, endpoints []netip.AddrPort) ([]claimedEndpoint, resources.Condition, error) {
	var (
		claimed  []claimedEndpoint
		conflict resources.Condition
	)

	for _, endpoint := range endpoints {
		id := p.externalClaimID(endpoint)

		if p.ownClaim(id) == nil {
			p.waker.Await(topicFreePort, p.id)

			if !p.index.Allows(p.machine.MachineSet, endpoint.Port()) && !slices.Contains(p.announced(), endpoint) {
				conflict = resources.ReasonEndpointConflict.Because("the port %d is reserved for another machine set", endpoint.Port())

				continue
			}
		}

		spec := p.claim
		spec.Port, spec.Endpoints = endpoint.Port(), []netip.AddrPort{endpoint}

		holder, err := p.acquire(ctx, id, spec)
		if err != nil {
			return nil, conflict, err
		}

		if holder == p.id {
			claimed = append(claimed, claimedEndpoint{claim: id, endpoint: endpoint})
		} else {
			conflict = resources.ReasonEndpointConflict.Because("the endpoint %s is claimed by %s", endpoint, holder)
		}
	}

	return claimed, conflict, nil
}

// externalClaimID prefers a claim that the machine has, so that an edit of another pool's range changes nothing here.
func (p *pass) externalClaimID(endpoint netip.AddrPort) resource.ID {
	for _, id := range []resource.ID{resources.AddressClaimID(endpoint), resources.ClaimID(endpoint.Port())} {
		if p.ownClaim(id) != nil {
			return id
		}
	}

	return service.ExternalClaimID(p.cfg, endpoint)
}

func (p *pass) bindEndpoints(ctx context.Context, claimed []claimedEndpoint) error {
	var ids []resource.ID

	byClaim := map[resource.ID][]netip.AddrPort{}
	p.claim.Endpoints, p.claim.Port = nil, 0

	for _, c := range claimed {
		if byClaim[c.claim] == nil {
			ids = append(ids, c.claim)
		}

		byClaim[c.claim] = append(byClaim[c.claim], c.endpoint)
		p.claim.Endpoints, p.claim.Port = append(p.claim.Endpoints, c.endpoint), c.endpoint.Port()
	}

	if err := p.bind(ctx, ids...); err != nil {
		return err
	}

	for _, id := range ids {
		spec := p.claim
		spec.Port, spec.Endpoints = byClaim[id][0].Port(), byClaim[id]

		if err := p.saveClaim(ctx, id, spec); err != nil {
			return err
		}
	}

	return nil
}
