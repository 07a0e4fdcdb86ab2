// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// troubled is a report that has every field: a peer is down, and the subnets overlap.
func troubled(t *testing.T) report.Report {
	t.Helper()

	f := newFixture(t)
	down := worker("prod", "worker-2")
	down.Firewalled = true

	f.patch("500-kubespan", legacyOn, "omni.sidero.dev/cluster", "prod")

	cp := f.expose("prod", "prod-control-planes-x7k2p9", func(spec *resources.KubeSpanExposureSpec) {
		spec.Backends = []netip.Addr{netip.MustParseAddr("10.244.1.7")}
		spec.Retired = []netip.AddrPort{netip.MustParseAddrPort("203.0.113.9:52001")}
	})

	f.announce(cp.Hostname, podClaim(stableAt("10.43.0.9:52001")), true)
	f.join(worker("prod", "worker-1"), down, cp)

	got := f.read(report.Query{})
	require.WithinDuration(t, time.Now(), got.Machines[0].RecordedAt, time.Hour)

	got.Machines[0].RecordedAt = time.Date(2026, 3, 2, 9, 30, 0, 0, time.UTC)

	return got
}

// Scripts rely on this form: fields may be added to the file, never changed or removed.
func TestJSONKeepsItsForm(t *testing.T) {
	t.Parallel()

	want, err := os.ReadFile(filepath.Join("testdata", "report.json"))
	require.NoError(t, err)

	got, err := json.MarshalIndent(troubled(t), "", "  ")
	require.NoError(t, err)

	prose := regexp.MustCompile(`"(message|cure)": ".*"`)
	assert.JSONEq(t, string(want), prose.ReplaceAllString(string(got), `"$1": "for people"`))

	got, err = json.Marshal(newFixture(t).read(report.Query{}))
	require.NoError(t, err)
	assert.JSONEq(t, `{"version": 1, "machines": [], "notices": [], "apiServers": [], "moves": []}`, string(got))
}

func TestTextFromOutsideCannotDriveATerminal(t *testing.T) {
	t.Parallel()

	const text = "be\x1b[2Jfore\r\n\u009b\u202e\x07%safter"

	f := newFixture(t)
	peer := worker("prod", "peer")
	peer.Hostname, peer.Firewalled = text, true

	f.patch("500-kubespan", legacyOn, "omni.sidero.dev/cluster", "prod")
	f.join(peer, f.expose("prod", "cp", func(spec *resources.KubeSpanExposureSpec) {
		spec.Pool, spec.Service, spec.MachineSet = text, text, text
		spec.Links[3] = resources.Link{Name: resources.LinkAddress, State: resources.LinkBroken, Condition: resources.Condition{Reason: text, Message: text, Cure: text}}
		spec.Warnings = []resources.Condition{spec.Links[3].Condition}
	}))

	got := f.read(report.Query{})
	assert.Equal(t, "be[2Jfore  %safter", got.Machines[0].Pool)
	assert.Equal(t, "be[2Jfore  %safter", got.Machines[0].Peers.NotUp[0].Name)
	assertPrintable(t, got, got.Machines[0].Peers)
}

// assertPrintable looks at every text in the values. Only a patch may have several lines.
func assertPrintable(t *testing.T, values ...any) {
	t.Helper()

	text := fmt.Sprint(values...)
	assert.False(t, strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), "%q", text)
}
