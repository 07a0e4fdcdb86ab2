// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package ui

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/gen/xslices"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestListensOnLoopbackOnly(t *testing.T) {
	for _, listen := range []string{":8071", "0.0.0.0:8071", "[::]:8071", "192.0.2.1:8071", "example.com:8071", "127.0.0.1", ""} {
		assert.ErrorContains(t, (&options{listen: listen}).run(t.Context()), "is no host:port on loopback", listen)
	}
}

func TestGuard(t *testing.T) {
	reports := &source{}
	reports.view.Store(&view{Omni: &url.URL{Scheme: "https", Host: "omni.example.com"}})

	g := newGuard()
	request := func(method, address, cookie string) *httptest.ResponseRecorder {
		r, w := httptest.NewRequestWithContext(t.Context(), method, address, nil), httptest.NewRecorder()
		r.AddCookie(&http.Cookie{Name: cookieName, Value: cookie})
		g.protect(routes(reports)).ServeHTTP(w, r)

		assert.Contains(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'")
		assert.NotContains(t, w.Header().Get("Content-Security-Policy"), "unsafe")
		assert.Equal(t, "no-referrer", w.Header().Get("Referrer-Policy"))
		assert.NotContains(t, w.Body.String(), g.token)

		return w
	}

	for _, test := range []struct {
		method, address, cookie string
		want                    int
	}{
		{"GET", "http://127.0.0.1:8071" + g.root + "/", g.token, http.StatusOK},
		{"GET", "http://localhost:9000" + g.root + "/assets/live.js", g.token, http.StatusOK},
		{"GET", "http://[::1]" + g.root + "/exposures", g.token, http.StatusOK},
		{"GET", "http://localhost" + g.root + "/templates/layout.html", g.token, http.StatusNotFound},
		{"GET", "http://localhost/", g.token, http.StatusNotFound},
		{"GET", "http://localhost" + g.root + "/", "", http.StatusForbidden},
		{"GET", "http://localhost" + g.root + "/assets/live.js", newGuard().token, http.StatusForbidden},
		{"GET", "http://localhost/?token=" + g.token[1:], "", http.StatusForbidden},
		{"GET", "http://example.com/?token=" + g.token, g.token, http.StatusMisdirectedRequest},
		{"GET", "http://127.0.0.1.example.com" + g.root + "/", g.token, http.StatusMisdirectedRequest},
		{"POST", "http://localhost" + g.root + "/", g.token, http.StatusMethodNotAllowed},
	} {
		answer := request(test.method, test.address, test.cookie)
		assert.Equal(t, test.want, answer.Code, test)
		assert.NotContains(t, fmt.Sprint(answer.Header(), answer.Body), g.root, "only the token tells the root")
	}

	answer := request("GET", "http://localhost//example.com/machine?id=a&token="+g.token, "")
	assert.Equal(t, g.root+"/machine?id=a", answer.Header().Get("Location"))
	assert.Equal(t, cookieName+"="+g.token+"; Path="+g.root+"; HttpOnly; SameSite=Strict", answer.Header().Get("Set-Cookie"))
}

func TestTableFollowsItsQuery(t *testing.T) {
	for query, want := range map[string]string{
		"":                      "udp-52000 udp-9000",
		"page=2":                "udp-10",
		"page=9999999999999999": "udp-10",
		"page=-1&sort=nothing":  "udp-52000 udp-9000",
		"sort=claim":            "udp-10 udp-9000",
		"sort=-claim":           "udp-52000 udp-9000",
		"sort=state":            "udp-10 udp-9000",
		"state=ready":           "udp-52000",
		"state=read":            "",
		"q=UDP+unk":             "udp-9000",
	} {
		values, err := url.ParseQuery(query)
		require.NoError(t, err)

		got := newTable(values, 2, []string{"Claim", "State*"}, [][]cell{
			{text("udp-52000"), text("ready")}, {text("udp-9000"), text("unknown")}, {text("udp-10"), text("broken")},
		})
		assert.Equal(t, want, strings.Join(xslices.Map(got.Rows, func(row []cell) string { return row[0].Text }), " "), query)
	}
}

func TestPictureOfALargeClusterKeepsTheBrokenMachine(t *testing.T) {
	endpoint := netip.MustParseAddrPort("203.0.113.10:52000")
	members := make([]*node, 200)

	for i := range members {
		members[i] = &node{name: fmt.Sprintf("machine-%03d.example.com", i)}

		if i < 3 {
			members[i].exposed = &report.Machine{Endpoints: []netip.AddrPort{endpoint}}
		}

		for j := range members {
			peer := report.Peer{Name: fmt.Sprintf("machine-%03d", j), State: "up", Endpoint: endpoint}
			if i == 150 && j == 1 {
				peer.State = "down"
			}

			if i != j {
				members[i].peers.All = append(members[i].peers.All, peer)
			}
		}
	}

	got := draw(connect(members))

	require.Len(t, got.Boxes, 3+boxesASide)
	assert.Equal(t, "machine-150.example.com", got.Boxes[3].Label)
	assert.Equal(t, "192 more machines", got.Boxes[len(got.Boxes)-1].Label)

	down := xslices.Filter(got.Lines, func(l line) bool { return l.Path == pathDown })
	require.Len(t, down, 1)
	assert.Equal(t, "machine-150.example.com to machine-001.example.com: down, at 203.0.113.10:52000", down[0].Title)
}

func TestPictureIsNotGreenForMachinesThatSeeOnlyEachOther(t *testing.T) {
	sees := func(name string) report.Peers {
		return report.Peers{Up: 1, Total: 1, All: []report.Peer{{Name: name, State: "up"}}, AskedAt: time.Now()}
	}

	got := draw(connect([]*node{{name: "VM_1", peers: sees("vm-2.example.com")}, {name: "VM_2", peers: sees("vm-1")}, {name: "worker"}}))

	assert.Equal(t, []string{"VM_1 warning 1/2 up", "VM_2 warning 1/2 up", "worker unknown no answer"},
		xslices.Map(got.Boxes, func(b box) string { return b.Label + " " + b.State + " " + b.Note }))
}

func TestFindingsShareOnlyTheSameCure(t *testing.T) {
	var found findings

	for _, one := range [][2]string{{"warning", "a"}, {"broken", "a"}, {"broken", "b"}, {"broken", "a"}} {
		found.add(one[0], report.Warning{Condition: resources.Condition{Reason: resources.ReasonConfigRejected, Cure: one[1]}}, cell{})
	}

	assert.Equal(t, []string{"broken a 1", "broken b 0", "warning a 0"},
		xslices.Map(found, func(f finding) string { return fmt.Sprintf("%s %s %d", f.State, f.Cure, f.More) }))
}
