// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/installation"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Options are what a Reconciler works with.
type Options struct {
	step.Environment

	Chooser kubespan.Chooser
	// Operator shows whether a machine that moves has its config and its peers.
	Operator move.Operator
	// Neighbors has the ports that other providers claim.
	Neighbors *installation.Neighbors
	// Waker wakes machine requests.
	Waker *wake.Waker
	// OnAnnounced is told how long a machine has waited for its first patch request.
	OnAnnounced func(time.Duration)
	// OnKubernetes is told why the cache of Services may be out of date, or nil.
	OnKubernetes func(error)
}

// Reconciler runs the chain for the exposure controller. It outlives a runtime, and so does what it knows of Kubernetes and DNS.
type Reconciler struct {
	Options

	// cache is nil without a cluster.
	cache    *kube.Cache
	resolver *dns.Resolver
	services service.Keeper
	patches  patchrequest.Keeper

	statusWrites, claimWrites, nodePortRounds, clusterIPRefusals, returns *throttle.Limiter

	// index is that of the runtime that runs now, if one does.
	index    atomic.Pointer[index]
	orphans  service.Orphans
	listed   atomic.Bool
	healthMu sync.Mutex
}

// NewReconciler returns a reconciler whose DNS lookups end with the context.
func NewReconciler(ctx context.Context, opts Options) *Reconciler {
	r := &Reconciler{
		Options:           opts,
		resolver:          dns.New(ctx, opts.DNS, opts.Waker),
		patches:           patchrequest.NewKeeper(opts.Omni, opts.Provider),
		statusWrites:      throttle.New(throttle.StatusBurst),
		claimWrites:       throttle.New(throttle.ObjectBurst),
		nodePortRounds:    throttle.New(1),
		clusterIPRefusals: throttle.New(1),
		returns:           throttle.New(1),
	}

	if opts.Kube != nil {
		r.cache = opts.Kube.NewCache(kube.CacheOptions{
			Label:     resources.LabelMachineRequest,
			Ports:     service.OutsidePorts,
			OnService: r.serviceChanged,
			OnNodes:   func() { opts.Waker.Notify(topicNodes) },
			OnHealth:  r.kubernetesChanged,
		})
	}

	r.services = service.NewKeeper(opts.Kube, r.cache, opts.Provider, opts.Logger)

	return r
}

// Reconcile brings a machine's chain to where it should be.
func (r *Reconciler) Reconcile(ctx context.Context, runtime controller.ReaderWriter, id resource.ID) error {
	idx, err := r.completeIndex(ctx)
	if err != nil {
		return err
	}

	isLive := func() (bool, error) {
		request, err := readLiveRequest(ctx, r.Omni, r.Provider, id)

		return request != nil, err
	}

	var bound []resource.ID

	// The proposed port is kept from one pass to the next, so that machines get their ports in the order in which they came.
	defer func() { idx.ledger.Settle(id, boundPort(bound)) }()

	return step.Converge(r.services.TakingBack(ctx, resources.ServiceName(id), isLive, func(cached bool) step.Result {
		seen, result := r.observe(ctx, runtime, idx, id, cached)
		if result.Stop {
			return result
		}

		write := r.writers(runtime, seen)

		if result = result.And(r.pass(ctx, runtime, idx, seen, write)); result.Err != nil {
			r.Waker.Await(topicKubernetes, id)
		}

		bound = write.claims.bound()

		return result
	}))
}

func (r *Reconciler) pass(ctx context.Context, runtime omnistate.Writer, idx *index, seen observed, write writers) step.Result {
	// No cache can show that a machine is gone, nor that it is back.
	if seen.cached && (seen.request == nil || seen.status().Phase == resources.PhaseReleasing) {
		return step.Result{Err: step.ErrStale}
	}

	if seen.request == nil {
		return r.release(ctx, seen, write)
	}

	r.orphans.Forget(seen.id)

	chosen, exposure := selectMachine(r.Config, seen), write.claims.exposure

	switch {
	case chosen.OK():
		chosen = chosen.withSetup(r.Chooser, seen, idx.census.setupOf(seen.machine().MachineSet))
	case chosen.Selected:
	case len(seen.status().Claims) == 0: // it has no port, and no patch that keeps KubeSpan on
		// A release may have been cut short at its last write.
		if err := write.turn.End(ctx); err != nil {
			return step.FromOmni(err)
		}

		// A Service that waited for a node port, and has lost its copy of the claim, would be an orphan.
		if seen.exposure != nil {
			if result := closeService(ctx, seen, write, chosen); result.Stop {
				return result
			}
		}

		return step.FromOmni(exposure.Destroy(ctx))
	default:
		return step.Result{}
	}

	report := newReport(seen, chosen)

	if chosen.OK() {
		serve(ctx, r.Config, seen, r.viewOf(seen.id, idx), write, chosen, report)
	}

	if len(report.status.Endpoints) > 0 && len(seen.status().Endpoints) == 0 && len(seen.outside()) == 0 {
		r.OnAnnounced(time.Since(exposure.Stored.Metadata().Created()))
	}

	if report.result.Raced() || report.result.Pending {
		return report.result
	}

	// The status needs no fresh read, as its version guards it.
	exposure.Writer = runtime

	return report.result.And(r.publish(ctx, seen, exposure, report))
}

func (r *Reconciler) writers(runtime omnistate.Writer, seen observed) writers {
	exposure := &exposureWriter{Stored: seen.exposure, Empty: resources.NewKubeSpanExposure(r.Provider, seen.id), Writer: runtime, Limiter: r.statusWrites}
	write := writers{
		claims: &claims{
			omni: r.Omni, writer: omnistate.Throttle(owned.New(r.Omni, resources.ClaimOwner(seen.id)), r.claimWrites),
			exposure: exposure, read: seen.claims, stored: seen.claims, request: seen.id, provider: r.Provider,
		},
		services: r.services.Refusing(seen.kubeErr),
		patches:  r.patches,
		turn:     &move.Turn{Stored: seen.move, Omni: r.Omni, Limiter: r.statusWrites, Provider: r.Provider, MachineSet: seen.moveID(), Request: seen.id},
	}

	if seen.cached {
		exposure.Writer, write.claims.writer = omnistate.Refuse(step.ErrStale), omnistate.Refuse(step.ErrStale)
		write.services, write.patches, write.turn.Omni = write.services.Refusing(step.ErrStale), write.patches.Refusing(step.ErrStale), nil
	}

	return write
}

func (r *Reconciler) viewOf(id resource.ID, idx *index) view {
	return view{
		id: id, omni: r.Omni, ledger: idx.ledger, census: idx.census, guest: r.Operator.Guest, cache: r.cache, uncached: r.Kube,
		chooser: r.Chooser, lookup: r.resolver.For(id), await: func(topic wake.Topic) { r.Waker.Await(topic, id) },
		nodePortRounds: r.nodePortRounds, clusterIPRefusals: r.clusterIPRefusals, returns: r.returns, neighbors: r.Neighbors,
	}
}

func (r *Reconciler) release(ctx context.Context, seen observed, write writers) step.Result {
	logger := r.Logger.With(zap.String("machine", seen.id))

	// The next machine need not wait for one that is gone.
	if err := write.turn.End(ctx); err != nil {
		return step.FromOmni(err)
	}

	// Without either, this may be a wrong or an empty Omni, and the machine alive in another.
	if known := seen.exposure != nil || len(seen.claims) > 0; !known {
		r.orphans.Note(r.Provider, seen.id, seen.service, logger)

		if seen.ownsPatch() {
			return write.patches.Remove(ctx, seen.patch)
		}

		return step.Result{}
	}

	result := release(ctx, seen, write)
	if !result.Stop {
		r.orphans.Forget(seen.id)
		logger.Info("endpoint released")
	}

	return result
}

// publish writes the status if it has changed, and tells the log and those who look at the Service.
func (r *Reconciler) publish(ctx context.Context, seen observed, exposure *exposureWriter, report *report) step.Result {
	var flapping step.Result

	report.status.Claims, report.status.WithdrawnAt = exposure.Spec().Claims, exposure.Spec().WithdrawnAt

	if refusal := r.returns.Engaged(seen.id); refusal != nil && exposure.CanWarn(report.summary()) {
		flapping.Recheck = refusal.Wait
		report.status.Warnings = append(report.status.Warnings,
			resources.ReasonAddressFlapping.Because("the machine's address keeps going back to an earlier one; the patch announces them all"))
	}

	if flapping = exposure.Flapping(report.summary()).And(flapping); !flapping.OK() {
		report.status.Warnings = append(report.status.Warnings, flapping.Problem)
	}

	if slices.ContainsFunc(seen.status().Warnings, func(warning resources.Condition) bool { return warning.Message == CleanupMark.Message }) {
		exposure.Limiter = throttle.New(1)
	}

	stored, before, now := exposure.Stored, exposure.Spec(), report.summary()

	// A return needs no other write, so nothing else would show that the cached claim is older than the exposure.
	if seen.cached && isReturn(before, now.Endpoints) {
		return step.Result{Err: step.ErrStale}
	}

	if err := exposure.Save(ctx, now, now.MachineSet, now.Pool); err != nil {
		return step.FromOmni(err)
	}

	if exposure.Stored != stored {
		r.services.Recorded(resources.ServiceName(seen.id))
	}

	if isReturn(before, now.Endpoints) {
		r.returns.Count(seen.id)
	}

	r.tell(ctx, seen, cmp.Or(report.service, seen.service), before, now)

	return flapping
}

// tell puts a change of status into the log, and on the Service.
func (r *Reconciler) tell(ctx context.Context, seen observed, svc *corev1.Service, before, now resources.KubeSpanExposureSpec) {
	services := r.services.Refusing(seen.kubeErr)

	if event, ok := move.EventFor(before.Warnings, now.Warnings); ok {
		r.Logger.Info("move changed", zap.String("machine", seen.id), zap.String("reason", event.Reason), zap.String("message", event.Message))
		services.RecordEvent(ctx, svc, event)
	}

	if now.Phase == before.Phase && now.Reason == before.Reason && slices.Equal(now.Endpoints, before.Endpoints) {
		return
	}

	r.Logger.Info("exposure changed", zap.String("machine", seen.id), zap.String("phase", string(now.Phase)), zap.Stringers("endpoints", now.Endpoints),
		zap.String("reason", string(now.Reason)), zap.String("message", headline(now).Message))

	if event, ok := eventFor(before, now); ok {
		services.RecordEvent(ctx, svc, event)
	}
}
