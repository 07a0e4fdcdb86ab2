// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cli

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/monitor"
	"github.com/omni-kubespan/omni-kubespan/internal/version"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type runFlags struct {
	omni           flags.Omni
	kube           flags.Kube
	log            flags.Log
	metricsAddress string
	config         flags.Config
	leaderElect    bool
	dryRun         bool
}

func newRunCommand() *cobra.Command {
	var f runFlags

	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the controllers",
		Long: `Run the controllers beside an infra provider, with that provider's key.

Nothing is exposed unless --expose, a rule in the config file or a MachineClass's provider data asks for it.`,
		Example: `  omni-kubespan run --omni-api-endpoint https://omni.example.com --omni-service-account-key-file provider.key \
    --kubeconfig-file host.kubeconfig --namespace vms --expose '*-control-planes'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context()) },
	}

	set := cmd.Flags()

	f.omni.Register(set)
	f.omni.RegisterOperator(set)
	f.kube.Register(set)
	f.config.Register(set)
	f.log.Register(set)
	set.StringVar(&f.metricsAddress, "metrics-address", "", "serve /metrics, /healthz and /readyz on this `host:port`")
	set.BoolVar(&f.leaderElect, "leader-elect", false, "run the controllers only while holding a Lease in --namespace")
	set.BoolVar(&f.dryRun, "dry-run", false, "log each write in place of making it; read-only credentials will do")

	return cmd
}

func (f *runFlags) run(ctx context.Context) error {
	opts, err := f.options()
	if err != nil {
		return err
	}

	tuneCollector()

	var wg sync.WaitGroup

	defer wg.Wait()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	conn, err := f.omni.Dial()
	if err != nil {
		return err
	}

	defer conn.Close()

	provider, err := f.omni.Provider(conn.Key())
	if err != nil {
		return err
	}

	if _, isProviderKey := conn.Key().ProviderID(); !isProviderKey && !f.dryRun {
		return fmt.Errorf("the key of %s is not an infra provider's, and only those may write patch requests: "+
			"have an Admin run `omnictl serviceaccount renew infra-provider:%s`", conn.Key().Name, provider)
	}

	mon := monitor.New(conn)
	opts.State, opts.ProviderID, opts.Metrics, opts.OnReady = conn.State, string(provider), mon.Registry, mon.SetControllers

	wg.Go(func() { conn.KeepKey(ctx, f.omni.KeyFile, opts.Logger) })

	operator, err := f.omni.DialOperator()
	if err != nil {
		return err
	}

	if operator != nil {
		defer operator.Close()

		opts.OperatorState = operator.State

		mon.AddOperatorKey(operator)
		wg.Go(func() { operator.KeepKey(ctx, f.omni.OperatorKeyFile, opts.Logger) })
	}

	if f.metricsAddress != "" {
		stop, err := mon.Serve(ctx, f.metricsAddress, opts.Logger)
		if err != nil {
			return fmt.Errorf("--metrics-address: %w", err)
		}

		defer stop()
	}

	opts.Logger.Info("starting", zap.String("version", version.String()), zap.String("provider", opts.ProviderID),
		zap.String("namespace", opts.Namespace), zap.Int("rules", len(opts.Config.Expose)), zap.Bool("dry_run", opts.DryRun))
	defer opts.Logger.Info("stopped")

	return f.lead(ctx, opts, mon)
}

// options reads all that does not need Omni's keys.
func (f *runFlags) options() (controllers.Options, error) {
	opts := controllers.Options{Namespace: f.kube.Namespace, DryRun: f.dryRun}

	if f.dryRun && f.leaderElect {
		return opts, errors.New("--leader-elect writes a Lease, and --dry-run writes nothing: leave one out")
	}

	var err error

	if opts.Logger, err = f.log.Logger(); err != nil {
		return opts, err
	}

	if opts.Config, err = f.config.Load(); err != nil {
		return opts, err
	}

	opts.Kubernetes, err = f.kube.RESTConfig(f.leaderElect || allocator.NeedsKubernetes(opts.Config))

	return opts, err
}

func (f *runFlags) lead(ctx context.Context, opts controllers.Options, mon *monitor.Monitor) error {
	lead := func(ctx context.Context) error {
		mon.SetLeading(true)
		defer mon.SetLeading(false)

		return controllers.Run(ctx, opts)
	}

	if !f.leaderElect {
		return lead(ctx)
	}

	// A replica with a wrong endpoint or key must not keep the Lease from one that works.
	if !mon.ReachOmni(ctx, opts.Logger) {
		return nil
	}

	return kube.Election{
		Config:    opts.Kubernetes,
		Namespace: opts.Namespace,
		Provider:  resources.Provider(opts.ProviderID),
		OnAccess:  mon.SetLease,
		Lead:      lead,
	}.Run(ctx)
}
