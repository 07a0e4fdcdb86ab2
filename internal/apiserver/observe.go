// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// observed is what a pass has read of one machine set. No step changes it.
type observed struct {
	// endpoint and service are nil where there is none. The Service may be somebody else's.
	endpoint *resources.APIServerEndpoint
	service  *corev1.Service
	// move is the set's, and may be a machine's.
	move *resources.Move
	// kubeErr says why service may be out of date.
	kubeErr error

	// requests are the IDs of the set's live machine requests, and members those of them that are exposed.
	requests []resource.ID
	members  []member
	// latePatches are ours for machines that are gone. The SDK removes a machine's, but cannot see one that we write just after.
	latePatches []*infra.ConfigPatchRequest

	set       resource.ID
	provider  resources.Provider
	namespace string
}

// member is a machine behind the Service.
type member struct {
	allocator.Machine

	// patch is nil if there is none, and may be somebody else's.
	patch *infra.ConfigPatchRequest
	// form is that of the API server's settings in its config, where the operator key shows it.
	form resources.Form
	// exposure is empty until the machine has one.
	exposure resources.KubeSpanExposureSpec
}

type reader interface {
	omnistate.Reader
	List(context.Context, resource.Kind, ...state.ListOption) (resource.List, error)
}

// observe lists the machine requests after what a release removes. If one then lives, nobody had begun to release what was read before.
func (r *Reconciler) observe(ctx context.Context, caches reader, set resource.ID, cached bool) (observed, step.Result) {
	seen, source := observed{set: set, provider: r.Provider, namespace: r.services.Namespace()}, caches
	if !cached {
		source = r.Omni
	}

	patches, err := listOurs(ctx, caches, r.Provider, infra.NewConfigPatchRequest(""), resource.LabelEqual(resources.LabelAPIServer, set))
	if err != nil {
		return seen, step.FromOmni(err)
	}

	if seen.endpoint, err = omnistate.Find(ctx, source, resources.NewAPIServerEndpoint(r.Provider, set)); err != nil {
		return seen, step.FromOmni(fmt.Errorf("failed to read the API server endpoint: %w", err))
	}

	seen.service, seen.kubeErr = r.services.Read(ctx, resources.APIServerServiceName(set), cached)

	// After the Service, so that one which is gone is seen with its move.
	if seen.move, err = omnistate.Find(ctx, source, resources.NewMove(r.Provider, set)); err != nil {
		return seen, step.FromOmni(fmt.Errorf("failed to read the move: %w", err))
	}

	requests, err := liveRequests(ctx, source, r.Provider, set)
	if err != nil {
		return seen, step.FromOmni(err)
	}

	var result step.Result

	for _, request := range requests {
		machine, read := r.observeMember(ctx, caches, source, request)
		if result = result.And(read); result.Stop {
			return seen, result
		}

		if seen.requests = append(seen.requests, request.Metadata().ID()); machine != nil {
			seen.members = append(seen.members, *machine)
		}
	}

	seen.latePatches = xslices.Filter(patches, func(patch *infra.ConfigPatchRequest) bool {
		return patchrequest.Owns(r.Provider, patch) && !slices.Contains(seen.requests, strings.TrimPrefix(patch.Metadata().ID(), r.Provider.APIServerPatchID("")))
	})

	return seen, result
}

// observeMember returns nil for a machine that is not exposed.
func (r *Reconciler) observeMember(ctx context.Context, caches, source omnistate.Reader, request *infra.MachineRequest) (*member, step.Result) {
	id := request.Metadata().ID()

	requestStatus, statusErr := omnistate.Find(ctx, caches, infra.NewMachineRequestStatus(id))
	exposure, exposureErr := omnistate.Find(ctx, caches, resources.NewKubeSpanExposure(r.Provider, id))

	if err := cmp.Or(statusErr, exposureErr); err != nil {
		return nil, step.FromOmni(fmt.Errorf("failed to read the machine %s: %w", id, err))
	}

	machine := &member{Machine: allocator.MachineOf(request, requestStatus)}
	machine.form = r.Chooser.APIServerForm(machine.Machine.Machine)

	if exposure != nil {
		machine.exposure = *exposure.TypedSpec()
	} else if !allocator.Select(r.Config, machine.Machine).OK() {
		return nil, step.Result{}
	}

	var result step.Result

	machine.patch, result = patchrequest.Read(ctx, caches, source, r.Provider.APIServerPatchID(id))

	return machine, result
}

// listOurs asks for the provider's label, as Omni does not filter every list, nor any for a user's key in a dry run.
func listOurs[T resource.Resource](ctx context.Context, from reader, provider resources.Provider, kind T, terms ...resource.LabelQueryOption) ([]T, error) {
	list, err := from.List(ctx, kind.Metadata(), state.WithLabelQuery(append(terms, resource.LabelEqual(omni.LabelInfraProviderID, string(provider)))...))
	if err != nil {
		return nil, fmt.Errorf("failed to list %s: %w", kind.Metadata().Type(), err)
	}

	typed := safe.NewList[T](list)

	return slices.Collect(typed.All()), nil
}

func liveRequests(ctx context.Context, from reader, provider resources.Provider, set resource.ID) ([]*infra.MachineRequest, error) {
	requests, err := listOurs(ctx, from, provider, infra.NewMachineRequest(""), resource.LabelEqual(omni.LabelMachineRequestSet, set))

	return xslices.Filter(requests, func(request *infra.MachineRequest) bool { return request.Metadata().Phase() == resource.PhaseRunning }), err
}

// status returns a copy of the stored status, or the zero one.
func (o observed) status() resources.APIServerEndpointSpec {
	if o.endpoint == nil {
		return resources.APIServerEndpointSpec{}
	}

	return o.endpoint.TypedSpec().DeepCopy()
}

// serviceName returns the Service of our name as the status records it.
func (o observed) serviceName() string {
	return o.namespace + "/" + resources.APIServerServiceName(o.set)
}

// isBound reports whether Omni records the Service of our name as this set's.
func (o observed) isBound() bool {
	return o.status().Service == o.serviceName()
}

// isMoving reports whether the endpoint has the set's turn.
func (o observed) isMoving() bool {
	_, own := (&move.Turn{Stored: o.move}).Own()

	return own
}

// elsewhere reports a Service that is in another namespace than this process serves. A second one could change the certificates.
func (o observed) elsewhere() step.Result {
	status := o.status()

	return service.Elsewhere(o.namespace, status.Service, len(status.Backends) > 0)
}
