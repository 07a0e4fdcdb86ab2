// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func claimIn(t *testing.T, pool string) allocator.Claim {
	t.Helper()

	cfg, err := config.Parse([]byte("pools: {default: {" + pool + "}}"))
	require.NoError(t, err)

	claim, err := allocator.NewClaim(cfg, "default", allocator.Machine{Machine: config.Machine{RequestID: "a", MachineSet: "cp"}})
	require.NoError(t, err)

	claim.Port = 30000

	return claim
}

func TestThePoolsSettingsReachTheService(t *testing.T) {
	t.Parallel()

	for pool, edit := range map[string]func(*corev1.ServiceSpec){
		"type: LoadBalancer": func(*corev1.ServiceSpec) {},
		"type: NodePort": func(spec *corev1.ServiceSpec) {
			spec.Type, spec.Ports[0].Port, spec.Ports[0].NodePort = corev1.ServiceTypeNodePort, 51820, 30000
		},
		"trafficPolicy: Local":         func(spec *corev1.ServiceSpec) { spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal },
		"class: example.com/lb":        func(spec *corev1.ServiceSpec) { spec.LoadBalancerClass = new("example.com/lb") },
		"sourceRanges: [192.0.2.0/24]": func(spec *corev1.ServiceSpec) { spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"} },
		"allocateNodePorts: false":     func(spec *corev1.ServiceSpec) { spec.AllocateLoadBalancerNodePorts = new(false) },
		"ipFamilies: [IPv6, IPv4]": func(spec *corev1.ServiceSpec) {
			spec.IPFamilies, spec.IPFamilyPolicy = []corev1.IPFamily{corev1.IPv6Protocol, corev1.IPv4Protocol}, new(corev1.IPFamilyPolicyRequireDualStack)
		},
	} {
		claim := claimIn(t, pool)
		want := corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyCluster, Selector: claim.Settings.Selector,
			Ports: []corev1.ServicePort{{Name: "kubespan", Protocol: corev1.ProtocolUDP, Port: 30000, TargetPort: intstr.FromInt32(51820)}},
		}
		edit(&want)

		made := service.ForMachine("test", claim, nil)

		assert.Equal(t, want, made.Spec, pool)
		assert.Equal(t, made, service.ForMachine("test", claim, made), "%s: building again changes nothing", pool)
		assert.True(t, service.IsOurs("test", made), pool)
		assert.False(t, service.IsOurs("other", made), pool)
	}
}

func TestOnlyOurFieldsOfAServiceChange(t *testing.T) {
	t.Parallel()

	current := service.ForMachine("test", claimIn(t, "annotations: {old: x}, labels: {old: x}, sourceRanges: [192.0.2.0/24]"), nil)
	current.Annotations["theirs"], current.Labels["theirs"] = "y", "y"
	current.Spec.Ports[0].NodePort, current.Spec.Ports[0].Port = 31000, 1
	current.Spec.SessionAffinity = corev1.ServiceAffinityClientIP

	desired := service.ForMachine("test", claimIn(t, "annotations: {new: x}"), current)

	assert.ElementsMatch(t, []string{"theirs", "new", resources.AnnotationClaim}, slices.Collect(maps.Keys(desired.Annotations)))
	assert.Contains(t, desired.Labels, "theirs")
	assert.NotContains(t, desired.Labels, "old")
	assert.Empty(t, desired.Spec.LoadBalancerSourceRanges)
	assert.Equal(t, corev1.ServiceAffinityClientIP, desired.Spec.SessionAffinity)
	assert.EqualValues(t, 30000, desired.Spec.Ports[0].Port)
	assert.EqualValues(t, 31000, desired.Spec.Ports[0].NodePort, "a cloud load balancer sends traffic there")
}

func TestARestoredServiceAsksForItsAddressOnce(t *testing.T) {
	t.Parallel()

	claim := claimIn(t, "loadBalancer: metallb")
	first := service.ForMachine("test", claim, nil)
	claim.Assigned = addrs("203.0.113.7")

	assert.Contains(t, slices.Collect(maps.Values(service.ForMachine("test", claim, nil).Annotations)), "203.0.113.7")
	assert.Equal(t, first, service.ForMachine("test", claim, first))
}

func TestAServiceWithoutItsLabelsIsKnownByItsClaim(t *testing.T) {
	t.Parallel()

	svc := service.ForMachine("test", claimIn(t, ""), nil)
	svc.Labels = nil
	assert.True(t, service.IsOurs("test", svc))

	svc.Name += "-copy"
	assert.False(t, service.IsOurs("test", svc))
}

func TestSharingKey(t *testing.T) {
	t.Parallel()

	for fields, want := range map[string]string{
		"share: none": "", "share: pool": resources.ServiceName("test-pool-default"), "share: pool, shareKey: Edge_1": "Edge_1",
	} {
		claim := claimIn(t, "loadBalancer: metallb, "+fields)

		assert.Equal(t, want, service.SharingKey("test", claim))
		assert.Equal(t, want, service.ForMachine("test", claim, nil).Annotations["metallb.io/allow-shared-ip"])
	}
}

func TestDHCPIsAskedForAndOnlyTheLeaseAnnounced(t *testing.T) {
	t.Parallel()

	const annotation = "kube-vip.io/loadbalancerIPs"

	claim := claimIn(t, "loadBalancer: kube-vip, address: 0.0.0.0")
	made := service.ForMachine("test", claim, nil)

	assert.Equal(t, "0.0.0.0", made.Annotations[annotation])
	assert.Equal(t, made, service.ForMachine("test", claim, made))
	assert.Empty(t, service.KnownEndpoints(claim))
	assert.Empty(t, service.ChooseAddresses(claim, service.Network{Service: servedAt("0.0.0.0")}).Endpoints)

	leased := service.ChooseAddresses(claim, service.Network{Service: servedAt("192.168.0.155")})
	assert.Equal(t, addrs("192.168.0.155"), service.AddressesOf(leased.Endpoints))
	assert.Empty(t, leased.Problem)

	claim.Assigned = leased.Assigned
	assert.Equal(t, "0.0.0.0", service.ForMachine("test", claim, nil).Annotations[annotation], "a leased address is not ours to take again")
}
