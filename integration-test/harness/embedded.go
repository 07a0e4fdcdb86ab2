// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/controllers"
)

// Embedded is controllers.Run in the test's own process, until Stop or the end of the test.
type Embedded struct {
	env     *Env
	state   *resyncingState
	logs    *observer.ObservedLogs
	metrics *prometheus.Registry
	stop    func()
	reload  chan config.Config
	config  config.Config
	// readiness is what OnReady was last called with.
	readiness atomic.Pointer[error]
	wasReady  atomic.Bool
	stopped   atomic.Bool
}

// Embed starts the controllers with the provider's key and through KubeProxy, unless an edit says otherwise. It returns at once.
func (e *Env) Embed(configText string, edits ...func(*controllers.Options)) *Embedded {
	e.t.Helper()

	cfg, err := config.Parse([]byte(configText))
	require.NoError(e.t, err)

	core, logs := observer.New(zap.DebugLevel)
	c := &Embedded{env: e, logs: logs, metrics: prometheus.NewRegistry(), reload: make(chan config.Config)}
	c.readiness.Store(new(errors.New("it is starting")))

	options := controllers.Options{
		State:      e.StateAs(e.ProviderKey),
		Kubernetes: e.RESTConfig(e.KubeconfigFile),
		Logger:     zap.New(core),
		Metrics:    c.metrics,
		OnReady:    c.setReadiness,
		ProviderID: string(e.Provider),
		Namespace:  e.Namespace,
		Config:     cfg,
		Reload:     c.reload,
	}

	for _, edit := range edits {
		edit(&options)
	}

	c.config, c.state = options.Config.WithDefaults(), &resyncingState{State: options.State}
	options.State = c.state

	var running sync.WaitGroup

	ctx, cancel := context.WithCancel(e.t.Context())
	running.Go(func() { assert.NoError(e.t, controllers.Run(ctx, options)) })

	c.stop = func() {
		cancel()
		running.Wait()
	}

	e.t.Cleanup(func() {
		if c.Stop(); e.t.Failed() {
			e.t.Logf("the end of the controllers' log:\n%s", strings.Join(last(strings.Split(c.Logs(), "\n"), shownLogLines), "\n"))
		}
	})

	e.mu.Lock()
	defer e.mu.Unlock()

	e.embedded = append(e.embedded, c)

	return c
}

func (c *Embedded) setReadiness(err error) {
	c.readiness.Store(&err)

	if err == nil {
		c.wasReady.Store(true)
	}
}

// WithOperatorKey is an edit for Embed.
func (e *Env) WithOperatorKey(options *controllers.Options) {
	options.OperatorState, options.OperatorClient = e.StateAs(e.OperatorKey), e.ClientAs(e.OperatorKey)
}

// RESTConfig reads a kubeconfig file.
func (e *Env) RESTConfig(kubeconfigFile string) *rest.Config {
	e.t.Helper()

	restConfig, err := clientcmd.BuildConfigFromFlags("", kubeconfigFile)
	require.NoError(e.t, err)

	return restConfig
}

// Stop returns when Run has. On its way out it writes only the ControllerStatus, so to all else it is like a kill.
func (c *Embedded) Stop() {
	c.stopped.Store(true)
	c.stop()
}

// Logs returns the log so far, as the binary would print it.
func (c *Embedded) Logs() string {
	var text strings.Builder

	encoder := zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig())

	for _, entry := range c.logs.All() {
		if entry.Level == zap.DebugLevel || entry.Message == "reconcile succeeded" {
			continue
		}

		line, err := encoder.EncodeEntry(entry.Entry, entry.Context)
		require.NoError(c.env.t, err)
		text.Write(line.Bytes())
	}

	return text.String()
}

// WaitLog waits until the log contains the text.
func (c *Embedded) WaitLog(text string) {
	c.env.t.Helper()

	c.env.WaitTrue(fmt.Sprintf("%q in the log", text), func() bool { return strings.Contains(c.Logs(), text) })
}

// WaitReady waits until the controllers follow Omni and Kubernetes.
func (c *Embedded) WaitReady() {
	c.env.t.Helper()

	c.env.Wait("the controllers to be ready", func() error { return *c.readiness.Load() })
}

// WaitNotReady waits until the controllers are not ready, for a cause that contains the text.
func (c *Embedded) WaitNotReady(cause string) {
	c.env.t.Helper()

	c.env.WaitTrue(fmt.Sprintf("the controllers to report %q", cause), func() bool { return strings.Contains(fmt.Sprint(*c.readiness.Load()), cause) })
}

// WaitGauge waits until a gauge has the value. One with a label is named as in `name{label="value"}`.
func (c *Embedded) WaitGauge(name string, want float64) {
	c.env.t.Helper()

	c.env.WaitTrue(fmt.Sprintf("%s to be %v", name, want), func() bool {
		value, exported := c.gauge(name)

		return exported && value == want
	})
}

func (c *Embedded) gauge(name string) (value float64, exported bool) {
	c.env.t.Helper()

	families, err := c.metrics.Gather()
	require.NoError(c.env.t, err)

	for _, family := range families {
		for _, metric := range family.GetMetric() {
			labels := metric.GetLabel()

			if family.GetName() == name || (len(labels) == 1 && fmt.Sprintf("%s{%s=%q}", family.GetName(), labels[0].GetName(), labels[0].GetValue()) == name) {
				return metric.GetGauge().GetValue(), true
			}
		}
	}

	return 0, false
}
