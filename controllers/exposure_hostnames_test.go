// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/dnsserver"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func answer(name, address string) {
	dns.Set(name, dnsserver.Record{Addresses: []netip.Addr{netip.MustParseAddr(address)}})
}

func TestALoadBalancersHostNameIsResolvedAndRefreshed(t *testing.T) {
	t.Parallel()

	const (
		name       = "lb.example.net"
		configText = "expose: [{machineSet: '*'}]"
	)

	env := harness.NewStandIn(t)
	instance := env.Embed(configText)

	dns.Set("silent.example.net", dnsserver.Record{Silent: true})

	stuck := env.RequestMachines("stuck", 1)[0]
	env.SetIngress(stuck, "silent.example.net")

	id := env.RequestMachines("set", 1)[0]
	env.SetIngress(id, name)
	assert.Contains(t, env.WaitReason(id, resources.ReasonHostNotResolved).Message, name)
	assert.Empty(t, env.WaitExposure(id).TypedSpec().Endpoints)

	for _, address := range []string{"203.0.113.1", "203.0.113.2"} {
		answer(name, address)
		env.WaitEndpoints(id, address+":52001")
	}

	env.DeleteSet("stuck")
	env.WaitReleased(stuck)

	dns.Set(name, dnsserver.Record{FailIPv4: true, FailIPv6: true})
	env.WaitReason(id, resources.ReasonHostNotResolved)

	// After a restart the last answer is only in the claim.
	instance.Stop()

	before := len(env.OmniWrites())

	env.Embed(configText)

	// Another machine shows that the controllers are at work, and that the name's lookup has ended.
	canary := env.RequestMachines("canary", 1)[0]
	env.SetIngress(canary, name)
	env.WaitReason(canary, resources.ReasonHostNotResolved)
	env.Settle()

	for _, write := range env.OmniWrites()[before:] {
		assert.Contains(t, []string{canary, resources.ClaimID(52000), env.Provider.PatchID(canary)}, write.ID)
	}

	assert.NotContains(t, env.WaitPatch(id), name)
	env.WaitEndpoints(id, "203.0.113.2:52001")
}

func TestAdvertisedAndBackendNamesAreResolved(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	id := env.RequestMachines("set", 1)[0]

	env.Embed(`
pools: {default: {advertise: edge.example.net}}
expose: [{machineSet: '*'}]
backend: {addresses: "{{ .MachineID }}.vms.example.net"}
`)

	backend := env.WaitExposure(id).TypedSpec().MachineID + ".vms.example.net"

	for _, last := range []string{"1", "2"} {
		answer("edge.example.net", "203.0.113."+last)
		answer(backend, "192.0.2."+last)

		env.WaitEndpoints(id, "203.0.113."+last+":52000")
		env.WaitTrue("the EndpointSlice", func() bool {
			list, err := env.Kube.DiscoveryV1().EndpointSlices(env.Namespace).List(t.Context(),
				metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + resources.ServiceName(id)})

			return err == nil && len(list.Items) == 1 && list.Items[0].Endpoints[0].Addresses[0] == "192.0.2."+last
		})
	}
}

func TestAnIPv6EndpointStandsWhileAAAAFailsAcrossARestart(t *testing.T) {
	t.Parallel()

	const name = "dual.example.net"

	var (
		config = poolWith("type: Static, ports: 52000-52009, advertise: " + name)
		record = dnsserver.Record{Addresses: []netip.Addr{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("2001:db8::1")}}
	)

	dns.Set(name, record)

	env := harness.NewStandIn(t)
	instance := env.Embed(config)
	id := env.RequestMachines("set", 1)[0]

	env.WaitEndpoints(id, "203.0.113.1:52000", "[2001:db8::1]:52000")
	env.Settle()
	instance.Stop()

	record.FailIPv6 = true
	dns.Set(name, record)

	before := len(env.OmniWrites())

	env.Embed(config)
	assert.Contains(t, env.WaitReason(id, resources.ReasonHostNotResolved).Message, name)
	env.Settle()
	env.WaitEndpoints(id, "203.0.113.1:52000", "[2001:db8::1]:52000")

	for _, write := range env.OmniWrites()[before:] {
		assert.Equal(t, env.WaitExposure(id).Metadata().Type(), write.Type, "only the status changes")
	}

	// An answer that the name has no such address does withdraw it.
	answer(name, "203.0.113.1")
	env.WaitEndpoints(id, "203.0.113.1:52000")
}
