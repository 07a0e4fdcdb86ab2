// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"cmp"
	"errors"
	"sync"

	"go.uber.org/zap"
)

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
	mu      sync.Mutex
}

func newHealth(env *environment, onReady func(error)) *health {
	h := &health{env: env, onReady: onReady, errs: map[source]error{}}

	h.set(sourceOmni, errNotListed)

	if env.Kube != nil {
		h.set(sourceKubernetes, errNotListed)
	}

	return h
}

func (h *health) set(from source, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()

	before := h.errs[from]
	h.errs[from] = err

	gauge := h.env.metrics.WatchHealthy.WithLabelValues(string(from))

	switch {
	case err == nil && before == nil:
		return
	case err == nil:
		gauge.Set(1)
		h.env.Logger.Info("watching", zap.String("source", string(from)))
	case errors.Is(err, errNotListed):
		gauge.Set(0)
	case before == nil || before.Error() != err.Error():
		gauge.Set(0)
		h.env.Logger.Warn("cannot watch; all endpoints stand while this is retried, and `omni-kubespan check` may show why",
			zap.String("source", string(from)), zap.Error(err))
	}

	if h.onReady != nil {
		h.onReady(cmp.Or(h.errs[sourceKubernetes], h.errs[sourceOmni]))
	}
}
