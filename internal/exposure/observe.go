// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/installation"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// observed is what a pass has read of one machine. No step changes it. Each resource is nil where there is none.
type observed struct {
	request       *infra.MachineRequest
	requestStatus *infra.MachineRequestStatus
	exposure      *resources.KubeSpanExposure
	claims        []*resources.AllocatedEndpoint
	// service and patch have the names that ours would have, but may be somebody else's.
	service *corev1.Service
	patch   *infra.ConfigPatchRequest
	// move is that of the machine's set, and may be another machine's.
	move *resources.Move
	// kubeErr says why service may be out of date.
	kubeErr error

	id       resource.ID
	provider resources.Provider
	// namespace is that of the Services. It is empty without a cluster.
	namespace string
	// cached means that all of it may be out of date.
	cached bool
}

// observe reads the patch request first, so that its version guards against an update from an exposure or a claim that is older than it.
// It reads the machine request last. If that then lives, nobody had begun to release what was read before it.
func (r *Reconciler) observe(ctx context.Context, caches omnistate.Reader, idx *index, id resource.ID, cached bool) (observed, step.Result) {
	seen, source := observed{id: id, provider: r.Provider, namespace: r.services.Namespace(), cached: cached}, caches
	if !cached {
		source = r.Omni
	}

	var (
		result step.Result
		err    error
	)

	if seen.patch, result = patchrequest.Read(ctx, caches, source, r.Provider.PatchID(id)); result.Stop {
		return seen, result
	}

	if seen.exposure, err = omnistate.Find(ctx, source, resources.NewKubeSpanExposure(r.Provider, id)); err != nil {
		return seen, step.FromOmni(fmt.Errorf("failed to read the exposure: %w", err))
	}

	if seen.claims, err = readClaims(ctx, source, r.Provider, id, slices.Concat(seen.status().Claims, idx.ledger.ClaimsOf(id))); err != nil {
		return seen, step.FromOmni(fmt.Errorf("failed to read the claims: %w", err))
	}

	seen.service, seen.kubeErr = r.services.Read(ctx, resources.ServiceName(id), cached)

	if seen.move, err = readMove(ctx, caches, source, resources.NewMove(r.Provider, cmp.Or(seen.status().MachineSet, idx.census.movedSet(id))), seen); err != nil {
		return seen, step.FromOmni(fmt.Errorf("failed to read the move: %w", err))
	}

	// The status only ever gains its UUID, so the cache will do, unless another instance has seen that first.
	seen.requestStatus, err = omnistate.Find(ctx, caches, infra.NewMachineRequestStatus(id))
	if err == nil && seen.status().MachineID != "" && (seen.requestStatus == nil || seen.requestStatus.TypedSpec().Value.GetId() == "") {
		seen.requestStatus, err = omnistate.Find(ctx, r.Omni, infra.NewMachineRequestStatus(id))
	}

	if err != nil {
		return seen, step.FromOmni(fmt.Errorf("failed to read the machine request status: %w", err))
	}

	if seen.request, err = readLiveRequest(ctx, source, r.Provider, id); err != nil {
		return seen, step.FromOmni(err)
	}

	// A new machine's first write creates its exposure, which fails if the caches were behind. So there is nothing to read afresh.
	seen.cached = cached && !seen.isNew()

	return seen, result
}

// readMove comes after the Service, so that one which is closed or gone is seen with its move. A new machine needs no fresh read.
func readMove(ctx context.Context, caches, source omnistate.Reader, like *resources.Move, seen observed) (*resources.Move, error) {
	if like.Metadata().ID() == "" {
		return nil, nil //nolint:nilnil // there is none
	}

	cached, err := omnistate.Find(ctx, caches, like)
	if err != nil || (cached == nil && len(seen.announced()) == 0 && seen.patch == nil) {
		return nil, err
	}

	return omnistate.Find(ctx, source, like)
}

func readClaims(
	ctx context.Context, source omnistate.Reader, provider resources.Provider, request resource.ID, ids []resource.ID,
) ([]*resources.AllocatedEndpoint, error) {
	var claims []*resources.AllocatedEndpoint

	slices.Sort(ids)

	for _, id := range slices.Compact(ids) {
		claim, err := omnistate.Find(ctx, source, resources.NewAllocatedEndpoint(provider, id))
		if err != nil {
			return nil, err
		}

		if claim != nil && claim.Metadata().Owner() == resources.ClaimOwner(request) {
			claims = append(claims, claim)
		}
	}

	return claims, nil
}

// readLiveRequest returns nil for a request that is gone or going.
func readLiveRequest(ctx context.Context, source omnistate.Reader, provider resources.Provider, id resource.ID) (*infra.MachineRequest, error) {
	request, err := omnistate.Find(ctx, source, infra.NewMachineRequest(id))
	if err != nil {
		return nil, fmt.Errorf("failed to read the machine request %s: %w", id, err)
	}

	// A user's key, as in a dry run, sees the requests of all providers.
	if request == nil || request.Metadata().Phase() != resource.PhaseRunning || allocator.MachineOf(request, nil).ProviderID != string(provider) {
		return nil, nil //nolint:nilnil // there is none
	}

	return request, nil
}

// isNew reports whether nothing has been written for the machine.
func (o observed) isNew() bool {
	return o.exposure == nil && len(o.claims) == 0 && o.service == nil && o.patch == nil
}

func (o observed) machine() allocator.Machine {
	return allocator.MachineOf(o.request, o.requestStatus)
}

// moveID is the ID that a move of the machine has. One that is in no set waits for no other.
func (o observed) moveID() resource.ID {
	switch {
	case o.move != nil:
		return o.move.Metadata().ID()
	case o.request != nil:
		return cmp.Or(o.machine().MachineSet, o.id)
	default:
		return ""
	}
}

// status returns the stored status, or the zero one.
func (o observed) status() resources.KubeSpanExposureSpec {
	if o.exposure == nil {
		return resources.KubeSpanExposureSpec{}
	}

	return *o.exposure.TypedSpec()
}

// ownMove returns the set's move if it is this machine's.
func (o observed) ownMove() (resources.MoveSpec, bool) {
	return (&move.Turn{Stored: o.move, Request: o.id}).Own()
}

func (o observed) ownsPatch() bool {
	return patchrequest.Owns(o.provider, o.patch)
}

// patchContent is empty if we have no patch request, or somebody has made it unreadable.
func (o observed) patchContent() talosconfig.Patch {
	if !o.ownsPatch() {
		return talosconfig.Patch{}
	}

	content, _ := talosconfig.Parse(omnistate.PatchData(o.patch)) //nolint:errcheck // it is about to be rewritten

	return content.Patch
}

// announced returns the endpoints that are in the patch request, or else those that the exposure says were.
func (o observed) announced() []netip.AddrPort {
	if endpoints := o.patchContent().Endpoints; len(endpoints) > 0 {
		return endpoints
	}

	return slices.Concat(o.status().Endpoints, o.status().Retired)
}

// outside returns those of them that are neither retired nor cluster endpoints.
func (o observed) outside() []netip.AddrPort {
	claim, copied := o.patchClaim()
	endpoints := step.Without(o.announced(), slices.Concat(o.status().Retired, claim.Announcement.ClusterEndpoints))

	// The status may not have recorded the last retired ones.
	return xslices.Filter(endpoints, func(endpoint netip.AddrPort) bool { return !copied || endpoint.Port() == claim.Port })
}

// patchClaim returns the patch request's copy of the claim, if there is one.
func (o observed) patchClaim() (allocator.Claim, bool) {
	if !o.ownsPatch() {
		return allocator.Claim{}, false
	}

	return allocator.DecodeClaim(o.patch.Metadata().Annotations().Raw())
}

// elsewhere reports a Service that is in another namespace than this process serves.
func (o observed) elsewhere() step.Result {
	return service.Elsewhere(o.namespace, o.status().Service, len(o.status().Backends) > 0)
}

// What a machine can wait for.
const (
	topicFreePort   wake.Topic = "free port"
	topicNodes      wake.Topic = "nodes"
	topicKubernetes wake.Topic = "kubernetes"
)

func topicPort(port uint16) wake.Topic   { return wake.Topic("port " + strconv.Itoa(int(port))) }
func topicLabel(value string) wake.Topic { return wake.Topic("label " + value) }

func topicSet(machineSet string) wake.Topic { return wake.Topic("set " + machineSet) }

func topicEndpoint(endpoint netip.AddrPort) wake.Topic { return wake.Topic(endpoint.String()) }

// view is what one machine sees of the others, of the host cluster and of DNS. It can change none of them.
// Where the machine would wait on an answer, it is woken when that may have changed.
type view struct {
	omni   omnistate.Reader
	ledger *allocator.Ledger
	// neighbors may be nil.
	neighbors *installation.Neighbors
	// cache and uncached are nil without a cluster.
	cache    *kube.Cache
	uncached serviceReader
	lookup   service.Lookup
	chooser  kubespan.Chooser
	// await comes before the read that it is for.
	await func(wake.Topic)
	// nodePortRounds bounds how often the machine asks the API server for node ports that it cannot use.
	nodePortRounds *throttle.Limiter
	// clusterIPRefusals counts its tries to get its cluster IP back, and returns how often its endpoints go back to retired ones.
	clusterIPRefusals, returns *throttle.Limiter
	census                     *census
	guest                      func(ctx context.Context, machine string) move.Guest

	id resource.ID
}

type serviceReader interface {
	Service(ctx context.Context, name string) (*corev1.Service, error)
	ForeignServices(ctx context.Context, labelValue string) ([]*corev1.Service, error)
	TryNextService(ctx context.Context, service *corev1.Service) error
}

// proposePort returns the lowest port that is free and not refused.
func (v view) proposePort(machine allocator.Machine, candidates config.PortRange, refused []uint16) (uint16, bool) {
	// A Service may have no claim in this Omni: an orphan, or another provider's.
	skip := func(port uint16) bool {
		return slices.Contains(refused, port) || len(v.othersOnPort(port)) > 0 || v.neighbors.Claim(port)
	}

	if port, ok := v.ledger.Choose(machine, candidates, skip); ok {
		return port, true
	}

	v.await(topicFreePort)

	return v.ledger.Choose(machine, candidates, skip)
}

// siblings returns what the other machines of the set are doing.
func (v view) siblings(machineSet string) siblings {
	v.await(topicSet(machineSet))

	return v.census.siblingsOf(machineSet, v.id)
}

// announcer returns another machine that has the endpoint.
func (v view) announcer(endpoint netip.AddrPort) (resource.ID, bool) {
	if _, taken := v.ledger.Announcer(endpoint, v.id); !taken {
		return "", false
	}

	v.await(topicFreePort)

	return v.ledger.Announcer(endpoint, v.id)
}

// othersOnPort returns the Services of other machines that use the port.
func (v view) othersOnPort(port uint16) []*corev1.Service {
	if v.cache == nil {
		return nil
	}

	return xslices.Filter(v.cache.ServicesOnPort(port), v.isOthers)
}

func (v view) isOthers(svc *corev1.Service) bool {
	return svc.Name != resources.ServiceName(v.id) && svc.Labels[resources.LabelMachineRequest] != resources.LabelValue(v.id)
}
