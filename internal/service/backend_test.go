// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestABackendMovesOnlyOnAnAnswer(t *testing.T) {
	t.Parallel()

	const held = "192.0.2.1"

	answers := map[string]dns.Answer{
		"pending": {Pending: true},
		"failing": {Failure: "the DNS server failed or did not answer"},
		"unknown": {Failure: dns.NoSuchHost},
		"split":   {Addresses: addrs("10.0.0.1", "192.0.2.2")},
		"moved":   {Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.2")}},
	}
	svc := &corev1.Service{Spec: corev1.ServiceSpec{IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}, Ports: []corev1.ServicePort{{}}}}

	for _, test := range []struct {
		want  string
		hosts []config.Host
	}{
		{held, []config.Host{"pending", "192.0.2.3"}},
		{held, []config.Host{"failing", "moved"}},
		{held, []config.Host{"unknown"}},
		{"192.0.2.2", []config.Host{"unknown", "moved"}},
		{"192.0.2.2", []config.Host{"moved", "failing"}},
		{"10.0.0.1", []config.Host{"split"}},
		{"192.0.2.3", []config.Host{"192.0.2.3", "pending"}},
	} {
		found, _ := service.BackendSlices(svc, test.hosts, []netip.Addr{netip.MustParseAddr(held)}, func(name string) dns.Answer { return answers[name] })

		require.Len(t, found, 1, test.hosts)
		assert.Equal(t, []string{test.want}, found[0].Endpoints[0].Addresses, test.hosts)
	}
}

func TestTwoPodsOfOneVMAreOneBackend(t *testing.T) {
	t.Parallel()

	const (
		first, second      = "10.244.0.1", "10.244.0.2"
		several, unready   = resources.ReasonMultipleBackends, resources.ReasonBackendNotReady
		source, target     = "virt-launcher-cp-x7k2p9-bbbbb", "virt-launcher-cp-x7k2p9-ccccc"
		neighbour, request = "virt-launcher-cp-m4n8q2-bbbbb", "the-request"
	)

	cut := "virt-launcher-" + strings.Repeat("a", 44)

	for name, test := range map[string]struct {
		selects string
		reason  resources.Reason
		pods    [2]string
		want    []string
		ready   [2]bool
	}{
		"the old pod lingers":          {pods: [2]string{source, target}, ready: [2]bool{false, true}, want: []string{second}},
		"both are ready":               {pods: [2]string{source, target}, ready: [2]bool{true, true}, want: []string{first, second}},
		"neither is":                   {pods: [2]string{source, target}, want: []string{first, second}, reason: unready},
		"two VMs":                      {pods: [2]string{source, neighbour}, ready: [2]bool{true, true}, reason: several},
		"two VMs, one of them ready":   {pods: [2]string{source, neighbour}, ready: [2]bool{true, false}, reason: several},
		"other pods, one ready":        {pods: [2]string{"a", "b"}, ready: [2]bool{true, false}, want: []string{first}},
		"other pods, both ready":       {pods: [2]string{"a", "b"}, ready: [2]bool{true, true}, reason: several},
		"cut names":                    {pods: [2]string{cut + "bbbbb", cut + "ccccc"}, ready: [2]bool{true, true}, reason: several},
		"cut names of a named machine": {pods: [2]string{cut + "bbbbb", cut + "ccccc"}, ready: [2]bool{true, true}, selects: request, want: []string{first, second}},
	} {
		svc, slice := &corev1.Service{}, &discoveryv1.EndpointSlice{}
		svc.Labels, svc.Spec.Selector = map[string]string{resources.LabelMachineRequest: request}, map[string]string{"vm": test.selects}

		for i, addr := range []string{first, second} {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses: []string{addr}, Conditions: discoveryv1.EndpointConditions{Ready: &test.ready[i]}, TargetRef: &corev1.ObjectReference{Name: test.pods[i]},
			})
		}

		got, problem := service.Backends(svc, []*discoveryv1.EndpointSlice{slice})

		assert.ElementsMatch(t, addrs(test.want...), got, name)
		assert.Equal(t, test.reason, problem.Reason, name)
	}
}

func TestAServiceThatNeedsPodsSaysSoOfOtherBackends(t *testing.T) {
	t.Parallel()

	for name, test := range map[string]struct {
		policy     corev1.ServiceExternalTrafficPolicy
		targetType string
		reason     resources.Reason
	}{
		"node ports": {corev1.ServiceExternalTrafficPolicyCluster, "instance", ""},
		"local":      {corev1.ServiceExternalTrafficPolicyLocal, "", resources.ReasonInvalidBackend},
		"ip targets": {corev1.ServiceExternalTrafficPolicyCluster, "ip", resources.ReasonInvalidBackend},
	} {
		svc := servedAt()
		svc.Annotations = map[string]string{"service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": test.targetType}
		svc.Spec.ExternalTrafficPolicy, svc.Spec.Ports = test.policy, []corev1.ServicePort{{}}

		_, problem := service.BackendSlices(svc, []config.Host{"192.0.2.1"}, nil, nil)

		assert.Equal(t, test.reason, problem.Reason, name)
	}
}
