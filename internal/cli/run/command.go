// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package run is the command that runs the controllers.
package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/filewatch"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/monitor"
	"github.com/omni-kubespan/omni-kubespan/internal/version"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type command struct {
	omni           flags.Omni
	kube           flags.Kube
	log            flags.Log
	metricsAddress string
	takeOverFrom   string
	config         flags.Config
	leaseSeconds   uint16
	leaderElect    bool
	dryRun         bool
	watchConfig    bool
	requireKube    bool
}

// Command returns `run`.
func Command() *cobra.Command {
	var c command

	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the controllers",
		Long: `Run the controllers beside an infra provider, with that provider's key.

Nothing is exposed unless --expose, a rule in the config file or a MachineClass's provider data asks for it.
SIGHUP reloads the config file. A bad file changes nothing.`,
		Example: `  omni-kubespan run --omni-api-endpoint https://omni.example.com --omni-service-account-key-file provider.key \
    --kubeconfig-file host.kubeconfig --namespace vms --expose '*-control-planes'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}

	set := cmd.Flags()

	c.omni.Register(set)
	c.omni.RegisterOperator(set)
	c.kube.Register(set)
	c.config.Register(set)
	c.log.Register(set)
	set.BoolVar(&c.watchConfig, "watch-config", false, "reload the config file when it has changed, and then been left alone for "+quietTime.String())
	set.BoolVar(&c.requireKube, "require-kubernetes", false, "connect to Kubernetes even if all pools are Static, for the machines of past or future pools")
	set.StringVar(&c.metricsAddress, "metrics-address", "", "serve /metrics, /healthz and /readyz on this `host:port`")
	set.BoolVar(&c.leaderElect, "leader-elect", false, "run the controllers only while holding a Lease in --namespace")
	flags.RegisterTakeOver(set, &c.takeOverFrom)
	set.BoolVar(&c.dryRun, "dry-run", false,
		"log each write in place of making it; read-only credentials will do. A new Service gets no cluster IP, so ask plan what its machine would announce")

	// For tests, which would otherwise wait out real leases.
	set.Uint16Var(&c.leaseSeconds, "lease-seconds", 0, "")
	set.Lookup("lease-seconds").Hidden = true

	return cmd
}

func (c *command) run(ctx context.Context) error {
	// First, and never undone: without a handler SIGHUP ends the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	// Before the file is read, so that no change is missed.
	var watch *filewatch.Watch

	if c.watchConfig {
		watch = filewatch.New(c.config.File, quietTime)
	}

	opts, err := c.options(ctx)
	if err != nil {
		return err
	}

	tuneCollector()

	var wg sync.WaitGroup

	defer wg.Wait()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	conn, err := c.omni.Dial()
	if err != nil {
		return err
	}

	defer conn.Close()

	provider, err := c.omni.Provider(conn.Key())
	if err != nil {
		return err
	}

	if _, isProviderKey := conn.Key().ProviderID(); !isProviderKey && !c.dryRun {
		return fmt.Errorf("the key of %s is not an infra provider's, and only those may write patch requests: "+
			"have an Admin run `omnictl serviceaccount renew infra-provider:%s`", conn.Key().Name, provider)
	}

	mon := monitor.New(conn)
	opts.State, opts.ProviderID, opts.Metrics, opts.OnReady = conn.State, string(provider), mon.Registry, mon.SetControllers

	wg.Go(func() { conn.KeepKey(ctx, c.omni.KeyFile, opts.Logger) })

	operator, err := c.omni.DialOperator()
	if err != nil {
		return err
	}

	if operator != nil {
		defer operator.Close()

		opts.OperatorState, opts.OperatorClient = operator.State, operator.Client

		mon.AddOperatorKey(operator)
		wg.Go(func() { operator.KeepKey(ctx, c.omni.OperatorKeyFile, opts.Logger) })
	}

	opts.Keys = func() []resources.KeyStatus { return keysOf(conn, operator) }

	if c.metricsAddress != "" {
		stop, err := mon.Serve(ctx, c.metricsAddress, opts.Logger)
		if err != nil {
			return fmt.Errorf("--metrics-address: %w", err)
		}

		defer stop()
	}

	opts.Logger.Info("starting", zap.String("version", version.String()), zap.String("provider", opts.ProviderID),
		zap.String("namespace", opts.Namespace), zap.Int("rules", len(opts.Config.Expose)), zap.Bool("dry_run", opts.DryRun))
	defer opts.Logger.Info("stopped")

	configs := newReloader(&c.config, opts, mon.SetConfig)

	wg.Go(func() { configs.run(ctx, hangups, watch) })

	return c.lead(ctx, opts, mon, configs)
}

func keysOf(conns ...*omniconn.Conn) (keys []resources.KeyStatus) {
	for _, conn := range conns {
		if conn != nil {
			key := conn.Key()
			keys = append(keys, resources.KeyStatus{Account: key.Name, Expires: key.Expires.UTC()})
		}
	}

	return keys
}

// options reads all that does not need Omni's keys.
func (c *command) options(ctx context.Context) (controllers.Options, error) {
	opts := controllers.Options{Namespace: c.kube.Namespace, TakeOverFrom: c.takeOverFrom, DryRun: c.dryRun}

	if c.dryRun && c.leaderElect {
		return opts, errors.New("--leader-elect writes a Lease, and --dry-run writes nothing: leave one out")
	}

	if c.watchConfig && c.config.File == "" {
		return opts, errors.New("--watch-config has no file to watch: give --config, or leave it out")
	}

	var err error

	if opts.Logger, err = c.log.Logger(ctx); err != nil {
		return opts, err
	}

	if opts.Config, err = c.config.Load(); err != nil {
		return opts, err
	}

	opts.Kubernetes, err = c.kube.RESTConfig(c.requireKube || kube.Needed(opts.Config, c.leaderElect))

	return opts, err
}

func (c *command) lead(ctx context.Context, opts controllers.Options, mon *monitor.Monitor, configs *reloader) error {
	lead := func(ctx context.Context) error {
		mon.SetLeading(true)
		defer mon.SetLeading(false)

		opts.Config, opts.Reload = *configs.current.Load(), configs.changed

		return controllers.Run(ctx, opts)
	}

	if !c.leaderElect {
		return lead(ctx)
	}

	// A replica with a wrong endpoint or key must not keep the Lease from one that works.
	if !mon.ReachOmni(ctx, opts.Logger) {
		return nil
	}

	return kube.Election{
		Config:        opts.Kubernetes,
		Namespace:     opts.Namespace,
		Provider:      resources.Provider(opts.ProviderID),
		OnAccess:      mon.SetLease,
		Lead:          lead,
		LeaseDuration: time.Duration(c.leaseSeconds) * time.Second,
	}.Run(ctx)
}

const (
	// Most of the heap is caches, which live long, so Go's default of doubling it before each collection would be mostly waste.
	gcPercent = 25
	// softMemoryLimit has the first lists of 10,000 machines collected in time. Going past it costs CPU, and nothing else.
	softMemoryLimit = 224 << 20
)

// tuneCollector sets our defaults for the garbage collector, unless the user has set either.
func tuneCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(gcPercent)
		debug.SetMemoryLimit(softMemoryLimit)
	}
}
