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

func brokenAt(id string, condition resources.Condition) report.Machine {
	m := report.Machine{ID: id, State: report.StateBroken, Link: resources.LinkService, Reason: condition.Reason}
	m.Links = make([]report.Link, len(resources.Chain()))
	m.LinkNamed(m.Link).Condition = condition

	return m
}

func summaries(found findings) []string {
	return xslices.Map(found, func(f finding) string { return fmt.Sprintf("%s %s +%d", f.State, f.About.Text, f.More) })
}

func TestFindingsAreTheReportsCauses(t *testing.T) {
	rejected := func(id string, port int) report.Machine {
		m := brokenAt(id, resources.ReasonServiceRejected.Because("port %d of %s exceeds the quota", port, resources.ServiceName(id)))
		m.LinkNamed(m.Link).Cure = "Delete " + resources.ServiceName(id) + "."

		return m
	}

	machines := []report.Machine{
		rejected("vm-a", 52000), rejected("vm-b", 52001),
		brokenAt("vm-c", resources.ReasonServiceRejected.Because("a webhook says no")),
		brokenAt("vm-d", resources.ReasonServiceRejected.Because("the namespace is terminating")),
	}
	machines[0].Warnings = []report.Warning{
		{Condition: machines[0].LinkNamed(resources.LinkService).Condition}, {Condition: resources.ReasonFirewallClosed.Because("it drops all")},
	}

	var causes report.Causes

	for _, m := range machines {
		causes.AddMachine(m)
	}

	unexposed := brokenAt("vm-e", report.ReasonNotSelected.Because("not selected"))
	unexposed.State = report.StateUnexposed

	found := new(view).findingsOf(append(machines, unexposed))

	assert.Equal(t, []string{"broken vm-a +1", "broken vm-c +0", "broken vm-d +0", "warning vm-a +0"}, summaries(found))
	assert.ElementsMatch(t, xslices.Map(causes.All, func(cause report.Cause) finding {
		return finding{cause.Warning, causes.StateOf(cause.Reason), linked("machine", cause.Of[0]), len(cause.Of) - 1}
	}), found)
}

func TestFindingsOfOneReasonAreFew(t *testing.T) {
	var machines []report.Machine

	for i := range 100 {
		machines = append(machines, brokenAt(fmt.Sprint("vm-", i), resources.ReasonPeerDown.Because("no tunnel to worker%d", i)))
	}

	found := new(view).findingsOf(machines)

	require.Equal(t, []string{"broken vm-0 +0", "broken vm-1 +0", "broken vm-2 +0", "broken vm-3 +96"}, summaries(found))
	assert.Contains(t, found[3].Message, "their causes differ")
}

func TestExposuresHaveTheWorstFirst(t *testing.T) {
	v := &view{Report: report.Report{Details: &report.Details{}, Machines: []report.Machine{
		{ID: "a", State: report.StateUnexposed}, {ID: "b", State: report.StateReady}, {ID: "c", State: report.StateBroken},
	}}}

	got, ok := exposuresOf(v, url.Values{}).(table)
	require.True(t, ok)
	assert.Equal(t, []string{"c", "b", "a"}, xslices.Map(got.Rows, func(row []cell) string { return row[0].Text }))
}
