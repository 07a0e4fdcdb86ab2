// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/state"
	stateclient "github.com/cosi-project/runtime/pkg/state/protobuf/client"
	"github.com/siderolabs/gen/channel"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/client/omni"
	"go.uber.org/zap"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/controllers"
)

// kubeSpanSchema puts Expose, Pool and Ports into Omni's machine class form. A real provider has its own properties beside this one.
const kubeSpanSchema = `{"type": "object", "properties": {"kubespan": ` + config.ProviderDataSchema + `}}`

// runKubeSpan is all that a provider runs. It fails only on bad settings, and otherwise returns when the context ends.
func runKubeSpan(ctx context.Context, logger *zap.Logger, opts options) error {
	cfg, err := config.Load(opts.kubeSpanConfig)
	if err != nil {
		return err
	}

	kubernetes, err := clientcmd.BuildConfigFromFlags("", opts.kubeconfig)
	if err != nil {
		return err
	}

	omniClient, err := client.New(opts.endpoint, client.WithServiceAccount(opts.key), client.WithOmniClientOptions(omni.WithProviderID(providerID)))
	if err != nil {
		return err
	}

	defer omniClient.Close() //nolint:errcheck // the process is ending

	return controllers.Run(ctx, controllers.Options{
		// Run lists everything anew after a broken watch. The client's own retry would hide the break from it.
		State:      state.WrapCore(stateclient.NewAdapter(v1alpha1.NewStateClient(omniClient.Omni()), stateclient.WithDisableWatchRetry())),
		ProviderID: providerID,
		Config:     cfg,
		Reload:     reloadOnHangup(ctx, logger, opts.kubeSpanConfig),
		Kubernetes: kubernetes,
		Namespace:  opts.namespace,
		Logger:     logger,
	})
}

// reloadOnHangup is optional: it reads the file again at each SIGHUP.
func reloadOnHangup(ctx context.Context, logger *zap.Logger, path string) <-chan config.Config {
	hangups, configs := make(chan os.Signal, 1), make(chan config.Config)
	signal.Notify(hangups, syscall.SIGHUP)

	go func() {
		for range hangups {
			if cfg, err := config.Reload(path); err != nil {
				logger.Error("config not reloaded", zap.Error(err))
			} else {
				channel.SendWithContext(ctx, configs, cfg)
			}
		}
	}()

	return configs
}
