// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package controllers gives an infra provider's machines KubeSpan endpoints. The `run` command and a provider that embeds it both call Run.
package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/siderolabs/omni/client/pkg/client"
	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/apiserver"
	"github.com/omni-kubespan/omni-kubespan/internal/exposure"
	"github.com/omni-kubespan/omni-kubespan/internal/installation"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Options are the arguments of Run. State and ProviderID are required.
type Options struct {
	// State is Omni's state, under the provider's key.
	State state.State
	// OperatorState is Omni's state under a key with the Operator role, or nil.
	OperatorState state.State
	// OperatorClient, unless nil, is the client of that key. With it labels and metrics tell of peers, and a move need not wait out its pause.
	OperatorClient *client.Client
	// Kubernetes is the cluster in which the machines run. It may be nil if all pools are Static.
	Kubernetes *rest.Config
	// Logger may be nil.
	Logger *zap.Logger
	// Metrics, unless nil, has the controllers' metrics for as long as Run runs.
	Metrics prometheus.Registerer
	// OnReady, unless nil, is called with nil when the controllers follow Omni and Kubernetes, and with the cause when they stop to.
	OnReady func(error)
	// Keys, unless nil, returns the keys in use, whose expiry each heartbeat records.
	Keys func() []resources.KeyStatus
	// Reload, unless nil, brings configs that replace Config. One that is not valid is logged, and changes nothing.
	Reload <-chan config.Config
	// ProviderID is the ID of the infra provider.
	ProviderID string
	// Namespace holds the machines' pods and Services. The default is "default".
	Namespace string
	// TakeOverFrom names an installation, as in its ControllerStatus, that this one replaces even if it runs or is on another host cluster.
	// Without it, Run stands back in those cases, and tells OnReady why.
	TakeOverFrom string
	// Config says which machines to expose, and how. The zero value exposes those that ask for it in their provider data.
	Config config.Config
	// DryRun logs each write in place of making it.
	DryRun bool
}

// Run runs the controllers until the context ends, and then returns nil.
// It returns an error only for bad options: it waits out any outage of Omni or Kubernetes.
func Run(ctx context.Context, opts Options) error {
	env, err := newEnvironment(opts)
	if err != nil {
		return err
	}

	env.metrics = metrics.New(env.snapshot)
	env.health = newHealth(env, opts.OnReady)

	if opts.Metrics != nil {
		if err = opts.Metrics.Register(env.metrics); err != nil {
			return fmt.Errorf("failed to register the metrics: %w", err)
		}

		defer opts.Metrics.Unregister(env.metrics)
	}

	site := installation.Site{Omni: env.Omni, Kube: env.Kube, Provider: env.Provider, TakeOverFrom: opts.TakeOverFrom}
	keeper := installation.NewKeeper(site, installation.Options{
		Logger: env.Logger, OnWait: env.health.setWaiting, OnFailure: env.health.failedToStart, Keys: opts.Keys,
	})

	defer keeper.Stop(ctx)

	// All progress is stored, so a reload is a restart of the controllers. The clients, the counters and readiness outlast it.
	for {
		var wg sync.WaitGroup

		serving, stop := context.WithCancel(ctx)

		if opts.DryRun {
			wg.Go(func() { env.serve(serving) })
		} else {
			wg.Go(func() { keeper.Run(serving, env.Config, env.serve) })
		}

		next, reloaded := env.nextConfig(ctx, opts.Reload)

		stop()
		wg.Wait()

		if !reloaded {
			return nil
		}

		env.Config = next
		env.Logger.Info("restarting the controllers with the new config")
	}
}

// nextConfig waits for a valid config other than the one in use. It reports false if the context ends first.
func (env *environment) nextConfig(ctx context.Context, reload <-chan config.Config) (config.Config, bool) {
	for {
		select {
		case <-ctx.Done():
			return config.Config{}, false
		case next, open := <-reload:
			if !open {
				reload = nil

				continue
			}

			next = next.WithDefaults()

			if err := validate(next, env.Kube != nil); err != nil {
				env.Logger.Error("the new config cannot be used, so the one in use stays", zap.Error(err))
			} else if !reflect.DeepEqual(next, env.Config) {
				return next, true
			}
		}
	}
}

func validate(cfg config.Config, hasKubernetes bool) error {
	if err := cfg.Validate(); err != nil {
		return err
	}

	if !hasKubernetes && kube.Needed(cfg, false) {
		return errors.New("the option Kubernetes is required unless all pools are Static")
	}

	return nil
}

// serve runs the controllers with one config, until the context ends.
func (env *environment) serve(ctx context.Context) {
	wg := new(sync.WaitGroup)
	defer wg.Wait()

	machines := exposure.NewReconciler(ctx, exposure.Options{
		Environment: env.Environment,
		Operator:    move.Operator{State: env.operator, Client: env.operatorClient},
		Neighbors:   &installation.Neighbors{},
		Waker:       wake.NewPaced("machines"),
		Chooser:     kubespan.WithoutOperator(env.Config.KubeSpan),
		OnAnnounced: func(waited time.Duration) { env.metrics.TimeToAnnounce.Observe(waited.Seconds()) },
		OnKubernetes: func(err error) {
			if ctx.Err() == nil { // a watch that a reload ends is not broken
				env.health.set(sourceKubernetes, err)
			}
		},
	})

	sets := apiserver.NewReconciler(ctx, wg, env.Environment)

	env.serving.Store(&reconcilers{machines: machines, sets: sets})
	defer env.serving.Store(nil)

	if !machines.FollowKubernetes(ctx, wg) {
		return
	}

	if env.operator != nil {
		neighborsTried := followNeighbors(ctx, wg, env, machines)

		machines.Chooser = startOperator(ctx, wg, env, machines.Waker.Wake, func(set string) {
			if sets.IsConfigured(set) {
				sets.Waker.Wake(set)
			}
		})
		sets.Chooser = machines.Chooser

		<-neighborsTried
	}

	env.keepRunning(ctx, sourceOmni, func(ctx context.Context) error { return env.runWithProviderKey(ctx, machines, sets) })
}

func (env *environment) snapshot() (metrics.Snapshot, bool) {
	serving := env.serving.Load()
	if serving == nil {
		return metrics.Snapshot{}, false
	}

	snapshot, complete := serving.machines.Metrics()
	if complete {
		serving.sets.AddMetrics(&snapshot)
		env.countTunnels(&snapshot)
	}

	return snapshot, complete
}

// runWithProviderKey runs the exposure and API server controllers until a watch breaks. They share one runtime, and so its caches.
func (env *environment) runWithProviderKey(ctx context.Context, machines *exposure.Reconciler, sets *apiserver.Reconciler) error {
	exposures := exposureController{reconciler: machines, onListed: func() { env.health.set(sourceOmni, nil) }}
	apiServers := apiServerController{reconciler: sets}

	tapped, stop := machines.FollowOmni(kindsOf(exposures))
	defer stop()

	return env.runControllers(ctx, sets.Waker.Wrap(machines.Waker.Wrap(tapped)), kindsOf(exposures, apiServers),
		append(machines.Waker.Relay(exposures), apiServers)...)
}

type environment struct {
	step.Environment

	operator       state.State
	operatorClient *client.Client
	metrics        *metrics.Metrics
	health         *health
	// serving is nil between two configs.
	serving atomic.Pointer[reconcilers]

	// readPeers is nil without the operator key's client.
	readPeers peerReader
	// tunnels has the TunnelStatuses, which take minutes to learn and so outlast a broken watch and a reload.
	tunnels        state.State
	followsTunnels atomic.Bool
}

type reconcilers struct {
	machines *exposure.Reconciler
	sets     *apiserver.Reconciler
}

func newEnvironment(opts Options) (*environment, error) {
	env := &environment{operator: opts.OperatorState, operatorClient: opts.OperatorClient, tunnels: kubespan.NewTunnelState(), Environment: step.Environment{
		Omni:     opts.State,
		DNS:      net.DefaultResolver,
		Logger:   cmp.Or(opts.Logger, zap.NewNop()),
		Provider: resources.Provider(opts.ProviderID),
		Config:   opts.Config.WithDefaults(),
	}}

	if opts.State == nil || opts.ProviderID == "" {
		return nil, errors.New("the options State and ProviderID are required")
	}

	if err := validate(env.Config, opts.Kubernetes != nil); err != nil {
		return nil, err
	}

	if opts.OperatorClient != nil {
		env.readPeers = func(ctx context.Context, cluster, machine string) (peerStatuses, error) {
			return omnistate.ReadPeers(ctx, opts.OperatorClient, cluster, machine)
		}
	}

	if opts.DryRun {
		// On every line, as the controllers also log what they take to be done.
		env.Logger = env.Logger.With(zap.Bool("dry_run", true))
		dryRun := omnistate.NewDryRun(env.Logger)
		env.Omni = dryRun.Wrap(env.Omni)

		if env.operator != nil {
			env.operator = dryRun.Wrap(env.operator)
		}
	}

	if opts.Kubernetes != nil {
		var err error

		if env.Kube, err = kube.NewClient(opts.Kubernetes, cmp.Or(opts.Namespace, metav1.NamespaceDefault), opts.DryRun, env.Logger); err != nil {
			return nil, err
		}
	}

	return env, env.Provider.Register()
}
