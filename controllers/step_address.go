// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// findAddresses works out the endpoints, and saves them in the claim.
func (p *pass) findAddresses(ctx context.Context) error {
	found := p.decideAddresses(ctx, p.claim)

	// Another instance may have seen a newer Service than our cache has.
	if allocator.HasService(p.claim.Frozen.Type) && p.kube != nil && p.kubeErr != nil && !slices.Equal(found.Endpoints, p.claim.Endpoints) {
		p.record(resources.LinkAddress, p.kubeProblem(p.kubeErr))

		return errStop
	}

	p.claim.Endpoints, p.claim.Assigned = found.Endpoints, found.Assigned
	p.record(resources.LinkAddress, found.Problem)

	return p.saveClaim(ctx, resources.ClaimID(p.claim.Port), p.claim)
}

// decideAddresses gathers what the decision needs, and then takes out the endpoints that are another machine's.
func (p *pass) decideAddresses(ctx context.Context, claim allocator.Claim) service.Addresses {
	network := service.Network{Service: p.front, Lookup: p.lookup}

	if p.front != nil {
		network.Warning = p.cache.Warning(p.front)

		if network.Warning == "" && p.exposure != nil {
			link, _ := p.exposure.TypedSpec().Link(resources.LinkAddress)
			network.Warning = service.QuotedWarning(link.Condition)
		}
	}

	var nodesErr error

	if service.NeedsNodes(claim, p.front) {
		p.waker.Await(topicNodes, p.id)

		network.Nodes, nodesErr = p.cache.Nodes()
	}

	found := service.ChooseAddresses(claim, network)

	if errors.Is(nodesErr, kube.ErrNodesPending) {
		p.undecided = true
	} else if nodesErr != nil {
		found.Problem = resources.ReasonNoNodeAddress.Because("the nodes cannot be listed; the log has the error")
		found.Problem.Cure = "Allow this process to list and watch nodes, or set `advertise` on the pool."
		p.retry = nodesErr
	}

	found.Endpoints = slices.DeleteFunc(slices.Clone(found.Endpoints), func(endpoint netip.AddrPort) bool {
		conflict := p.conflictAt(ctx, claim, endpoint, found.Unconfirmed)
		if conflict.Reason != "" {
			found.Problem = conflict
		}

		return conflict.Reason != ""
	})

	return found
}

// conflictAt says why an endpoint must not be announced. Only evidence counts: an endpoint that leads nowhere stands.
func (p *pass) conflictAt(ctx context.Context, claim allocator.Claim, endpoint netip.AddrPort, unconfirmed bool) resources.Condition {
	if !slices.Contains(claim.Endpoints, endpoint) && p.announcedByOther(endpoint) {
		p.waker.Await(topicFreePort, p.id)

		if other, ok := p.index.Announcer(endpoint, p.id); ok {
			return resources.ReasonEndpointConflict.Because("%s is the endpoint of %s", endpoint, other)
		}
	}

	if !unconfirmed || p.cache == nil {
		return resources.Condition{}
	}

	p.waker.Await(topicPort(endpoint.Port()), p.id)

	for _, other := range p.othersOnPort(endpoint.Port()) {
		if service.LeadsTo(claim, endpoint, other) && p.stillLeadsTo(ctx, claim, endpoint, other.Name) {
			return resources.ReasonEndpointConflict.Because("%s now leads to the Service %s of another machine", endpoint, other.Name)
		}
	}

	return resources.Condition{}
}

// stillLeadsTo reads a Service afresh, as the cache may hold one that is gone. Without an answer, what is announced stays as it is.
func (p *pass) stillLeadsTo(ctx context.Context, claim allocator.Claim, endpoint netip.AddrPort, name string) bool {
	other, err := p.kube.Services.Get(ctx, name)
	if err != nil {
		p.retry = fmt.Errorf("kubernetes: %w", err)

		return !slices.Contains(p.announced(), endpoint)
	}

	return other != nil && service.LeadsTo(claim, endpoint, other)
}

func (p *pass) announcedByOther(endpoint netip.AddrPort) bool {
	_, announced := p.index.Announcer(endpoint, p.id)

	return announced
}

func (p *pass) othersOnPort(port uint16) []*corev1.Service {
	return slices.DeleteFunc(p.cache.ServicesOnPort(port), func(svc *corev1.Service) bool {
		return svc.Name == resources.ServiceName(p.id) || svc.Labels[resources.LabelMachineRequest] == resources.LabelValue(p.id)
	})
}

func (p *pass) lookup(name string) dns.Answer {
	p.waker.Await(topicHost(name), p.id)

	answer := p.resolver.Lookup(name)
	p.undecided = p.undecided || answer.Pending

	return answer
}
