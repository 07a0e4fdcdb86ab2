// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	metricsPrefix = metrics.Namespace + "_"

	metricsConfig = `
pools:
  public: {ports: 52000-52002, loadBalancer: metallb, address: 203.0.113.10, share: pool}
  others: {type: External, advertise: 198.51.100.7}
expose:
  - {machineSet: "*", pool: public}
`

	metricsHealthy   = `machines{phase="Announced",reason=""}`
	metricsNoAddress = `machines{phase="Announced",reason="WaitingForAddress"}`
	metricsPoolFull  = `machines{phase="Pending",reason="PoolFull"}`
	metricsOmni      = `watch_healthy{source="omni"}`
	metricsKube      = `watch_healthy{source="kubernetes"}`
	metricsRestarts  = `watch_restarts_total{source="omni"}`
	metricsErrors    = `reconcile_errors_total{controller="` + resources.ExposureOwner + `"}`
)

func metricsNames(samples map[string]float64) []string {
	names := map[string]bool{}

	for series := range samples {
		name, _, _ := strings.Cut(series, "{")
		names[name] = true
	}

	return slices.Sorted(maps.Keys(names))
}

func TestMetricsCountMachinesAndPools(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	target := runProbed(t, env, metricsConfig, "--omni-operator-key-file", env.OperatorKeyFile)

	idle := target.wait(map[string]float64{
		"leader": 1, metricsOmni: 1, metricsKube: 1, metricsRestarts: 0, metricsErrors: 0, "orphaned_services": 0, "time_to_announce_seconds_count": 0,
		`pool_ports{pool="public"}`: 3, `pool_claims{pool="public"}`: 0, `pool_claims{pool="others"}`: 0,
		fmt.Sprintf("build_info{version=%q}", strings.Fields(env.Exec("version").Stdout)[1]): 1,
	})
	assert.NotContains(t, idle, `pool_ports{pool="others"}`, "it has no range")
	assert.NotContains(t, metricsNames(idle), "machines")
	assert.InDelta(t, env.ProviderKey.Expires.Unix(), idle[`key_expiry_timestamp_seconds{key="provider"}`], 2)
	assert.InDelta(t, env.OperatorKey.Expires.Unix(), idle[`key_expiry_timestamp_seconds{key="operator"}`], 2)

	// The time to announce lies between the wait for the machine and the whole.
	env.VMProvider.HoldUUIDs("first")

	started := time.Now()
	first := env.RequestMachines("first", 1)[0]

	target.wait(map[string]float64{`pool_claims{pool="public"}`: 1, "time_to_announce_seconds_count": 0})

	selected := time.Now()

	env.WaitReason(first, resources.ReasonWaitingForMachine)
	env.SetIngress(first, "203.0.113.10")
	env.WaitExposure(first, func(spec *resources.KubeSpanExposureSpec) bool { return spec.Reason == resources.ReasonNoBackend })
	env.SetIngress(first)

	waited := time.Since(selected)

	require.NoError(t, env.VMProvider.ReleaseUUIDs(t.Context(), "first"))

	one := target.wait(map[string]float64{metricsNoAddress: 1, "time_to_announce_seconds_count": 1})
	assert.GreaterOrEqual(t, one["time_to_announce_seconds_sum"], waited.Seconds())
	assert.LessOrEqual(t, one["time_to_announce_seconds_sum"], time.Since(started).Seconds())

	env.RequestMachines("second", 2)

	three := target.wait(map[string]float64{metricsNoAddress: 3, `pool_claims{pool="public"}`: 3, "time_to_announce_seconds_count": 3})
	assert.ElementsMatch(t, slices.Collect(maps.Keys(one)), slices.Collect(maps.Keys(three)), "no series for a machine or a set")

	env.RequestMachines("third", 2)
	env.SetIngress(first, "203.0.113.10")
	env.AddVMPod(first, "10.244.1.7")
	target.wait(map[string]float64{metricsHealthy: 1, metricsNoAddress: 2, metricsPoolFull: 2, `pool_claims{pool="public"}`: 3, "time_to_announce_seconds_count": 3})

	env.DeleteSet("third")
	env.DeleteSet("second")
	env.WaitTrue("the deleted machines to leave the metrics", func() bool {
		samples := target.wait(map[string]float64{metricsHealthy: 1, `pool_claims{pool="public"}`: 1})
		maps.DeleteFunc(samples, func(series string, _ float64) bool { return !strings.HasPrefix(series, "machines") })

		return len(samples) == 1
	})

	target.Stop()
	runProbed(t, env, metricsConfig).wait(map[string]float64{metricsHealthy: 1, `pool_claims{pool="public"}`: 1, "time_to_announce_seconds_count": 0})
}

func TestMetricsShowFailures(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	target := runProbed(t, env, metricsConfig)

	target.waitReady()

	var refused atomic.Int32

	env.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		if call.Verb == sandbox.Create && call.Type == infra.ConfigPatchRequestType && refused.Add(1) <= 2 {
			return errors.New("refused by the test")
		}

		return next()
	})

	env.RequestMachines("prod", 1)

	samples := target.wait(map[string]float64{metricsNoAddress: 1, "time_to_announce_seconds_count": 1, metricsRestarts: 0})
	assert.GreaterOrEqual(t, samples[metricsErrors], 2.0, "a write that loses a race counts too")

	env.StandIn.Stop()
	assert.NotContains(t, target.wait(map[string]float64{metricsOmni: 0, metricsKube: 1}), `pool_claims{pool="public"}`, "what is unknown is not zero")

	env.StandIn.Resume()
	target.wait(map[string]float64{metricsOmni: 1, metricsNoAddress: 1})
}
