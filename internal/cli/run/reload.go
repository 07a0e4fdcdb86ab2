// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package run

import (
	"context"
	"errors"
	"os"
	"reflect"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
)

// reloader keeps the newest config that can be used, on a standby too.
type reloader struct {
	source   *flags.Config
	logger   *zap.Logger
	onReload func(error)
	current  atomic.Pointer[config.Config]
	// changed holds the newest config until the controllers take it.
	changed       chan config.Config
	hasKubernetes bool
}

func newReloader(source *flags.Config, opts controllers.Options, onReload func(error)) *reloader {
	r := &reloader{source: source, logger: opts.Logger, onReload: onReload, changed: make(chan config.Config, 1), hasKubernetes: opts.Kubernetes != nil}
	r.current.Store(&opts.Config)

	return r
}

// run reloads at each signal, until the context ends.
func (r *reloader) run(ctx context.Context, hangups <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			r.reload()
		}
	}
}

func (r *reloader) reload() {
	if r.source.File == "" {
		r.logger.Warn("there is no config file to reload; start with --config to have one")

		return
	}

	next, err := r.load()
	r.onReload(err)

	switch {
	case err != nil:
		r.logger.Error("config not reloaded, so the one in use stays", zap.Error(err))
	case reflect.DeepEqual(next, *r.current.Load()):
		r.logger.Info("config unchanged")
	default:
		// Emptied first, or a new leader could start with this config and then receive the one before it.
		select {
		case <-r.changed:
		default:
		}

		r.current.Store(&next)
		r.changed <- next

		r.logger.Info("config reloaded", zap.Int("rules", len(next.Expose)))
	}
}

func (r *reloader) load() (config.Config, error) {
	next, err := r.source.Load()
	if err == nil && !r.hasKubernetes && kube.Needed(next, false) {
		err = errors.New("it has a pool that is not Static, and this process was started without a Kubernetes cluster: restart it with --kubeconfig-file, or in a pod")
	}

	return next, err
}
