// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"cmp"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestWantedMove(t *testing.T) {
	t.Parallel()

	const server = "apiServer: {sourceRanges: [192.0.2.0/24]"

	_, first := apiServerConfig(t, "loadBalancer: metallb", "")
	_, second := apiServerConfig(t, "loadBalancer: metallb", "address: 203.0.113.12")
	first.Assigned = []netip.Addr{netip.MustParseAddr("203.0.113.11")}

	own, ofMachine := resources.NewMove("kubevirt", "cp"), resources.NewMove("kubevirt", "cp")
	own.TypedSpec().From = service.AsMachineClaim(first)
	ofMachine.TypedSpec().From, ofMachine.TypedSpec().MachineRequest = own.TypedSpec().From, "cp-abcdef"

	for name, tt := range map[string]struct {
		move                     *resources.Move
		pool, sets, rule, change string
		held                     Claim
		asksForOld               bool
	}{
		"no edit":          {held: first, rule: "running: follow, " + server + "}", asksForOld: true},
		"no follow":        {held: first, rule: server + ", port: 443}", asksForOld: true},
		"a port":           {held: first, rule: "running: follow, " + server + ", port: 443}", change: "port 6443 to 443", asksForOld: true},
		"an address":       {held: first, rule: "running: follow, " + server + ", address: 203.0.113.12}", change: "address any to [203.0.113.12]"},
		"a class":          {held: first, pool: "class: example.net/lb", rule: "running: follow, " + server + "}", change: "class"},
		"families":         {held: first, pool: "ipFamilies: [IPv6]", rule: "running: follow, " + server + "}", change: "ipFamilies"},
		"no apiServer":     {held: first, rule: "running: follow", asksForOld: true},
		"denied":           {held: first, rule: "running: follow, expose: false", change: "release", asksForOld: true},
		"denied, but kept": {held: first, rule: "expose: false", asksForOld: true},
		"another's pool":   {held: first, pool: "machineSets: [cq]", sets: "c*", rule: "running: follow, " + server + ", port: 443}", asksForOld: true},
		"undone":           {held: second, move: own, rule: server + "}", change: "address [203.0.113.12] to any", asksForOld: true},
		"a machine's move": {held: second, move: ofMachine, rule: server + "}"},
		"a third place":    {held: second, move: own, rule: server + ", port: 443}"},
	} {
		cfg, err := config.Parse([]byte("pools: {public: {loadBalancer: metallb, " + tt.pool + "}}\nexpose: [{machineSet: " + cmp.Or(tt.sets, "cp") + ", " + tt.rule + "}]"))
		require.NoError(t, err, name)

		intent := WantedMove(cfg, tt.held, tt.move)
		assert.Equal(t, tt.change, intent.Change, name)
		assert.Equal(t, tt.change == "release", intent.Release, name)
		assert.Equal(t, tt.asksForOld, len(intent.target.Assigned) > 0, name)
	}
}

func TestAnotherPoolAloneKeepsTheService(t *testing.T) {
	t.Parallel()

	_, held := apiServerConfig(t, "loadBalancer: metallb", "")
	target := held
	target.Pool = "other"

	assert.False(t, needsNewService(held, target))
}

func TestTheServiceWaitsForTheCertificates(t *testing.T) {
	t.Parallel()

	var (
		added       = []string{"203.0.113.12"}
		certified   = resources.APIServerBackend{Serving: true, Probe: resources.ProbeAnswers, Certified: true}
		uncertified = resources.APIServerBackend{Serving: true, Probe: resources.ProbeAnswers}
		cutOff      = resources.APIServerBackend{Serving: true, Probe: resources.ProbeUnreachable, Certified: true}
		down        = resources.APIServerBackend{Probe: resources.ProbeRefuses}
	)

	// The pause is a minute.
	for name, tt := range map[string]struct {
		want                                resources.Reason
		backend                             resources.APIServerBackend
		minutes                             float64
		manual, unwritten, known, noAddress bool
	}{
		"certified":                     {backend: certified},
		"certified for the old names":   {backend: certified, unwritten: true, want: resources.ReasonMoving},
		"not yet":                       {backend: uncertified, minutes: 1.5, want: resources.ReasonMoving},
		"never":                         {backend: uncertified, minutes: 3, want: resources.ReasonMoveStalled},
		"a person patches":              {backend: uncertified, manual: true, want: resources.ReasonMoving},
		"a person has had the pause":    {backend: uncertified, manual: true, minutes: 1.5},
		"no probe can tell":             {backend: down, want: resources.ReasonMoving},
		"no probe, but the pause is up": {backend: down, minutes: 1.5},
		"this process is cut off":       {backend: cutOff, minutes: 3, want: resources.ReasonMoveStalled},
		"no new name":                   {backend: uncertified, known: true},
		"the old one has no address":    {backend: uncertified, noAddress: true},
	} {
		seen := observed{endpoint: resources.NewAPIServerEndpoint("kubevirt", "cp"), service: &corev1.Service{}}
		status, names := seen.endpoint.TypedSpec(), added
		status.Backends = []resources.APIServerBackend{down, tt.backend}

		if !tt.unwritten {
			status.CertificateNames = added
		}

		if tt.manual {
			status.ManualPatch = ManualCertificatePatch(added, "v1.14.0")
		}

		if tt.known {
			names = nil
		}

		if !tt.noAddress {
			seen.service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "203.0.113.11"}}
		}

		spec := resources.MoveSpec{StartedAt: time.Now().Add(-time.Duration(tt.minutes * float64(time.Minute)))}
		result := awaitCertificates(seen, spec, Intent{pause: time.Minute}, names)

		assert.Equal(t, tt.want, result.Problem.Reason, name)
		assert.Equal(t, tt.want != "", result.Recheck > 0, name)
	}
}
