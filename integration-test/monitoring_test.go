// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build promtool

package integration_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func runPromtool(t *testing.T, stdin string, args ...string) {
	t.Helper()

	promtool, err := process.Find("promtool")
	require.NoError(t, err)

	cmd := exec.CommandContext(t.Context(), promtool, args...)
	cmd.Stdin = strings.NewReader(stdin)

	output, err := cmd.CombinedOutput()
	assert.NoError(t, err, "promtool %v:\n%s", args, output)
}

type metricsAlert struct {
	Annotations map[string]string
	Labels      map[string]string
	Alert       string
	Expr        string
	For         string
}

func metricsAlerts(t *testing.T) []metricsAlert {
	t.Helper()

	var file struct {
		Groups []struct{ Rules []metricsAlert }
	}

	require.NoError(t, yaml.Unmarshal(chartFile(t, "monitoring/alerts.yaml"), &file))
	require.Len(t, file.Groups, 1)
	require.NotEmpty(t, file.Groups[0].Rules)

	return file.Groups[0].Rules
}

// metricsMatches returns the first group of each match.
func metricsMatches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}

	return found
}

func TestMonitoringAlertsFireAndStaySilent(t *testing.T) {
	t.Parallel()

	runPromtool(t, "", "test", "rules", "../deploy/alerts_test.yaml")

	cases := string(chartFile(t, "../../alerts_test.yaml"))

	for _, alert := range metricsAlerts(t) {
		assert.Contains(t, cases, fmt.Sprintf("{alertname=%q", alert.Alert), "no case fires it")
	}
}

// metricsLabels holds the label names of each series name.
type metricsLabels map[string][]string

func TestMonitoringNamesOnlyMetricsThatExist(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	user := newStatusUser(t, env)
	target := runProbed(t, env, metricsConfig, "--omni-operator-key-file", env.OperatorKeyFile)

	for _, id := range env.RequestMachines("prod-control-planes", 4) {
		user.set(statusGuest(id))
	}

	target.wait(map[string]float64{metricsNoAddress: 3, metricsPoolFull: 1, `control_planes{cluster="prod",reach="unknown"}`: 3})

	scrape := target.waitStatus("/metrics", http.StatusOK)
	runPromtool(t, scrape, "check", "metrics")

	series, exported := metricsMatches(`(?m)^([a-z].*) \S+$`, scrape), metricsLabels{}

	for _, one := range series {
		name, labels, _ := strings.Cut(one, "{")
		exported[name] = metricsMatches(`(\w+)="`, labels)
	}

	t.Run("alerts", func(t *testing.T) {
		for _, alert := range metricsAlerts(t) {
			exported.checkQuery(t, alert.Expr)
			assert.Subset(t, metricsMatches(`(\w+)`, strings.Join(metricsMatches(`by \((.*?)\)`, alert.Expr), ",")),
				metricsMatches(`\$labels\.(\w+)`, fmt.Sprint(alert.Annotations)), alert.Alert)
		}
	})

	t.Run("dashboard", func(t *testing.T) { checkMetricsDashboard(t, exported, series) })
}

// checkQuery requires that each word of a query is PromQL's own, a metric, or a label of one of the query's metrics.
func (exported metricsLabels) checkQuery(t *testing.T, query string) {
	t.Helper()

	words := metricsMatches(`\b([a-z]\w*)`, regexp.MustCompile(`"[^"]*"|\[[^]]*]|\w+ ?\(`).ReplaceAllString(query, " "))
	known := []string{"and", "or", "unless", "count", "max", "min", "sum", "up", "job", "namespace", "instance"}

	for _, word := range words {
		if labels, isMetric := exported[word]; isMetric {
			known = append(append(known, word), labels...)
		}
	}

	assert.Subset(t, known, words, query)

	phases := []resources.Phase{resources.PhasePending, resources.PhaseAnnounced, resources.PhaseReleasing}

	for _, phase := range metricsMatches(`phase[=!~]+"(.*?)"`, query) {
		assert.Contains(t, phases, resources.Phase(phase), query)
	}

	for _, reason := range metricsMatches(`(\w+)`, strings.Join(metricsMatches(`reason[=!~]+"(.*?)"`, query), "|")) {
		assert.NotEmpty(t, resources.Reason(reason).Because("").Cure, "there is no reason %s", reason)
	}
}

type metricsDashboard struct {
	Templating struct {
		List []struct{ Type, Query string }
	}
	Panels []struct {
		Title   string
		Targets []struct{ Expr, LegendFormat string }
	}
}

// metricsVariables selects all namespaces of the job j.
var metricsVariables = strings.NewReplacer("$job", "j", "$namespace", ".*", "$__rate_interval", "5m")

func readMetricsDashboard(t *testing.T) (dashboard metricsDashboard) {
	t.Helper()

	require.NoError(t, json.Unmarshal(chartFile(t, "monitoring/dashboard.json"), &dashboard))
	require.NotEmpty(t, dashboard.Panels)

	return dashboard
}

func TestMonitoringDashboardTellsInstallationsApart(t *testing.T) {
	t.Parallel()

	var inputs, queries []map[string]any

	for _, namespace := range []string{"a", "b"} {
		for _, one := range []string{
			`leader{`, `orphaned_services{`, `pool_claims{pool="p",`, `pool_ports{pool="p",`,
			`machines{phase="Announced",`, `machines{phase="Pending",reason="PoolFull",`, `moves{reason="Moving",`,
		} {
			inputs = append(inputs, map[string]any{"series": fmt.Sprintf(`%s%sjob="j",namespace=%q}`, metricsPrefix, one, namespace), "values": "1x10"})
		}
	}

	want := map[string]map[string]int{
		"Leaders":            {`{namespace="a"}`: 1, `{namespace="b"}`: 1},
		"Announced":          {`{}`: 2},
		"Pending":            {`{}`: 2},
		"Orphaned Services":  {`{}`: 2},
		"Machines by phase":  {`{phase="Announced"}`: 2, `{phase="Pending"}`: 2},
		"Machines by reason": {`{phase="Pending",reason="PoolFull"}`: 2},
		"Moves":              {`{reason="Moving"}`: 2},
		"Ports by pool":      {`{namespace="a",pool="p"}`: 1, `{namespace="b",pool="p"}`: 1},
	}

	for _, panel := range readMetricsDashboard(t).Panels {
		var samples []map[string]any

		for labels, value := range want[panel.Title] {
			samples = append(samples, map[string]any{"labels": labels, "value": value})
		}

		if samples == nil {
			continue
		}

		delete(want, panel.Title)

		for _, target := range panel.Targets {
			queries = append(queries, map[string]any{"expr": metricsVariables.Replace(target.Expr), "eval_time": "10m", "exp_samples": samples})
		}
	}

	assert.Empty(t, want, "no such panel")
	runMetricsQueries(t, inputs, queries)
}

// checkMetricsDashboard also has Prometheus's engine run each panel's queries on the scraped series, and requires a result.
func checkMetricsDashboard(t *testing.T, exported metricsLabels, series []string) {
	t.Helper()

	dashboard := readMetricsDashboard(t)

	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			exported.checkQuery(t, variable.Query)
		}
	}

	var inputs, queries []map[string]any

	for _, one := range series {
		name, labels, _ := strings.Cut(strings.TrimSuffix(one, "}"), "{")
		inputs = append(inputs, map[string]any{"series": fmt.Sprintf(`%s{job="j",namespace="n",instance="i",%s}`, name, labels), "values": "1+1x10"})
	}

	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Targets)

		for _, target := range panel.Targets {
			exported.checkQuery(t, target.Expr)

			// A label that the legend names must be in the result.
			query := metricsVariables.Replace(target.Expr)
			for _, label := range metricsMatches(`{{(\w+)}}`, target.LegendFormat) {
				query = fmt.Sprintf(`(%s) unless on (%s) vector(1)`, query, label)
			}

			queries = append(queries, map[string]any{
				"expr": "count(" + query + ") > bool 0", "eval_time": "10m", "exp_samples": []any{map[string]any{"labels": "{}", "value": 1}},
			})
		}
	}

	runMetricsQueries(t, inputs, queries)
}

func runMetricsQueries(t *testing.T, inputs, queries []map[string]any) {
	t.Helper()

	test, err := yaml.Marshal(map[string]any{"tests": []any{map[string]any{"interval": "1m", "input_series": inputs, "promql_expr_test": queries}}})
	require.NoError(t, err)

	path := filepath.Join(t.TempDir(), "dashboard.yaml")
	require.NoError(t, os.WriteFile(path, test, 0o600))

	runPromtool(t, "", "test", "rules", path)
}
