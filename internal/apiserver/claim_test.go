// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func apiServerConfig(t *testing.T, pool, server string) (config.Config, Claim) {
	t.Helper()

	cfg, err := config.Parse([]byte("pools: {public: {" + pool + "}}\nexpose: [{machineSet: cp, apiServer: {sourceRanges: [192.0.2.0/24], " + server + "}}]"))
	require.NoError(t, err)

	claim, ok := NewClaim(cfg, "cp")
	require.True(t, ok)

	return cfg, claim
}

func TestAPIServerServiceTakesOnlySomeOfItsPool(t *testing.T) {
	t.Parallel()

	_, claim := apiServerConfig(t, `loadBalancer: metallb, address: 203.0.113.10, share: pool, class: example.net/lb, labels: {tier: api},
  sourceRanges: [0.0.0.0/0], advertise: [198.51.100.7]`, "address: '2001:db8::11', port: 443")
	svc := service.ForAPIServer("kubevirt", claim, nil)

	assert.Equal(t, "2001:db8::11", svc.Annotations["metallb.io/loadBalancerIPs"])
	assert.NotContains(t, svc.Annotations, "metallb.io/allow-shared-ip")
	assert.Equal(t, "api", svc.Labels["tier"])
	assert.Equal(t, new("example.net/lb"), svc.Spec.LoadBalancerClass)
	assert.Equal(t, []string{"192.0.2.0/24"}, svc.Spec.LoadBalancerSourceRanges)
	assert.Equal(t, []corev1.IPFamily{corev1.IPv6Protocol}, svc.Spec.IPFamilies)
	assert.Equal(t, []string{"[2001:db8::11]:443"}, ChooseAddresses(claim, nil, service.Network{}).Endpoints)
	assert.Equal(t, svc, service.ForAPIServer("kubevirt", claim, svc))

	restored, ok := service.APIServerClaimOf(svc)
	require.True(t, ok)
	assert.Equal(t, svc, service.ForAPIServer("kubevirt", restored, nil))

	claim.Settings.SourceRanges = nil
	_, ok = service.APIServerClaimOf(service.ForAPIServer("kubevirt", claim, nil))
	assert.False(t, ok, "a restored claim must not open the API to everybody")
}

func TestAPIServerNodePort(t *testing.T) {
	t.Parallel()

	for pool, want := range map[string]*bool{
		"":                      nil,
		"loadBalancer: azure":   nil,
		"loadBalancer: metallb": new(false),
		"loadBalancer: metallb, allocateNodePorts: true": new(true),
	} {
		_, claim := apiServerConfig(t, pool, "")
		assert.Equal(t, want, service.ForAPIServer("kubevirt", claim, nil).Spec.AllocateLoadBalancerNodePorts, pool)
	}
}

func TestAPIServerEditsThatCannotMoveItApply(t *testing.T) {
	t.Parallel()

	_, held := apiServerConfig(t, "labels: {tier: old}", "advertise: [old.example.net]")
	cfg, wanted := apiServerConfig(t, "labels: {tier: new}", "advertise: [new.example.net]")

	refreshed, warnings := refreshClaim(cfg, held)
	assert.Equal(t, wanted, refreshed)
	assert.Empty(t, warnings)

	cfg, _ = apiServerConfig(t, "loadBalancer: metallb, labels: {tier: new}", "address: 203.0.113.11, advertise: [new.example.net]")
	refreshed, warnings = refreshClaim(cfg, held)
	assert.Equal(t, held, refreshed)
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0].Message, "loadBalancer, address")
}

func TestAddresses(t *testing.T) {
	t.Parallel()

	for name, tt := range map[string]struct {
		server, reason       string
		held, ingress, names []string
	}{
		"nothing is known":         {reason: "WaitingForAddress"},
		"declared":                 {server: "address: 203.0.113.11", names: []string{"203.0.113.11"}, reason: "WaitingForAddress"},
		"another is assigned":      {server: "address: 203.0.113.11", ingress: []string{"203.0.113.12"}, names: []string{"203.0.113.12"}, reason: "AddressMismatch"},
		"a lost address stands":    {held: []string{"203.0.113.12"}, names: []string{"203.0.113.12"}, reason: "WaitingForAddress"},
		"a lost host name stands":  {held: []string{"lb.example.net"}, names: []string{"lb.example.net"}, reason: "WaitingForAddress"},
		"a host name is kept":      {held: []string{"203.0.113.12"}, ingress: []string{"LB.example.net."}, names: []string{"lb.example.net"}},
		"advertised names join in": {server: "advertise: [api.example.net]", ingress: []string{"203.0.113.12"}, names: []string{"203.0.113.12", "api.example.net"}},
		"a new node changes nothing": {
			held: []string{"203.0.113.3", "203.0.113.2"}, ingress: []string{"203.0.113.1", "203.0.113.2", "203.0.113.3"}, names: []string{"203.0.113.2", "203.0.113.3"},
		},
	} {
		_, claim := apiServerConfig(t, "loadBalancer: metallb", tt.server)
		svc := service.ForAPIServer("kubevirt", claim, nil)

		for _, host := range tt.ingress {
			ingress := corev1.LoadBalancerIngress{IP: host}
			if _, err := netip.ParseAddr(host); err != nil {
				ingress = corev1.LoadBalancerIngress{Hostname: host}
			}

			svc.Status.LoadBalancer.Ingress = append(svc.Status.LoadBalancer.Ingress, ingress)
		}

		found := ChooseAddresses(claim, tt.held, service.Network{Service: svc})
		assert.True(t, slices.Equal(tt.names, found.Names), "%s: %v", name, found.Names)
		assert.EqualValues(t, tt.reason, found.Problem.Reason, name)
		assert.NotContains(t, found.Problem.Cure, "UDP", name)
	}
}

func TestServeBackends(t *testing.T) {
	t.Parallel()

	probes := map[byte]resources.ProbeResult{
		'a': resources.ProbeAnswers, 'c': resources.ProbeAnswers, 'r': resources.ProbeRefuses, 'u': resources.ProbeUnreachable,
	}
	addrs := []string{"10.244.0.1", "10.244.0.2", "fd00::1"}

	// A column is an address: its probes' verdict, and whether it is in the Service before and after. Only c has the names in its certificate.
	for _, tt := range []struct{ probes, before, after, reason string }{
		{"???", "+-+", "+-+", "NoAPIServer"},
		{"aa?", "---", "++-", ""},
		{"caa", "+++", "+-+", ""},
		{"aca", "---", "-++", ""},
		{"ccc", "---", "+++", ""},
		{"aac", "---", "+++", ""},
		{"arr", "+++", "+--", "APIServerDown"},
		{"aua", "+++", "+-+", "APIServerDown"},
		{"auu", "+++", "+-+", "APIServerDown"},
		{"uuu", "+-+", "+-+", "APIServersUnreachable"},
		{"ruu", "+++", "-++", "APIServersUnreachable"},
		{"rrr", "+++", "---", "NoAPIServer"},
	} {
		var (
			backends []resources.APIServerBackend
			served   []netip.Addr
		)

		for i, addr := range addrs {
			backends = append(backends, resources.APIServerBackend{Address: netip.MustParseAddr(addr), Probe: probes[tt.probes[i]], Certified: tt.probes[i] == 'c'})

			if tt.before[i] == '+' {
				served = append(served, netip.MustParseAddr(addr))
			}
		}

		for i, backend := range serveBackends(backends, served) {
			assert.Equal(t, tt.after[i] == '+', backend.Serving, "%v: %s", tt, backend.Address)
		}

		problem, warning := judgeBackends(backends)
		assert.EqualValues(t, tt.reason, problem.Reason+warning.Reason, tt)
	}
}

func TestAMachineThatAnswersInOneOfItsPodsIsUp(t *testing.T) {
	t.Parallel()

	for silent, want := range map[string]resources.Reason{"10.244.0.2": "", "fd00::1": resources.ReasonAPIServerDown} {
		_, warning := judgeBackends([]resources.APIServerBackend{
			{MachineRequest: "a", Address: netip.MustParseAddr("10.244.0.1"), Probe: resources.ProbeAnswers},
			{MachineRequest: "a", Address: netip.MustParseAddr(silent), Probe: resources.ProbeUnreachable},
		})

		assert.Equal(t, want, warning.Reason, silent)
	}
}

func TestWhoseCertificateIsPatched(t *testing.T) {
	t.Parallel()

	assert.True(t, CanPatchCertificate("prod-control-planes", "v1.13.3"))
	assert.False(t, CanPatchCertificate("prod-control-planes", "v1.14.0-rc.1"))
	assert.False(t, CanPatchCertificate("prod-control-planes", ""))
	assert.False(t, CanPatchCertificate("spares", "v1.13.3"), "they could join a cluster that was created on 1.14")

	for version, want := range map[string]string{
		"v1.13.3": "cluster: {apiServer: {certSANs: [api.example.net]}}",
		"v1.14.0": "{apiVersion: v1alpha1, kind: KubeAPIServerConfig, certExtraSANs: [api.example.net]}",
	} {
		var wanted, pasted map[string]any

		require.NoError(t, yaml.Unmarshal([]byte(want), &wanted))
		require.NoError(t, yaml.Unmarshal([]byte(ManualCertificatePatch([]string{"api.example.net"}, version)), &pasted))
		assert.Equal(t, wanted, pasted, "pasted as it is, the patch has one form")
	}
}

func TestAPIServerObeysItsPoolsLimits(t *testing.T) {
	t.Parallel()

	cfg, err := config.Parse([]byte(`
pools: {acme: {loadBalancer: kube-vip, address: 0.0.0.0, addressRanges: 203.0.113.0/24, machineSets: "acme-*"}}
expose: {machineSet: "*", apiServer: {sourceRanges: 192.0.2.0/24}}`))
	require.NoError(t, err)

	_, configured := NewClaim(cfg, "globex-cp")
	assert.False(t, configured)

	claim, _ := NewClaim(cfg, "acme-cp")
	svc := service.ForAPIServer("kubevirt", claim, nil)
	assert.Equal(t, "0.0.0.0", svc.Annotations["kube-vip.io/loadbalancerIPs"])

	svc.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	svc.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "10.0.0.1"}}

	found := ChooseAddresses(claim, []string{"lb.example.net"}, service.Network{Service: svc})
	assert.Equal(t, resources.ReasonAddressOutOfRange, found.Problem.Reason)
	assert.Equal(t, []string{"lb.example.net"}, found.Hosts)

	svc.Status.LoadBalancer.Ingress = append(svc.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: "203.0.113.5"})
	assert.Equal(t, []string{"203.0.113.5:6443"}, ChooseAddresses(claim, nil, service.Network{Service: svc}).Endpoints)
}
