// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Command provider is an Omni infra provider that has omni-kubespan built in, behind the flag --kubespan-config.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/infra"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
)

const providerID = "example"

type options struct {
	endpoint       string
	key            string
	kubeconfig     string
	namespace      string
	kubeSpanConfig string
}

func main() {
	opts := options{key: os.Getenv("OMNI_SERVICE_ACCOUNT_KEY")}

	flag.StringVar(&opts.endpoint, "omni-api-endpoint", os.Getenv("OMNI_ENDPOINT"), "Omni's URL: https, as signed calls must not cross a network in plain text")
	flag.StringVar(&opts.kubeconfig, "kubeconfig-file", "", "the cluster in which the machines run; the default is the one around this process")
	flag.StringVar(&opts.namespace, "namespace", "default", "the namespace in which the machines run")
	flag.StringVar(&opts.kubeSpanConfig, "kubespan-config", "", "give machines KubeSpan endpoints, as this omni-kubespan config file says")
	flag.Parse()

	if err := run(opts); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(opts options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	logger, err := zap.NewProduction()
	if err != nil {
		return err
	}

	described := infra.ProviderConfig{Name: "Example", Description: "Starts no VMs"}
	if opts.kubeSpanConfig != "" {
		described.Schema = kubeSpanSchema
	}

	provider, err := infra.NewProvider(providerID, provisioner{}, described)
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)

	group.Go(func() error {
		return provider.Run(ctx, logger, infra.WithOmniEndpoint(opts.endpoint), infra.WithClientOptions(client.WithServiceAccount(opts.key)))
	})

	if opts.kubeSpanConfig != "" {
		group.Go(func() error { return runKubeSpan(ctx, logger.Named("kubespan"), opts) })
	}

	return group.Wait()
}
