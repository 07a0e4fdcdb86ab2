// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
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

// metricsTarget is a process that serves metrics and probes.
type metricsTarget struct {
	*harness.Process

	t   *testing.T
	env *harness.Env
	url string
}

func runWithMetrics(t *testing.T, env *harness.Env, flags ...string) *metricsTarget {
	t.Helper()

	return newMetricsTarget(t, env, env.Run(metricsConfig, append(flags, "--metrics-address", "127.0.0.1:0")...))
}

func newMetricsTarget(t *testing.T, env *harness.Env, process *harness.Process) *metricsTarget {
	t.Helper()

	process.WaitLog("serving metrics")

	address := regexp.MustCompile(`serving metrics.*(127\.0\.0\.1:\d+)`).FindStringSubmatch(process.Logs())
	require.NotNil(t, address)

	return &metricsTarget{Process: process, t: t, env: env, url: "http://" + address[1]}
}

func (m *metricsTarget) get(path string) (int, string) {
	m.t.Helper()

	response, err := (&http.Client{Timeout: harness.Timeout}).Get(m.url + path)
	require.NoError(m.t, err)

	defer response.Body.Close() //nolint:errcheck // it is only read

	body, err := io.ReadAll(response.Body)
	require.NoError(m.t, err)

	return response.StatusCode, string(body)
}

// waitStatus returns the body.
func (m *metricsTarget) waitStatus(path string, want int) (body string) {
	m.t.Helper()

	m.env.Wait(fmt.Sprintf("%d from %s", want, path), func() error {
		var status int

		if status, body = m.get(path); status != want {
			return fmt.Errorf("%d: %s", status, body)
		}

		return nil
	})

	return body
}

// scrape returns our series, as they are written but without the prefix.
func (m *metricsTarget) scrape() map[string]float64 {
	m.t.Helper()

	samples := map[string]float64{}

	for line := range strings.Lines(m.waitStatus("/metrics", http.StatusOK)) {
		if line, ours := strings.CutPrefix(strings.TrimSpace(line), metricsPrefix); ours {
			at := strings.LastIndex(line, " ")

			value, err := strconv.ParseFloat(line[at+1:], 64)
			require.NoError(m.t, err)

			samples[line[:at]] = value
		}
	}

	return samples
}

// wait returns the first scrape that has these values.
func (m *metricsTarget) wait(want map[string]float64) (samples map[string]float64) {
	m.t.Helper()

	m.env.Wait(fmt.Sprint(want), func() error {
		samples = m.scrape()

		for series, value := range want {
			if got, exported := samples[series]; !exported || got != value {
				return fmt.Errorf("%s differs in %v", series, samples)
			}
		}

		return nil
	})

	return samples
}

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
	target := runWithMetrics(t, env, "--omni-operator-key-file", env.OperatorKeyFile)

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

	env.Settle()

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
	runWithMetrics(t, env).wait(map[string]float64{metricsHealthy: 1, `pool_claims{pool="public"}`: 1, "time_to_announce_seconds_count": 0})
}

func TestMetricsAndProbesShowFailures(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	target := runWithMetrics(t, env)

	target.waitStatus("/readyz", http.StatusOK)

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

	env.StandIn.CutStreams()
	target.wait(map[string]float64{metricsRestarts: 1, metricsOmni: 1, metricsNoAddress: 1})

	env.StandIn.Stop()
	assert.Contains(t, target.waitStatus("/readyz", http.StatusServiceUnavailable), "Omni")
	assert.NotContains(t, target.wait(map[string]float64{metricsOmni: 0, metricsKube: 1}), `pool_claims{pool="public"}`, "what is unknown is not zero")
	target.waitStatus("/healthz", http.StatusOK)

	env.StandIn.Resume()
	target.wait(map[string]float64{metricsOmni: 1, metricsNoAddress: 1})

	env.KubeProxy.Stop()
	target.wait(map[string]float64{metricsOmni: 1, metricsKube: 0})
	target.waitStatus("/readyz", http.StatusServiceUnavailable)
	target.waitStatus("/healthz", http.StatusOK)

	env.KubeProxy.Resume()
	target.wait(map[string]float64{metricsKube: 1})
	target.waitStatus("/readyz", http.StatusOK)

	renewed := env.NewKey(sandbox.RoleInfraProvider, 1000*time.Hour)
	env.WriteFile("provider.key", renewed.Encoded)
	target.WaitLog("key reloaded")
	assert.InDelta(t, renewed.Expires.Unix(), target.scrape()[`key_expiry_timestamp_seconds{key="provider"}`], 2)
}

func TestMetricsCountOrphanedServices(t *testing.T) {
	t.Parallel()

	env, wrong := harness.NewStandIn(t), harness.NewStandInOmni(t)
	target := runWithMetrics(t, env)

	env.RequestMachines("prod", 2)
	target.wait(map[string]float64{metricsNoAddress: 2, "orphaned_services": 0})
	target.Stop()

	runWithMetrics(t, env, "--omni-api-endpoint", wrong.Endpoint, "--omni-service-account-key-file", env.WriteFile("wrong.key", wrong.ProviderKey.Encoded)).
		wait(map[string]float64{"orphaned_services": 2})
}

func TestMetricsOfAStandby(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	leader := runWithMetrics(t, env, "--leader-elect")
	env.RequestMachines("prod", 1)
	leader.wait(map[string]float64{"leader": 1, metricsNoAddress: 1})

	standby := runWithMetrics(t, env, "--leader-elect")
	standby.waitStatus("/readyz", http.StatusOK)
	assert.Equal(t, []string{"build_info", "key_expiry_timestamp_seconds", "leader", "ready"}, metricsNames(standby.wait(map[string]float64{"leader": 0, "ready": 1})))

	leader.Stop()
	standby.wait(map[string]float64{"leader": 1, metricsNoAddress: 1, metricsOmni: 1})
}
