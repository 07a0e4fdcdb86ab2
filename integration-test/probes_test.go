// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
)

// probedProcess is a controller that serves its metrics and probes.
type probedProcess struct {
	*harness.Process

	t   *testing.T
	env *harness.Env
	url string
}

var probedAddress = regexp.MustCompile(`serving metrics.*(127\.0\.0\.1:\d+)`)

func runProbed(t *testing.T, env *harness.Env, config string, flags ...string) *probedProcess {
	t.Helper()

	return newProbed(t, env, env.Run(config, append([]string{"--metrics-address", "127.0.0.1:0"}, flags...)...))
}

func newProbed(t *testing.T, env *harness.Env, process *harness.Process) *probedProcess {
	t.Helper()

	env.WaitTrue("the metrics address in the log", func() bool { return probedAddress.MatchString(process.Logs()) })

	return &probedProcess{Process: process, t: t, env: env, url: "http://" + probedAddress.FindStringSubmatch(process.Logs())[1]}
}

func (p *probedProcess) get(path string) (int, string) {
	p.t.Helper()

	request, err := http.NewRequestWithContext(p.t.Context(), http.MethodGet, p.url+path, nil)
	require.NoError(p.t, err)

	response, err := http.DefaultClient.Do(request)
	require.NoError(p.t, err)

	defer response.Body.Close() //nolint:errcheck // It has been read.

	body, err := io.ReadAll(response.Body)
	require.NoError(p.t, err)

	return response.StatusCode, string(body)
}

func (p *probedProcess) waitReady() {
	p.t.Helper()
	p.waitReadyz(http.StatusOK, "ok")
}

// waitNotReady also requires the process to call itself alive.
func (p *probedProcess) waitNotReady(cause string) {
	p.t.Helper()
	p.waitReadyz(http.StatusServiceUnavailable, cause)

	code, _ := p.get("/healthz")
	require.Equal(p.t, http.StatusOK, code, "/healthz")
}

func (p *probedProcess) waitReadyz(want int, text string) {
	p.t.Helper()

	p.env.Wait(fmt.Sprintf("/readyz to answer %d with %q", want, text), func() error {
		if code, body := p.get("/readyz"); code != want || !strings.Contains(body, text) {
			return fmt.Errorf("it answers %d: %s", code, body)
		}

		return nil
	})
}

// waitStatus returns the body.
func (p *probedProcess) waitStatus(path string, want int) (body string) {
	p.t.Helper()

	p.env.Wait(fmt.Sprintf("%d from %s", want, path), func() error {
		var status int

		if status, body = p.get(path); status != want {
			return fmt.Errorf("%d: %s", status, body)
		}

		return nil
	})

	return body
}

// scrape returns our series, as they are written but without the prefix.
func (p *probedProcess) scrape() map[string]float64 {
	p.t.Helper()

	samples := map[string]float64{}

	for line := range strings.Lines(p.waitStatus("/metrics", http.StatusOK)) {
		if line, ours := strings.CutPrefix(strings.TrimSpace(line), metricsPrefix); ours {
			at := strings.LastIndex(line, " ")

			value, err := strconv.ParseFloat(line[at+1:], 64)
			require.NoError(p.t, err)

			samples[line[:at]] = value
		}
	}

	return samples
}

// wait returns the first scrape that has these values.
func (p *probedProcess) wait(want map[string]float64) (samples map[string]float64) {
	p.t.Helper()

	p.env.Wait(fmt.Sprint(want), func() error {
		samples = p.scrape()

		for series, value := range want {
			if got, exported := samples[series]; !exported || got != value {
				return fmt.Errorf("%s differs in %v", series, samples)
			}
		}

		return nil
	})

	return samples
}

func (p *probedProcess) waitMetric(series string, want float64) {
	p.t.Helper()
	p.wait(map[string]float64{series: want})
}
