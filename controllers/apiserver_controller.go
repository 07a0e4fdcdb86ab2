// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/optional"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/apiserver"
	"github.com/omni-kubespan/omni-kubespan/internal/apiserver/probe"
	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	apiServerWorkers = 8
	// raceInterval gives the caches time to catch up with a write that we lost to.
	raceInterval = 500 * time.Millisecond
)

// apiServerController gives a machine set one Service to its API servers. It reads exposures and never writes them,
// and like their controller it puts no finalizer on anything. It outlives a runtime, and so do its probes.
type apiServerController struct {
	*environment

	// cache is nil without a cluster. It runs only once a set needs it, so that others pay for no watches.
	cache      *kube.Cache
	startCache func()
	prober     *probe.Prober
	resolver   *dns.Resolver
	waker      *wake.Waker

	// orphans has the IDs of the sets whose Service this Omni knows nothing of.
	orphans sync.Map
	// reported has, for each set, the verdicts that this process last saved.
	reported sync.Map
	listed   atomic.Bool
}

func newAPIServerController(ctx context.Context, env *environment, wg *sync.WaitGroup) (*apiServerController, error) {
	c := &apiServerController{environment: env, waker: wake.New("apiservers"), startCache: func() {}}
	c.prober = probe.New(ctx, c.waker.Wake)
	c.resolver = dns.New(ctx, env.dns, func(name string) { c.waker.Notify(topicHost(name)) })

	if env.kube == nil {
		return c, nil
	}

	var err error

	c.cache, err = env.kube.NewCache(kube.CacheOptions{
		Label:     resources.LabelAPIServer,
		OnService: func(old, current *corev1.Service) { c.wakeFor(old, current) },
		OnHealth: func() {
			if c.cache.Err() == nil {
				c.waker.Notify(topicKubernetes)
			}
		},
	})

	c.startCache = sync.OnceFunc(func() {
		wg.Go(func() { c.cache.Run(ctx) })
		wg.Go(func() {
			if c.cache.WaitForSync(ctx) {
				c.listed.Store(true)
				c.waker.Notify(topicKubernetes)
				c.wakeFor(c.cache.Services()...)
			}
		})
	})

	return c, err
}

func (c *apiServerController) wakeFor(services ...*corev1.Service) {
	for _, service := range services {
		if claim, ok := apiserver.DecodeAPIServerClaim(service); ok {
			c.waker.Wake(claim.MachineSet)
		} else if service != nil {
			c.waker.Wake(service.Labels[resources.LabelAPIServer])
		}
	}
}

func (c *apiServerController) kind() *resource.Metadata {
	return resources.NewAPIServerEndpoint(c.provider, "").Metadata()
}

// Name implements controller.QController.
func (c *apiServerController) Name() string {
	return resources.APIServerOwner
}

// Settings implements controller.QController.
func (c *apiServerController) Settings() controller.QSettings {
	inputs := []controller.Input{c.waker.Input(), {Namespace: c.kind().Namespace(), Type: c.kind().Type(), Kind: controller.InputQPrimary}}

	for _, kind := range []resource.Kind{
		infra.NewMachineRequest("").Metadata(),
		infra.NewMachineRequestStatus("").Metadata(),
		infra.NewConfigPatchRequest("").Metadata(),
		resources.NewKubeSpanExposure(c.provider, "").Metadata(),
	} {
		inputs = append(inputs, controller.Input{Namespace: kind.Namespace(), Type: kind.Type(), Kind: controller.InputQMapped})
	}

	return controller.QSettings{
		Inputs:      inputs,
		Outputs:     []controller.Output{{Type: c.kind().Type(), Kind: controller.OutputExclusive}},
		Concurrency: optional.Some[uint](apiServerWorkers),
		RunHook:     c.sweep,
	}
}

// MapInput implements controller.QController.
func (c *apiServerController) MapInput(
	ctx context.Context, _ *zap.Logger, r controller.QRuntime, md controller.ReducedResourceMetadata,
) ([]resource.Pointer, error) {
	var set string

	switch {
	case md.Namespace() == wake.Namespace:
		set = md.ID()
	case md.Type() == infra.ConfigPatchRequestType:
		set, _ = md.Labels().Get(resources.LabelAPIServer)
	default:
		var labelled bool

		if set, labelled = md.Labels().Get(omni.LabelMachineRequestSet); !labelled {
			set, _ = md.Labels().Get(resources.LabelMachineSet)
		}

		if rule, _ := allocator.MatchRule(c.cfg, set); rule.APIServer == nil {
			if stored, err := omnistate.Find(ctx, r, resources.NewAPIServerEndpoint(c.provider, set)); stored == nil {
				return nil, err
			}
		}
	}

	if set == "" {
		return nil, nil
	}

	return []resource.Pointer{resources.NewAPIServerEndpoint(c.provider, set).Metadata()}, nil
}

// sweep wakes the sets that the runtime does not list at start: those that have no APIServerEndpoint yet, or any more.
func (c *apiServerController) sweep(ctx context.Context, _ *zap.Logger, r controller.QRuntime) error {
	patches, err := c.listOurs(ctx, r, infra.NewConfigPatchRequest("").Metadata(), resource.LabelExists(resources.LabelAPIServer))
	if err != nil {
		return err
	}

	for _, patch := range patches {
		set, _ := patch.Metadata().Labels().Get(resources.LabelAPIServer)
		c.waker.Wake(set)
	}

	if c.listed.Load() {
		c.wakeFor(c.cache.Services()...)
	}

	if !slices.ContainsFunc(c.cfg.Expose, func(rule config.Rule) bool { return rule.APIServer != nil }) {
		return nil
	}

	c.startCache()

	requests, err := c.listOurs(ctx, r, infra.NewMachineRequest("").Metadata())

	for _, request := range requests {
		set, _ := request.Metadata().Labels().Get(omni.LabelMachineRequestSet)

		if rule, _ := allocator.MatchRule(c.cfg, set); rule.APIServer != nil {
			c.waker.Wake(set)
		}
	}

	return err
}

// Reconcile implements controller.QController.
func (c *apiServerController) Reconcile(ctx context.Context, _ *zap.Logger, r controller.QRuntime, ptr resource.Pointer) error {
	if c.startCache(); c.cache != nil && !c.listed.Load() {
		// Without the first list, all that the Service has would look lost.
		if c.waker.Await(topicKubernetes, ptr.ID()); !c.listed.Load() {
			return nil
		}
	}

	err := (&apiServerPass{apiServerController: c, runtime: r, set: ptr.ID()}).run(ctx)
	if isStale(err) {
		return controller.NewRequeueInterval(raceInterval)
	}

	return err
}
