// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package metrics_test

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
)

func TestAScrapeNeverPairsFiguresWithABrokenWatch(t *testing.T) {
	var m *metrics.Metrics

	m = metrics.New(func() (metrics.Snapshot, bool) {
		defer m.WatchHealthy.Set("omni", 0)

		return metrics.Snapshot{}, true
	})
	m.WatchHealthy.Set("omni", 1)

	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(m))

	families, err := registry.Gather()
	require.NoError(t, err)

	values := map[string]float64{}
	for _, family := range families {
		values[strings.TrimPrefix(family.GetName(), metrics.Namespace+"_")] = family.GetMetric()[0].GetGauge().GetValue()
	}

	assert.Contains(t, values, "orphaned_services")
	assert.EqualValues(t, 1, values["watch_healthy"])
}
