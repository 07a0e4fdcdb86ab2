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
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// pass is one attempt to bring a machine's chain to where it should be.
type pass struct {
	*exposureController

	runtime controller.QRuntime
	id      resource.ID

	// What is stored. Each is nil where there is none, and is kept current as the pass writes.
	request       *infra.MachineRequest
	requestStatus *infra.MachineRequestStatus
	exposure      *resources.KubeSpanExposure
	claims        []*resources.AllocatedEndpoint
	// service and patch have the names that ours would have, but may be somebody else's.
	service *corev1.Service
	patch   *infra.ConfigPatchRequest

	// What the steps work out.
	machine   allocator.Machine
	selection allocator.Selection
	claim     allocator.Claim
	// front is the Service that leads to the machine: ours, or that of an External pool.
	front  *corev1.Service
	status resources.KubeSpanExposureSpec

	// kubeErr says why service may be out of date. Nothing that depends on it may then be written.
	kubeErr error
	// retry is an error that did not stop the pass, but should bring another.
	retry error
	// trusted means that what was read did not come from a cache.
	trusted bool
	// undecided means that a first answer of DNS or a first list is on its way, so the status would be a guess.
	undecided bool
	// unfenced means that a Service was created, and the exposure has not been written since.
	unfenced bool
}

// step is one link of the chain. It records its link, and returns errStop if the later ones cannot follow.
type step struct {
	run  func(context.Context) error
	link resources.LinkName
}

var errStop = errors.New("the chain ends here")

func (p *pass) run(ctx context.Context) error {
	if _, unchecked := p.maybeLate.Load(p.id); unchecked {
		if err := p.takeBackLateService(ctx); err != nil {
			return err
		}
	}

	if err := p.read(ctx); err != nil {
		return err
	}

	if !isLive(p.request) {
		err := p.release(ctx)

		return cmp.Or(err, p.retry)
	}

	p.orphans.Delete(p.id)

	err := p.expose(ctx)

	if p.unfenced {
		err = errors.Join(err, p.takeBackLateService(ctx))
	}

	return cmp.Or(err, p.retry)
}

func (p *pass) expose(ctx context.Context) error {
	if selected, err := p.selectMachine(ctx); err != nil || !selected {
		return err
	}

	for _, step := range p.steps() {
		err := step.run(ctx)

		switch {
		case err == nil:
			continue
		case isStale(err):
			return err
		case !errors.Is(err, errStop):
			p.retry = err
			p.record(step.link, resources.ReasonOmniRejected.Because("%v", err))
		}

		break
	}

	return p.report(ctx)
}

// steps saves from left to right; release removes in reverse.
func (p *pass) steps() []step {
	var (
		exposure = step{p.startExposure, resources.LinkSelected}
		claim    = step{p.claimPort, resources.LinkPortClaimed}
		service  = step{p.keepService, resources.LinkService}
		address  = step{p.findAddresses, resources.LinkAddress}
		external = step{p.followExternalService, resources.LinkPortClaimed}
		backend  = step{p.checkBackend, resources.LinkBackend}
		patch    = step{p.writePatch, resources.LinkPatchWritten}
		tidy     = step{p.dropUnboundClaims, resources.LinkPortClaimed}
	)

	if p.claim.Frozen.Type == resources.PoolExternal {
		return []step{exposure, external, backend, patch, tidy}
	}

	return []step{exposure, claim, service, address, backend, patch, tidy}
}

// mayWrite must precede every write but an update of the exposure, whose version guards it.
func (p *pass) mayWrite() error {
	if !p.trusted {
		return errStale
	}

	return nil
}

// read reads the patch request first, so that its version guards against an update from an exposure or a claim that is older than it.
// It reads the machine request last. If that then lives, nobody had begun to release what was read before it.
func (p *pass) read(ctx context.Context) error {
	var (
		reader omnistate.Reader = p.runtime
		err    error
	)

	if p.trusted {
		reader = p.omni
	}

	if err = p.readPatch(ctx); err != nil {
		return fmt.Errorf("failed to read the patch request: %w", err)
	}

	if p.exposure, err = omnistate.Find(ctx, reader, resources.NewKubeSpanExposure(p.provider, p.id)); err != nil {
		return fmt.Errorf("failed to read the exposure: %w", err)
	}

	if err = p.readClaims(ctx, reader); err != nil {
		return fmt.Errorf("failed to read the claims: %w", err)
	}

	p.readService(ctx)

	// The status only ever gains its UUID, so the cache will do.
	if p.requestStatus, err = omnistate.Find(ctx, p.runtime, infra.NewMachineRequestStatus(p.id)); err != nil {
		return fmt.Errorf("failed to read the machine request status: %w", err)
	}

	return p.readRequest(ctx, reader)
}

func (p *pass) readRequest(ctx context.Context, reader omnistate.Reader) error {
	request, err := omnistate.Find(ctx, reader, infra.NewMachineRequest(p.id))
	if err != nil {
		return fmt.Errorf("failed to read the machine request: %w", err)
	}

	p.request = request

	// A user's key, as in a dry run, sees the requests of all providers.
	if request != nil {
		if provider, _ := request.Metadata().Labels().Get(omni.LabelInfraProviderID); provider != string(p.provider) {
			p.request = nil
		}
	}

	return nil
}

func (p *pass) readClaims(ctx context.Context, reader omnistate.Reader) error {
	ids := slices.Concat(p.boundIDs(), p.index.ClaimsOf(p.id))
	slices.Sort(ids)

	for _, id := range slices.Compact(ids) {
		claim, err := omnistate.Find(ctx, reader, resources.NewAllocatedEndpoint(p.provider, id))
		if err != nil {
			return err
		}

		if claim != nil && claim.Metadata().Owner() == resources.ClaimOwner(p.id) {
			p.claims = append(p.claims, claim)
		}
	}

	return nil
}

// readPatch cannot read afresh: Omni answers reads of patch requests from a cache of its own, which may be behind our watch.
// So a patch request counts as gone or unchanged only when a write has shown it: see settlePatch.
func (p *pass) readPatch(ctx context.Context) error {
	like := infra.NewConfigPatchRequest(p.provider.PatchID(p.id))

	watched, err := omnistate.Find(ctx, p.runtime, like)
	if p.patch = watched; err != nil || !p.trusted {
		return err
	}

	if p.patch, err = omnistate.Find(ctx, p.omni, like); err != nil {
		return err
	}

	// If it is Omni's cache that is behind, no event will follow.
	if (watched == nil) != (p.patch == nil) || (watched != nil && !watched.Metadata().Equal(*p.patch.Metadata())) {
		p.retry = controller.NewRequeueInterval(time.Second)
	}

	return nil
}

// readService falls back on the cache, so that what needs only Omni goes on while Kubernetes is down.
func (p *pass) readService(ctx context.Context) {
	if p.kube == nil {
		p.kubeErr = errNoKubernetes

		return
	}

	p.service, p.kubeErr = p.cache.Service(resources.ServiceName(p.id)), p.cache.Err()

	if p.trusted && p.kubeErr == nil {
		var service *corev1.Service

		if service, p.kubeErr = p.kube.Services.Get(ctx, resources.ServiceName(p.id)); p.kubeErr == nil {
			p.service = service
		}
	}
}

func (p *pass) log() *zap.Logger {
	return p.logger.With(zap.String("machine", p.id))
}

func isLive(request *infra.MachineRequest) bool {
	return request != nil && request.Metadata().Phase() == resource.PhaseRunning
}
