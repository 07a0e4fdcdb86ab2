// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/containers"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/apiserver/probe"
	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	topicKubernetes wake.Topic = "kubernetes"

	// moveBurst is how many quick changes of a set's address are followed at once. More are a flap.
	moveBurst = 3
)

// Reconciler runs the chain for the API server endpoint controller. It outlives a runtime, and so do its probes.
type Reconciler struct {
	step.Environment

	// Waker wakes machine sets.
	Waker *wake.Waker
	// Chooser tells what the operator key shows. It must be set before the first pass, if at all.
	Chooser kubespan.Chooser

	// cache is nil without a cluster. It runs only once a set needs it, so that others pay for no watches.
	cache        *kube.Cache
	startCache   func()
	prober       *probe.Prober
	resolver     *dns.Resolver
	services     service.Keeper
	patches      patchrequest.Keeper
	statusWrites *throttle.Limiter
	moves        *throttle.Limiter

	// progress has what each set's status says of a move.
	progress containers.ConcurrentMap[resource.ID, resources.Reason]
	orphans  service.Orphans
	listed   atomic.Bool
}

// NewReconciler returns a reconciler whose probes, lookups and watches end with the context.
func NewReconciler(ctx context.Context, wg *sync.WaitGroup, env step.Environment) *Reconciler {
	waker := wake.New("apiservers")
	r := &Reconciler{
		Environment:  env,
		Waker:        waker,
		startCache:   func() {},
		prober:       probe.New(ctx, waker.Wake),
		resolver:     dns.New(ctx, env.DNS, waker),
		patches:      patchrequest.NewKeeper(env.Omni, env.Provider),
		statusWrites: throttle.New(throttle.StatusBurst),
		moves:        throttle.New(moveBurst),
	}

	if env.Kube != nil {
		r.startCache = sync.OnceFunc(func() { r.followKubernetes(ctx, wg) })
		r.cache = env.Kube.NewCache(kube.CacheOptions{
			Label:     resources.LabelAPIServer,
			OnService: func(old, current *corev1.Service) { r.wakeFor(old, current) },
			OnHealth: func() {
				if r.cache.Err() == nil {
					waker.Notify(topicKubernetes)
				}
			},
		})
	}

	r.services = service.NewKeeper(env.Kube, r.cache, env.Provider, env.Logger)

	return r
}

// Reconcile brings a set's API server endpoint to where it should be.
func (r *Reconciler) Reconcile(ctx context.Context, runtime controller.ReaderWriter, set resource.ID) error {
	// Without the first list, all that the Service has would look lost.
	if r.startCache(); r.cache != nil && !r.listed.Load() {
		if r.Waker.Await(topicKubernetes, set); !r.listed.Load() {
			return nil
		}
	}

	isLive := func() (bool, error) {
		live, err := liveRequests(ctx, r.Omni, r.Provider, set)

		return len(live) > 0, err
	}

	return step.Converge(r.services.TakingBack(ctx, resources.APIServerServiceName(set), isLive, func(cached bool) step.Result {
		seen, result := r.observe(ctx, runtime, set, cached)
		if result.Stop {
			return result
		}

		// No cache can show that a set is gone.
		if cached && len(seen.requests) == 0 && (seen.endpoint != nil || seen.service != nil) {
			return step.Result{Err: step.ErrStale}
		}

		write := r.writers(runtime, seen, cached)

		if result = result.And(removeLatePatches(ctx, seen, write.patches)).And(r.pass(ctx, seen, write)); result.Err != nil {
			r.Waker.Await(topicKubernetes, set)
		}

		return result
	}))
}

func (r *Reconciler) writers(runtime omnistate.Writer, seen observed, cached bool) writers {
	write := writers{
		endpoint: &endpointWriter{Stored: seen.endpoint, Empty: resources.NewAPIServerEndpoint(r.Provider, seen.set), Writer: runtime, Limiter: r.statusWrites},
		services: r.services.Refusing(seen.kubeErr),
		patches:  r.patches,
		turn:     &move.Turn{Stored: seen.move, Omni: r.Omni, Limiter: r.statusWrites, Provider: r.Provider, MachineSet: seen.set},
	}

	if cached {
		write.endpoint.Writer, write.turn.Omni = omnistate.Refuse(step.ErrStale), nil
		write.services, write.patches = write.services.Refusing(step.ErrStale), write.patches.Refusing(step.ErrStale)
	}

	return write
}

func (r *Reconciler) pass(ctx context.Context, seen observed, write writers) step.Result {
	logger := r.Logger.With(zap.String("machine_set", seen.set))
	status, selected := selectClaim(r.Config, seen)
	wanted := WantedMove(r.Config, status.Claim, seen.move)
	spec, moving := write.turn.Own()
	live := len(seen.requests) > 0 && selected
	leaves := live && wanted.Release && seen.isBound() && (spec.Release || seen.service == nil)

	if live && !leaves {
		r.orphans.Forget(seen.set)

		report := &report{status: status}

		if follow(ctx, r.Config, seen, r.viewOf(seen.set), write, wanted, report); report.result.Raced() {
			return report.result
		}

		return report.result.And(r.publish(ctx, logger, seen, write, report))
	}

	r.prober.Follow(seen.set, nil)

	var result step.Result

	// An endpoint that is released keeps the turn until it is gone, which brings another pass.
	if leaves && moving {
		result = wanted.judge(spec, "its Service is being removed")
	} else if !leaves {
		if err := write.turn.End(ctx); err != nil {
			return step.FromOmni(err)
		}
	}

	switch {
	case seen.endpoint == nil:
		r.progress.Remove(seen.set)

		// Without the resource, this may be a wrong or an empty Omni, and the set alive in another.
		if len(seen.requests) == 0 {
			r.orphans.Note(r.Provider, seen.set, seen.service, logger)
		}

		return result
	case len(seen.requests) == 0 || leaves:
		result = release(ctx, seen, write, result)
		r.tellMove(ctx, logger, seen, write, nil)
	default: // it never got a Service
		result = step.FromOmni(write.endpoint.Destroy(ctx))
	}

	if !result.Stop {
		logger.Info("API server endpoint released")
	}

	return result
}

func (r *Reconciler) viewOf(set resource.ID) view {
	return view{
		cache: r.cache, lookup: r.resolver.For(set), waitToMove: func() time.Duration { return r.moves.Wait(set) },
		probe: func(targets []netip.AddrPort) map[netip.AddrPort]probe.Result { return r.prober.Follow(set, targets) },
	}
}

// publish writes the status if it has changed, and tells the log and those who look at the Service.
func (r *Reconciler) publish(ctx context.Context, logger *zap.Logger, seen observed, write writers, report *report) step.Result {
	var flapping step.Result

	if refusal := r.moves.Engaged(seen.set); refusal != nil && write.endpoint.CanWarn(report.summary()) {
		flapping.Recheck = refusal.Wait

		report.warn(resources.ReasonAddressFlapping.Because("the address of the Service %s keeps changing, so the endpoint follows it late", seen.serviceName()))
	}

	flapping = write.endpoint.Flapping(report.summary()).And(flapping)
	report.warn(flapping.Problem)

	if result := save(ctx, write.endpoint, report.summary()); result.Stop {
		return result
	}

	before, now := seen.status(), write.endpoint.Spec()
	if isMove(before.Hosts, now.Hosts) {
		r.moves.Count(seen.set)
	}

	r.tellMove(ctx, logger, seen, write, report.service)

	if now.Phase != before.Phase || now.Reason != before.Reason || !slices.Equal(now.Endpoints, before.Endpoints) {
		logger.Info("API server endpoint changed", zap.String("phase", string(now.Phase)), zap.Strings("endpoints", now.Endpoints),
			zap.String("reason", string(now.Reason)), zap.String("message", headline(now).Message))
		write.services.RecordEvent(ctx, report.service, eventFor(now))
	}

	return flapping
}

// tellMove puts what the stored status says of a move into the gauge, and a change of that into the log and on the Service.
func (r *Reconciler) tellMove(ctx context.Context, logger *zap.Logger, seen observed, write writers, svc *corev1.Service) {
	now := write.endpoint.Spec().Warnings
	r.progress.Set(seen.set, move.WarningOf(now).Reason)

	if event, ok := move.EventFor(seen.status().Warnings, now); ok {
		logger.Info("move of the API server endpoint changed", zap.String("reason", event.Reason), zap.String("message", event.Message))
		write.services.RecordEvent(ctx, cmp.Or(svc, seen.service), event)
	}
}

func (r *Reconciler) followKubernetes(ctx context.Context, wg *sync.WaitGroup) {
	wg.Go(func() { r.cache.Run(ctx) })
	wg.Go(func() {
		if r.cache.WaitForSync(ctx) {
			r.listed.Store(true)
			r.Waker.Notify(topicKubernetes)
			r.wakeFor(r.cache.Services()...)
		}
	})
}

func (r *Reconciler) wakeFor(services ...*corev1.Service) {
	for _, svc := range services {
		if claim, ok := service.APIServerClaimOf(svc); ok {
			r.Waker.Wake(claim.MachineSet)
		} else if svc != nil {
			r.Waker.Wake(svc.Labels[resources.LabelAPIServer])
		}
	}
}

// Sweep wakes the sets that a runtime does not list at its start: those that have no APIServerEndpoint yet, or any more.
func (r *Reconciler) Sweep(ctx context.Context, caches controller.Reader) error {
	patches, err := listOurs(ctx, caches, r.Provider, infra.NewConfigPatchRequest(""), resource.LabelExists(resources.LabelAPIServer))
	if err != nil {
		return err
	}

	for _, patch := range patches {
		set, _ := patch.Metadata().Labels().Get(resources.LabelAPIServer)
		r.Waker.Wake(set)
	}

	ofNoMachine := resource.LabelExists(resources.LabelMachineRequest, resource.NotMatches)

	turns, err := caches.List(ctx, resources.NewMove(r.Provider, "").Metadata(), state.WithLabelQuery(ofNoMachine))
	if err != nil {
		return err
	}

	for _, turn := range turns.Items {
		r.Waker.Wake(turn.Metadata().ID())
	}

	if r.listed.Load() {
		r.wakeFor(r.cache.Services()...)
	}

	if !slices.ContainsFunc(r.Config.Expose, func(rule config.Rule) bool { return rule.APIServer != nil }) {
		return nil
	}

	r.startCache()

	requests, err := listOurs(ctx, caches, r.Provider, infra.NewMachineRequest(""))
	for _, request := range requests {
		if set, _ := request.Metadata().Labels().Get(omni.LabelMachineRequestSet); r.IsConfigured(set) {
			r.Waker.Wake(set)
		}
	}

	return err
}

// IsConfigured reports whether a rule gives the set an API server endpoint.
func (r *Reconciler) IsConfigured(set resource.ID) bool {
	rule, _ := allocator.MatchRule(r.Config, set)

	return rule.APIServer != nil
}

// AddMetrics adds the endpoints that move, and the Services of sets of which this Omni knows nothing.
func (r *Reconciler) AddMetrics(snapshot *metrics.Snapshot) {
	snapshot.OrphanedServices += len(r.orphans.IDs())

	r.progress.ForEach(func(_ resource.ID, reason resources.Reason) { snapshot.Moves[reason]++ })
}
