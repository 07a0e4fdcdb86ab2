// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/controller/runtime"
	"github.com/cosi-project/runtime/pkg/controller/runtime/options"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/internal/installation"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
)

const (
	maxRestartDelay = 10 * time.Second
	// A runtime that has lasted this long was healthy, and its successor starts without the delay that earlier failures built up.
	healthyRun = 5 * time.Second
	// reconcileTimeout frees the worker of a machine whose calls hang.
	reconcileTimeout = time.Minute
)

// keepRunning runs one COSI runtime after another, as a runtime ends with its first broken watch and cannot be started again.
// Each lists everything anew, which is right whatever happened meanwhile, a restore from a backup included.
func (env *environment) keepRunning(ctx context.Context, from source, run func(context.Context) error) {
	delay := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(100*time.Millisecond), backoff.WithMaxInterval(maxRestartDelay), backoff.WithMaxElapsedTime(0))
	restarts := env.metrics.WatchRestarts.WithLabelValues(string(from))

	for {
		started := time.Now()
		err := run(ctx)

		if ctx.Err() != nil {
			return
		}

		if time.Since(started) > healthyRun {
			delay.Reset()
		}

		restarts.Inc()
		env.health.set(from, fmt.Errorf("failed to watch Omni: %w", err))

		select {
		case <-ctx.Done():
			return
		case <-time.After(delay.NextBackOff()):
		}
	}
}

// runControllers runs controllers on a new runtime that caches the given kinds.
func (env *environment) runControllers(ctx context.Context, st state.State, cached []resource.Kind, controllers ...controller.QController) error {
	opts := []options.Option{options.WithMetrics(false)}

	for _, kind := range cached {
		opts = append(opts, options.WithCachedResource(kind.Namespace(), kind.Type()))
	}

	// The runtime logs every reconcile at the info level. We log changes.
	logger := env.Logger
	if logger.Level() == zap.InfoLevel {
		logger = logger.WithOptions(zap.IncreaseLevel(zap.WarnLevel))
	}

	rt, err := runtime.NewRuntime(st, logger, opts...)
	if err != nil {
		return err
	}

	for _, ctrl := range controllers {
		if err = rt.RegisterQController(guarded{QController: ctrl, errors: env.metrics.ReconcileErrors.WithLabelValues(ctrl.Name())}); err != nil {
			return err
		}
	}

	return rt.Run(ctx)
}

// guarded bounds each reconcile in time, and counts its failures.
type guarded struct {
	controller.QController

	errors interface{ Inc() }
}

func (g guarded) Reconcile(ctx context.Context, logger *zap.Logger, r controller.QRuntime, ptr resource.Pointer) error {
	bounded, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()

	err := g.QController.Reconcile(bounded, logger, r, ptr)
	if err == nil || ctx.Err() != nil {
		return nil //nolint:nilerr // the runtime is stopping, and the next one starts afresh
	}

	if requeue, ok := errors.AsType[*controller.RequeueError](err); ok && requeue.Err() == nil {
		return err
	}

	g.errors.Inc()

	// The runtime takes an error that wraps context.Canceled for success, and would not retry.
	if errors.Is(err, context.Canceled) {
		return errors.New(err.Error())
	}

	return err
}

func input(kind resource.Resource, role controller.InputKind) controller.Input {
	return controller.Input{Namespace: kind.Metadata().Namespace(), Type: kind.Metadata().Type(), Kind: role}
}

// kindsOf returns the kinds in Omni that controllers have as inputs.
func kindsOf(controllers ...controller.QController) []resource.Kind {
	var kinds []resource.Kind

	for _, ctrl := range controllers {
		for _, in := range ctrl.Settings().Inputs {
			if in.Namespace != wake.Namespace && !slices.ContainsFunc(kinds, func(kind resource.Kind) bool { return kind.Type() == in.Type }) {
				kinds = append(kinds, resource.NewMetadata(in.Namespace, in.Type, "", resource.VersionUndefined))
			}
		}
	}

	return kinds
}

// source is a set of watches. Its value is a metric's label.
type source string

const (
	sourceOmni       source = "omni"
	sourceKubernetes source = "kubernetes"
	// sourceOperator does not count for readiness: endpoints are served without it.
	sourceOperator source = "operator"
)

var errNotListed = errors.New("the first list has not arrived yet")

// health logs and exports the state of the watches, and derives readiness from it.
type health struct {
	env     *environment
	onReady func(error)
	errs    map[source]error
	// waiting is why the controllers do not run.
	waiting error
	mu      sync.Mutex
}

func newHealth(env *environment, onReady func(error)) *health {
	h := &health{env: env, onReady: onReady, errs: map[source]error{}}
	h.setWaiting(nil)

	return h
}

// setWaiting takes why the controllers do not run, or nil when they are about to. Either way nothing is watched yet.
func (h *health) setWaiting(cause error) {
	h.mu.Lock()
	h.waiting = cause
	h.mu.Unlock()

	h.set(sourceOmni, errNotListed)

	if h.env.Kube != nil {
		h.set(sourceKubernetes, errNotListed)
	}

	if h.env.operator != nil {
		h.set(sourceOperator, errNotListed)
	}
}

// failedToStart counts an outage before the first watch like one after it.
func (h *health) failedToStart(err error) {
	from := sourceKubernetes

	if !errors.Is(err, installation.ErrKubernetes) {
		from, err = sourceOmni, fmt.Errorf("failed to watch Omni: %w", err)
		h.env.metrics.WatchRestarts.WithLabelValues(string(from)).Inc()
	}

	h.mu.Lock()
	h.waiting = err
	h.mu.Unlock()

	h.set(from, err)
}

func (h *health) set(from source, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()

	before := h.errs[from]
	h.errs[from] = err

	healthy := &h.env.metrics.WatchHealthy

	switch {
	case err == nil && before == nil:
		return
	case err == nil:
		healthy.Set(string(from), 1)
		h.env.Logger.Info("watching", zap.String("source", string(from)))
	case errors.Is(err, errNotListed):
		healthy.Set(string(from), 0)
	case before == nil || before.Error() != err.Error():
		healthy.Set(string(from), 0)
		h.env.Logger.Warn("cannot watch; all endpoints stand while this is retried, and `omni-kubespan check` may show why",
			zap.String("source", string(from)), zap.Error(err))
	}

	if h.onReady != nil {
		h.onReady(cmp.Or(h.waiting, h.errs[sourceKubernetes], h.errs[sourceOmni]))
	}
}
