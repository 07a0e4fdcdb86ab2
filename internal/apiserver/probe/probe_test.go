// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package probe //nolint:testpackage // the counting of failures is tested without waiting for them

import (
	"crypto/x509"
	"net"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestOnlyFailuresInARowAreAVerdict(t *testing.T) {
	t.Parallel()

	results := map[rune]Result{
		'?': {},
		'a': {Verdict: resources.ProbeAnswers, Certificate: &x509.Certificate{Raw: []byte("one")}},
		'r': {Verdict: resources.ProbeRefuses},
		'u': {Verdict: resources.ProbeUnreachable},
	}

	for probes, verdicts := range map[string]string{
		"a":       "a",
		"rrr":     "??r",
		"arraurr": "aaaaaar",
		"uuuaua":  "??uaaa",
		"uuururr": "??uuuuu",
		"uuurrr":  "??uuur",
	} {
		var subject target

		for i, probe := range probes {
			before := subject.result.Verdict
			changed, _ := subject.record(results[probe])

			assert.Equal(t, results[rune(verdicts[i])].Verdict, subject.result.Verdict, "after %s", probes[:i+1])
			assert.Equal(t, before != subject.result.Verdict, changed, "after %s", probes[:i+1])
		}
	}

	subject := target{result: results['a']}
	changed, _ := subject.record(Result{Verdict: resources.ProbeAnswers, Certificate: &x509.Certificate{Raw: []byte("two")}})
	assert.True(t, changed, "a new certificate is a change")
}

func TestAnOpenPortIsNoAnswer(t *testing.T) {
	t.Parallel()

	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)

	assert.Equal(t, resources.ProbeRefuses, handshake(t.Context(), netip.MustParseAddrPort(silent.Addr().String())).Verdict)
	require.NoError(t, silent.Close())
}

func TestFollowReportsChangesAndForgets(t *testing.T) {
	t.Parallel()

	server := httptest.NewTLSServer(nil)
	defer server.Close()

	addr := netip.MustParseAddrPort(server.Listener.Addr().String())
	changes := make(chan string, 16)
	prober := New(t.Context(), func(group string) { changes <- group })

	next := func() Result {
		select {
		case group := <-changes:
			return prober.Follow(group, []netip.AddrPort{addr})[addr]
		case <-time.After(time.Minute):
			require.FailNow(t, "no change was reported")

			return Result{}
		}
	}

	assert.Equal(t, Result{}, prober.Follow("set", []netip.AddrPort{addr})[addr])
	assert.Equal(t, Result{Verdict: resources.ProbeAnswers, Certificate: server.Certificate()}, next())

	server.Close()
	assert.Equal(t, resources.ProbeRefuses, next().Verdict)

	assert.Empty(t, prober.Follow("set", nil))
	assert.Empty(t, prober.groups)
}
