// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package monitor serves the process's metrics, liveness and readiness.
package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
	"github.com/omni-kubespan/omni-kubespan/internal/version"
)

// reachInterval is the chart's period for the readiness probe.
const reachInterval = 5 * time.Second

var errStarting = errors.New("starting")

// Monitor collects what the process knows of its own health.
type Monitor struct {
	Registry *prometheus.Registry

	provider *omniconn.Conn

	controllers atomic.Pointer[error]
	lease       atomic.Pointer[error]
	omni        atomic.Pointer[error]
	leading     atomic.Bool
	badConfig   atomic.Bool
}

// New returns a monitor that is not ready yet.
func New(provider *omniconn.Conn) *Monitor {
	m := &Monitor{Registry: prometheus.NewRegistry(), provider: provider}
	m.lease.Store(&errStarting)
	m.omni.Store(&errStarting)

	m.Registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		keyExpiry("provider", provider),
		whether("leader", "Whether this replica runs the controllers.", nil, m.leading.Load),
		whether("ready", "Whether /readyz answers 200.", nil, func() bool { return m.ready() == nil }),
		whether("config_last_reload_successful", "Whether the config file could be used when it was last read.", nil, func() bool { return !m.badConfig.Load() }),
		whether("build_info", "The version, as a label.", prometheus.Labels{"version": version.String()}, func() bool { return true }),
	)

	return m
}

// whether returns a gauge that is 1 or 0.
func whether(name, help string, labels prometheus.Labels, holds func() bool) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Namespace: metrics.Namespace, Name: name, Help: help, ConstLabels: labels}, func() float64 {
		if holds() {
			return 1
		}

		return 0
	})
}

// AddOperatorKey exports the expiry of the second key. Readiness does not depend on it, as endpoints do not.
func (m *Monitor) AddOperatorKey(operator *omniconn.Conn) {
	m.Registry.MustRegister(keyExpiry("operator", operator))
}

func keyExpiry(name string, conn *omniconn.Conn) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Namespace: metrics.Namespace, Name: "key_expiry_timestamp_seconds", Help: "When an Omni key expires, in Unix time.",
		ConstLabels: prometheus.Labels{"key": name},
	}, func() float64 {
		if expires := conn.Key().Expires; !expires.IsZero() {
			return float64(expires.Unix())
		}

		return math.Inf(1)
	})
}

// SetLeading says whether the controllers run here.
func (m *Monitor) SetLeading(leading bool) {
	m.SetControllers(errStarting)
	m.leading.Store(leading)
}

// SetControllers takes the controllers' readiness.
func (m *Monitor) SetControllers(err error) {
	m.controllers.Store(&err)
}

// SetLease takes the result of the last use of the Lease.
func (m *Monitor) SetLease(err error) {
	m.lease.Store(&err)
}

// SetConfig takes the result of the last reload. Readiness does not depend on it, as the config before it stays in use.
func (m *Monitor) SetConfig(err error) {
	m.badConfig.Store(err != nil)
}

// ReachOmni calls Omni until one call succeeds, and no standby is ready before. A rolling update with a wrong endpoint or key
// would otherwise replace the replicas that work. It returns false if the context ends first.
func (m *Monitor) ReachOmni(ctx context.Context, logger *zap.Logger) bool {
	return wait.PollUntilContextCancel(ctx, reachInterval, true, func(ctx context.Context) (bool, error) {
		err := m.provider.Probe(ctx)
		if ctx.Err() != nil {
			return false, ctx.Err()
		}

		if err != nil {
			err = fmt.Errorf("no call to Omni has succeeded yet: %w", err)
		}

		if before := *m.omni.Swap(&err); err != nil && err.Error() != before.Error() {
			logger.Warn("not ready; this is retried, and `omni-kubespan check` may show why", zap.Error(err))
		}

		return err == nil, nil
	}) == nil
}

// ready counts a standby that could take over as ready, or a rolling update would wait for it for ever.
func (m *Monitor) ready() error {
	if err := m.provider.KeyErr(); err != nil {
		return err
	}

	if m.leading.Load() {
		return *m.controllers.Load()
	}

	return cmp.Or(*m.omni.Load(), *m.lease.Load())
}

// Serve listens on the address until stop is called. Liveness never depends on Omni or Kubernetes: a restart would not bring them back.
func (m *Monitor) Serve(ctx context.Context, address string, logger *zap.Logger) (stop func(), err error) {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.Registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", probe(func() error { return nil }))
	mux.Handle("GET /readyz", probe(m.ready))

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("the metrics server has stopped", zap.Error(err))
		}
	}()

	logger.Info("serving metrics", zap.Stringer("address", listener.Addr()))

	return func() { server.Close() }, nil //nolint:errcheck // nothing is left to do about it
}

func probe(check func() error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)

			return
		}

		fmt.Fprintln(w, "ok") //nolint:errcheck // the prober has gone
	})
}
