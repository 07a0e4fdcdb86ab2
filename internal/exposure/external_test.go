// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"net/netip"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestWhichExternalServiceCounts(t *testing.T) {
	t.Parallel()

	of := func(protocol corev1.Protocol, deleted *metav1.Time) *corev1.Service {
		return &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: deleted},
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Name: service.PortName, Protocol: protocol, Port: 40000}}},
		}
	}

	udp, tcp, going := of(corev1.ProtocolUDP, nil), of(corev1.ProtocolTCP, nil), of(corev1.ProtocolUDP, &metav1.Time{})

	for name, test := range map[string]struct {
		reason   resources.Reason
		services []*corev1.Service
		want     externalService
	}{
		"none":                      {reason: resources.ReasonExternalServiceMissing},
		"one":                       {services: []*corev1.Service{udp}, want: externalService{labelled: udp, usable: udp, port: 40000}},
		"one beside its forerunner": {services: []*corev1.Service{going, udp}, want: externalService{labelled: udp, usable: udp, port: 40000}},
		"two":                       {services: []*corev1.Service{udp, udp}, reason: resources.ReasonMultipleServices},
		"no UDP port":               {services: []*corev1.Service{tcp}, want: externalService{labelled: tcp}, reason: resources.ReasonExternalServiceInvalid},
	} {
		found, problem := chooseExternalService("a", "vms", test.services)

		assert.Equal(t, test.want, found, name)
		assert.Equal(t, test.reason, problem.Reason, name)
	}
}

func TestExternalEndpointsAreClaimedOneByOne(t *testing.T) {
	t.Parallel()

	const one, two = "203.0.113.1:40000", "203.0.113.2:40000"

	s := newSite(t, external)
	s.request("a")
	s.request("b")

	claim := func(id resource.ID, wanted ...string) ([]netip.AddrPort, resources.Reason) {
		seen, around, write, chosen := s.stepInputs(id)
		claimed, result := claimEndpoints(t.Context(), s.Config, seen, around, write.claims, chosen.claim, endpoints(wanted...))
		require.NoError(t, result.Err)

		return claimed.Endpoints, result.Problem.Reason
	}

	got, _ := claim("a", one)
	require.Equal(t, endpoints(one), got)

	got, reason := claim("b", one, two)
	assert.Equal(t, endpoints(two), got)
	assert.Equal(t, resources.ReasonEndpointConflict, reason)

	got, reason = claim("a", two)
	assert.Equal(t, endpoints(one), got, "with nothing new to be had, the last endpoint stands")
	assert.Equal(t, resources.ReasonEndpointConflict, reason)
}
