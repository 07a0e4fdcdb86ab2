// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/apiserver/probe"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const provider resources.Provider = "test"

// observedSet returns a set with one machine, of which nothing is stored yet.
func observedSet(set, talosVersion string) observed {
	machine := member{exposure: resources.KubeSpanExposureSpec{MachineID: "uuid"}}
	machine.RequestID, machine.TalosVersion = "a", talosVersion

	return observed{set: set, provider: provider, namespace: "vms", requests: []resource.ID{"a"}, members: []member{machine}}
}

func (o observed) withStatus(status resources.APIServerEndpointSpec) observed {
	o.endpoint = resources.NewAPIServerEndpoint(provider, o.set)
	*o.endpoint.TypedSpec() = status

	return o
}

func (o observed) withService(claim Claim, machines ...resource.ID) observed {
	claim.MachineRequests = machines
	o.service = service.ForAPIServer(provider, claim, nil)

	return o
}

func TestWhichClaimASetHas(t *testing.T) {
	t.Parallel()

	cfg, _ := apiServerConfig(t, "", "port: 1001")
	_, stored := apiServerConfig(t, "", "port: 1002")
	_, served := apiServerConfig(t, "", "port: 1003")

	seen := observedSet("cp", "v1.12.0")
	bound := seen.withStatus(resources.APIServerEndpointSpec{Service: seen.serviceName(), Claim: stored})

	for name, test := range map[string]struct {
		seen observed
		port uint16
	}{
		"a new set":                             {seen, 1001},
		"one with its Service":                  {bound.withService(stored, "a"), 1002},
		"one that never had a client":           {bound, 1001},
		"Omni has lost it":                      {seen.withService(served, "a"), 1003},
		"Omni's is that of an earlier endpoint": {bound.withService(served, "a"), 1003},
		"the Service is another Omni's":         {seen.withService(served, "z"), 1001},
	} {
		status, selected := selectClaim(cfg, test.seen)

		assert.True(t, selected, name)
		assert.Equal(t, test.port, status.Claim.Port, name)
	}

	_, selected := selectClaim(config.Config{}, seen)
	assert.False(t, selected)
}

func TestOnlyAServiceThatThisOmniKnowsIsBound(t *testing.T) {
	t.Parallel()

	_, claim := apiServerConfig(t, "", "")
	seen := observedSet("cp", "v1.12.0")
	foreign, unread := seen, seen
	foreign.service, unread.kubeErr = &corev1.Service{}, errors.New("connection refused")

	for name, test := range map[string]struct {
		reason resources.Reason
		seen   observed
	}{
		"none yet":           {"", seen},
		"of our machine":     {"", seen.withService(claim, "a")},
		"of another Omni's":  {resources.ReasonServiceNameTaken, seen.withService(claim, "z")},
		"somebody else's":    {resources.ReasonServiceNameTaken, foreign},
		"Kubernetes is down": {resources.ReasonKubernetesUnavailable, unread},
	} {
		endpoint := &endpointWriter{
			Empty: resources.NewAPIServerEndpoint(provider, "cp"), Limiter: throttle.New(throttle.StatusBurst),
			Writer: owned.New(state.WrapCore(namespaced.NewState(inmem.Build)), resources.APIServerOwner),
		}

		_, result := bindService(t.Context(), test.seen, endpoint, resources.APIServerEndpointSpec{Claim: claim})

		assert.Equal(t, test.reason, result.Problem.Reason, name)
		assert.Equal(t, test.reason == "", endpoint.Spec().Service == seen.serviceName(), name)
	}
}

func TestAServedAddressThatNoMachineShows(t *testing.T) {
	t.Parallel()

	addr := netip.MustParseAddr("10.244.0.1")

	for name, test := range map[string]struct {
		recordedFor     resource.ID
		exposure        resources.KubeSpanExposureSpec
		stays, draining bool
	}{
		"of a deleted machine":             {recordedFor: "gone"},
		"of one whose Service is restored": {recordedFor: "a", exposure: resources.KubeSpanExposureSpec{Links: []resources.Link{{Name: resources.LinkBackend, State: resources.LinkBroken}}}, stays: true, draining: true},
		"while an exposure is on its way":  {stays: true},
	} {
		seen := observedSet("cp", "v1.12.0").withStatus(resources.APIServerEndpointSpec{Backends: []resources.APIServerBackend{{MachineRequest: test.recordedFor, Address: addr}}})
		seen.members[0].exposure = test.exposure

		found := findBackends(config.Backend{}, seen, nil, &corev1.Service{}, []netip.Addr{addr})

		assert.Equal(t, test.stays, len(found.backends) == 1, name)
		assert.Equal(t, test.draining, len(found.draining) == 1, name)
	}
}

func TestARecordedVerdictStandsUntilThereIsAnother(t *testing.T) {
	t.Parallel()

	const answers, refuses, unknown = resources.ProbeAnswers, resources.ProbeRefuses, resources.ProbeUnknown

	backend := resources.APIServerBackend{MachineRequest: "a", Address: netip.MustParseAddr("10.244.0.1")}
	recorded := backend
	recorded.Probe, recorded.Serving = answers, true
	seen := observedSet("cp", "v1.12.0").withStatus(resources.APIServerEndpointSpec{Backends: []resources.APIServerBackend{recorded}})

	for name, test := range map[string]struct {
		ours, want resources.ProbeResult
		served     []netip.Addr
	}{
		"after a restart":                   {unknown, answers, []netip.Addr{backend.Address}},
		"a backup's, which the slices deny": {unknown, unknown, nil},
		"a new verdict":                     {refuses, refuses, []netip.Addr{backend.Address}},
	} {
		around := view{probe: func(targets []netip.AddrPort) map[netip.AddrPort]probe.Result {
			return map[netip.AddrPort]probe.Result{targets[0]: {Verdict: test.ours}}
		}}

		assert.Equal(t, test.want, probeBackends(seen, around, []resources.APIServerBackend{backend}, test.served, nil)[0].Probe, name)
	}
}

func TestACertificateIsPatchedOrLeftToAPerson(t *testing.T) {
	t.Parallel()

	found := Addresses{Hosts: []string{"203.0.113.1"}, Names: talosconfig.CertSANs{"203.0.113.1"}}
	backends := []resources.APIServerBackend{{MachineRequest: "a", Probe: resources.ProbeAnswers}}

	for version, reason := range map[string]resources.Reason{"v1.12.0": resources.ReasonCertificatePending, "v1.14.0": resources.ReasonCertificateNotPatched} {
		st := state.WrapCore(namespaced.NewState(inmem.Build))
		done := patchCertificates(t.Context(), config.KubeSpan{}, observedSet("prod-control-planes", version), patchrequest.NewKeeper(st, provider), found, backends)

		patch, err := omnistate.Find(t.Context(), st, infra.NewConfigPatchRequest(provider.APIServerPatchID("a")))
		require.NoError(t, err)

		require.Len(t, done.warnings, 1, version)
		assert.Equal(t, reason, done.warnings[0].Reason, version)
		assert.Equal(t, reason == resources.ReasonCertificatePending, patch != nil, version)
		assert.Equal(t, patch == nil, done.manualPatch != "", version)
	}
}

func TestWhatTheOperatorKeyShowsDecidesFromTalos114(t *testing.T) {
	t.Parallel()

	const unknown, legacy, document = resources.FormUnknown, resources.FormLegacy, resources.FormDocument

	found := Addresses{Hosts: []string{"203.0.113.1"}, Names: talosconfig.CertSANs{"203.0.113.1"}}
	forms := []resources.Form{unknown, legacy, unknown, document, unknown, legacy}

	for _, test := range []struct {
		set, requested string
		patched        []bool
	}{
		{"prod-control-planes", "v1.14.0", []bool{false, true, true, false, false, true}},
		{"prod-control-planes", "v1.13.3", []bool{true, true, true, true, true, true}},
		{"prod-workers", "v1.14.0", make([]bool, len(forms))},
	} {
		st := state.WrapCore(namespaced.NewState(inmem.Build))
		seen := observedSet(test.set, test.requested)
		machine := &seen.members[0]

		for i, form := range forms {
			machine.form = form
			done := patchCertificates(t.Context(), config.KubeSpan{}, seen, patchrequest.NewKeeper(st, provider), found, nil)

			var err error

			machine.patch, err = omnistate.Find(t.Context(), st, infra.NewConfigPatchRequest(provider.APIServerPatchID("a")))
			require.NoError(t, err)

			assert.Equal(t, test.patched[i], machine.patch != nil, "%v, pass %d", test, i)
			assert.Equal(t, test.patched[i], done.manualPatch == "", "%v, pass %d", test, i)
		}
	}
}
