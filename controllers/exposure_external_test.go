// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestExternalServicesAreAnnouncedAndNeverWritten(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(poolWith("type: External"))

	machines := env.RequestMachines("set", 2)
	one, two := machines[0], machines[1]

	assert.Contains(t, env.WaitReason(one, resources.ReasonExternalServiceMissing).Message, "omni-kubespan.dev/machine-request="+one)

	env.AddForeignService("one", one, 51820)
	env.AddForeignService("two", two, 51820)
	env.SetServiceIngress("one", "203.0.113.1")
	env.SetServiceIngress("two", "203.0.113.2")
	env.WaitEndpoints(one, "203.0.113.1:51820")
	env.WaitEndpoints(two, "203.0.113.2:51820")

	t.Log("one endpoint for two")
	env.SetServiceIngress("two", "203.0.113.1")
	assert.Contains(t, env.WaitReason(two, resources.ReasonEndpointConflict).Message, one)
	env.WaitEndpoints(one, "203.0.113.1:51820")
	env.WaitEndpoints(two, "203.0.113.2:51820")

	t.Log("they swap")
	env.SetServiceIngress("one", "203.0.113.2")
	env.WaitEndpoints(one, "203.0.113.2:51820")
	env.WaitEndpoints(two, "203.0.113.1:51820")

	t.Log("two Services for one")
	env.AddForeignService("extra", one, 51821)
	assert.Contains(t, env.WaitReason(one, resources.ReasonMultipleServices).Message, "extra, one")

	t.Log("the Service vanishes")
	env.DeleteService("extra")
	env.DeleteService("one")
	env.WaitReason(one, resources.ReasonExternalServiceMissing)
	env.WaitEndpoints(one, "203.0.113.2:51820")

	t.Log("its endpoint now leads to another machine")
	env.SetServiceIngress("two", "203.0.113.2")
	env.WaitEndpoints(two, "203.0.113.2:51820")
	env.WaitPatch(one, func(patch string) bool { return !strings.Contains(patch, "203.0.113") })
	env.WaitAnnounced(two, "203.0.113.2:51820", "203.0.113.1:51820")
	env.Settle()
	assert.Len(t, env.Claims(), 2, "the retired endpoint stays claimed")

	env.DeleteSet("set")
	env.WaitTrue("the release", func() bool { return len(env.Exposures())+len(env.Claims()) == 0 })
	assert.Len(t, env.Services(), 1)
	assert.Empty(t, env.KubeProxy.Writes())
}

func TestExternalServicesOfEachKind(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.AddNode("10.0.0.1", "203.0.113.1")
	env.Embed(fmt.Sprintf(`
pools:
  theirs: {type: External, nodeSelector: {%s: %s}}
  ours: {ports: 52000-52009, address: 203.0.113.10}
expose: [{machineSet: ours, pool: ours}, {machineSet: "*", pool: theirs}]
`, harness.NodeLabel, env.Namespace))

	env.WaitEndpoints(env.RequestMachines("ours", 1)[0], "203.0.113.10:52000")

	// The ID is too long for a label value.
	set := strings.Repeat("long", 15)
	ids := env.RequestMachines(set, 5)
	create := func(i int, port int32, edit func(*corev1.Service)) *corev1.Service {
		return env.AddForeignService(fmt.Sprint("s", i), resources.LabelValue(ids[i]), port, edit)
	}
	at := func(address string) func(*corev1.Service) {
		return func(service *corev1.Service) {
			service.Spec.Type, service.Spec.ExternalIPs = corev1.ServiceTypeClusterIP, []string{address}
		}
	}

	nodePort := create(0, 1, func(service *corev1.Service) { service.Spec.Type = corev1.ServiceTypeNodePort })
	env.WaitEndpoints(ids[0], fmt.Sprint("203.0.113.1:", nodePort.Spec.Ports[0].NodePort))

	create(1, 52001, at("203.0.113.5"))
	env.WaitEndpoints(ids[1], "203.0.113.5:52001")
	assert.Equal(t, "udp-52001", env.WaitClaim(ids[1]).Metadata().ID(), "in a pool's range, the bare port is claimed")

	create(2, 52000, at("203.0.113.6"))
	env.WaitReason(ids[2], resources.ReasonEndpointConflict)

	create(3, 1, func(service *corev1.Service) { service.Spec.Ports[0].Protocol = corev1.ProtocolTCP })
	env.WaitReason(ids[3], resources.ReasonExternalServiceInvalid)

	create(4, 1, func(service *corev1.Service) { service.Spec.Type = corev1.ServiceTypeClusterIP })
	env.WaitReason(ids[4], resources.ReasonExternalServiceInvalid)

	added, _ := env.Scale("ours", 2)
	env.WaitEndpoints(added[0], "203.0.113.10:52002")
	env.Settle()
}

func TestAMachineThatIsNoPodGetsAnEndpointSliceOfOurs(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	machines := env.RequestMachines("set", 2)
	env.Embed(tenPorts + fmt.Sprintf(`backend: {addresses: '{{ if eq .RequestID %q }}192.0.2.1{{ else }}192.0.2.2{{ end }}'}`, machines[0]))

	endpointSlices := env.Kube.DiscoveryV1().EndpointSlices(env.Namespace)
	waitSlice := func(id, address string) (found discoveryv1.EndpointSlice) {
		env.WaitTrue("the EndpointSlice", func() bool {
			list, err := endpointSlices.List(t.Context(), metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + resources.ServiceName(id)})
			if err != nil || len(list.Items) != 1 {
				return false
			}

			found = list.Items[0]

			return found.Endpoints[0].Addresses[0] == address
		})

		return found
	}

	waitSlice(machines[1], "192.0.2.2")

	slice := waitSlice(machines[0], "192.0.2.1")
	assert.EqualValues(t, 51820, *slice.Ports[0].Port)
	assert.Empty(t, env.WaitService(machines[0]).Spec.Selector)
	env.WaitExposure(machines[0], func(spec *resources.KubeSpanExposureSpec) bool {
		return len(spec.Backends) == 1 && spec.Backends[0] == netip.MustParseAddr("192.0.2.1")
	})

	slice.Endpoints[0].Addresses[0] = "192.0.2.9"
	_, err := endpointSlices.Update(t.Context(), &slice, metav1.UpdateOptions{})
	assert.NoError(t, err)
	waitSlice(machines[0], "192.0.2.1")

	env.DeleteSet("set")
	env.WaitReleased(machines[0])
	env.WaitReleased(machines[1])

	left, err := endpointSlices.List(t.Context(), metav1.ListOptions{})
	assert.NoError(t, err)
	assert.Empty(t, left.Items)
}
