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
	"time"

	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/filewatch"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
)

// quietTime is how long a watched file must be left alone. The first half of a config can be valid, and machines would follow it.
const quietTime = 2 * time.Second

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

// run reloads at each signal, and at each change of the file unless the watch is nil, until the context ends.
func (r *reloader) run(ctx context.Context, hangups <-chan os.Signal, watch *filewatch.Watch) {
	var looks <-chan time.Time

	if watch != nil {
		looks = time.Tick(filewatch.Interval)
	}

	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			if r.source.File == "" {
				r.logger.Warn("there is no config file to reload; start with --config to have one")
			} else {
				r.take(r.load())
			}
		case <-looks:
			if !watch.Changed() {
				continue
			}

			if next, err := r.load(); watch.Current() {
				r.take(next, err)
			}
		}
	}
}

func (r *reloader) take(next config.Config, err error) {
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
	next, err := r.source.Reload()
	if err == nil && !r.hasKubernetes && kube.Needed(next, false) {
		err = errors.New("it has a pool that is not Static, and this process started without Kubernetes: restart it, in a pod or with --kubeconfig-file")
	}

	return next, err
}
