// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/apiserver"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// apiServerPass is one attempt to bring a set's API server endpoint to where it should be.
// It reads the caches, but for its own resource. Versions guard the updates, and a fresh read precedes each removal.
type apiServerPass struct {
	*apiServerController

	runtime controller.QRuntime
	set     resource.ID

	// stored and service are nil where there is none, and are kept current as the pass writes. The Service may be somebody else's.
	stored  *resources.APIServerEndpoint
	service *corev1.Service
	// requests are the IDs of the set's live machine requests, and members those of them that are exposed.
	requests []resource.ID
	members  []apiServerMember

	before resources.APIServerEndpointSpec
	status resources.APIServerEndpointSpec
	// verdicts are those of this process's own probes.
	verdicts verdicts

	// retry is an error that did not stop the pass, but should bring another.
	retry error
}

// apiServerMember is a machine behind the Service.
type apiServerMember struct {
	// exposure is empty until the machine has one.
	exposure resources.KubeSpanExposureSpec
	allocator.Machine
}

func (p *apiServerPass) run(ctx context.Context) error {
	if err := p.read(ctx); err != nil {
		return err
	}

	// A patch request that cannot be removed holds up no Service.
	p.retry = p.removeLatePatches(ctx)

	var err error

	if len(p.requests) == 0 {
		err = p.release(ctx)
	} else {
		err = p.serve(ctx)
	}

	return cmp.Or(err, p.retry)
}

func (p *apiServerPass) serve(ctx context.Context) error {
	held := p.holdsClaim(ctx)

	claim, found := p.findClaim(held)
	if served, ok := p.supersedingClaim(ctx); ok {
		claim, found, held = served, true, false
	}

	if !found {
		p.stopProbing()

		return p.destroy(ctx)
	}

	p.orphans.Delete(p.set)

	// A step that is not reached leaves its part as it was.
	p.status = p.before.DeepCopy()
	p.status.Problems = nil
	p.status.Claim, p.status.Warnings = apiserver.RefreshAPIServerClaim(p.cfg, claim)
	p.status.Claim.MachineRequests = p.requests

	if !held {
		p.status.Hosts, p.status.Endpoints = nil, nil
	}

	for _, step := range []func(context.Context) error{p.bindService, p.keepService, p.findAddresses, p.keepBackends, p.writePatches} {
		if err := step(ctx); errors.Is(err, errStop) {
			break
		} else if err != nil {
			return err
		}
	}

	return p.report(ctx)
}

// holdsClaim reports whether the stored claim binds. With no Service, and no address ever assigned, it has no client, and a config edit may correct it.
func (p *apiServerPass) holdsClaim(ctx context.Context) bool {
	if p.before.Service == "" {
		return false
	}

	assigned := len(p.before.Claim.Assigned) > 0 || len(p.before.Hosts) > len(p.before.Claim.Frozen.Address)

	return assigned || p.service != nil || p.kube == nil || p.serviceElsewhere().Reason != "" || p.rereadService(ctx) != nil || p.madeService()
}

// findClaim returns the claim that the set has, whatever the config says now, else the one that the config gives it.
func (p *apiServerPass) findClaim(held bool) (apiserver.APIServerClaim, bool) {
	if held {
		return p.before.Claim, true
	}

	if claim, ok := p.restorableClaim(); ok {
		return claim, true
	}

	claim, ok := apiserver.NewAPIServerClaim(p.cfg, p.set)

	return claim, ok && len(p.members) > 0
}

// supersedingClaim returns the Service's copy where Omni's is of an earlier endpoint, as after a restore. Clients use the Service's.
func (p *apiServerPass) supersedingClaim(ctx context.Context) (apiserver.APIServerClaim, bool) {
	supersedes := func() (apiserver.APIServerClaim, bool) {
		claim, ok := apiserver.DecodeAPIServerClaim(p.service)

		return claim, ok && p.madeService() && p.before.Service == p.service.Namespace+"/"+p.service.Name && apiserver.MovesAPIServer(p.before.Claim, claim)
	}

	// The cache may still have the Service of the claim before. If it cannot be asked, a later pass corrects that.
	if _, ok := supersedes(); ok {
		p.rereadService(ctx) //nolint:errcheck // see above
	}

	return supersedes()
}

// restorableClaim returns the Service's copy of a claim that Omni has lost, if it names a machine that lives in this Omni.
func (p *apiServerPass) restorableClaim() (apiserver.APIServerClaim, bool) {
	claim, ok := apiserver.DecodeAPIServerClaim(p.service)

	return claim, ok && p.madeService() && slices.ContainsFunc(claim.MachineRequests, func(id resource.ID) bool { return slices.Contains(p.requests, id) })
}

func (p *apiServerPass) madeService() bool {
	return apiserver.MadeForAPIServer(p.provider, p.set, p.service)
}

func (p *apiServerPass) read(ctx context.Context) error {
	var err error

	if p.stored, err = omnistate.Find(ctx, p.omni, resources.NewAPIServerEndpoint(p.provider, p.set)); err != nil {
		return fmt.Errorf("failed to read the API server endpoint: %w", err)
	}

	if p.stored != nil {
		p.before = *p.stored.TypedSpec()
	}

	if p.cache != nil {
		p.service = p.cache.Service(resources.APIServerServiceName(p.set))
	}

	requests, err := p.liveRequests(ctx, p.runtime)
	if err != nil {
		return err
	}

	for _, request := range requests {
		requestStatus, err := omnistate.Find(ctx, p.runtime, infra.NewMachineRequestStatus(request.Metadata().ID()))
		if err != nil {
			return fmt.Errorf("failed to read the machine request's status: %w", err)
		}

		member := apiServerMember{Machine: allocator.MachineOf(request, requestStatus)}
		p.requests = append(p.requests, member.RequestID)

		exposure, err := omnistate.Find(ctx, p.runtime, resources.NewKubeSpanExposure(p.provider, member.RequestID))
		if err != nil {
			return fmt.Errorf("failed to read the exposure: %w", err)
		}

		if exposure != nil {
			member.exposure = *exposure.TypedSpec()
		}

		if exposure != nil || allocator.Select(p.cfg, member.Machine).OK() {
			p.members = append(p.members, member)
		}
	}

	return nil
}

type lister interface {
	List(context.Context, resource.Kind, ...state.ListOption) (resource.List, error)
}

// listOurs asks for the provider's label, as Omni does not filter every list, nor any for a user's key in a dry run.
func (c *apiServerController) listOurs(ctx context.Context, from lister, kind resource.Kind, terms ...resource.LabelQueryOption) ([]resource.Resource, error) {
	list, err := from.List(ctx, kind, state.WithLabelQuery(append(terms, resource.LabelEqual(omni.LabelInfraProviderID, string(c.provider)))...))
	if err != nil {
		return nil, fmt.Errorf("failed to list %s: %w", kind.Type(), err)
	}

	return list.Items, nil
}

func (p *apiServerPass) liveRequests(ctx context.Context, from lister) ([]*infra.MachineRequest, error) {
	items, err := p.listOurs(ctx, from, infra.NewMachineRequest("").Metadata(), resource.LabelEqual(omni.LabelMachineRequestSet, p.set))

	return xslices.Filter(itemsOf[*infra.MachineRequest](items), isLive), err
}

func itemsOf[T resource.Resource](items []resource.Resource) []T {
	return xslices.Map(items, func(item resource.Resource) T { return item.(T) }) //nolint:errcheck,forcetypeassert // a list has one type
}

func (p *apiServerPass) log() *zap.Logger {
	return p.logger.With(zap.String("machine_set", p.set))
}
