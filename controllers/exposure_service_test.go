// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/gen/xslices"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func isOtherThan(old *corev1.Service) func(*corev1.Service) bool {
	return func(service *corev1.Service) bool { return service.UID != old.UID }
}

func TestThePatchFollowsTheAddress(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(poolWith("ports: 52000-52009"))

	id := env.RequestMachines("set", 1)[0]

	for _, address := range []string{"203.0.113.10", "203.0.113.20"} {
		env.SetIngress(id, address)
		env.WaitEndpoints(id, address+":52000")
	}

	env.SetIngress(id)
	env.WaitReason(id, resources.ReasonWaitingForAddress)
	env.WaitEndpoints(id, "203.0.113.20:52000")

	env.AddForeignService("usurper", "another-machine", 52000)
	env.SetServiceIngress("usurper", "203.0.113.20")

	assert.Contains(t, env.WaitPatch(id, func(patch string) bool { return !strings.Contains(patch, "203.0.113.20") }), "enabled: true", "KubeSpan stays on")

	env.SetIngress(id, "203.0.113.30")
	env.WaitEndpoints(id, "203.0.113.30:52000")
}

func TestADeclaredAddressIsAnnouncedAtOnceAndAnotherLoudly(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(tenPorts)

	id := env.RequestMachines("set", 1)[0]
	env.WaitEndpoints(id, "203.0.113.10:52000")

	service := env.SetIngress(id, "203.0.113.99")
	assert.Equal(t, "203.0.113.10", service.Annotations["metallb.io/loadBalancerIPs"])

	exposure := env.WaitExposure(id, func(spec *resources.KubeSpanExposureSpec) bool { return spec.Reason == resources.ReasonAddressMismatch })
	mismatch, _ := harness.ConditionOf(exposure.TypedSpec(), resources.ReasonAddressMismatch)
	assert.Regexp(t, "203.0.113.10.*203.0.113.99", mismatch.Message)
	env.WaitEndpoints(id, "203.0.113.99:52000")
}

func TestEventsAreRecordedOnChangeOnly(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	id := env.RequestMachines("set", 1)[0]
	instance := env.Embed(poolWith("ports: 52000-52009"))

	waitEvents := func(want ...string) {
		env.Wait("the Events", func() error {
			events, err := env.Kube.CoreV1().Events(env.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "source=omni-kubespan"})
			if err != nil {
				return err
			}

			got := xslices.Map(events.Items, func(event corev1.Event) string { return event.Type + " " + event.Reason })
			if !slices.Equal(got, want) {
				return fmt.Errorf("got %v", got)
			}

			return nil
		})
	}

	waitEvents("Warning WaitingForAddress")
	env.SetIngress(id, "203.0.113.10")
	waitEvents("Warning WaitingForAddress", "Normal Announced")

	instance.Stop()
	env.Embed(poolWith("ports: 52000-52009"))
	env.Settle()
	waitEvents("Warning WaitingForAddress", "Normal Announced")
}

func TestOtherControllersFieldsStay(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(poolWith("ports: 52000-52009, loadBalancer: kube-vip"))

	id := env.RequestMachines("set", 1)[0]
	name := env.SetIngress(id, "203.0.113.10").Name

	env.WaitEndpoints(id, "203.0.113.10:52000")

	theirs := env.EditService(name, func(service *corev1.Service) {
		service.Annotations["kube-vip.io/loadbalancerIPs"] = "203.0.113.10"
		service.Labels["implementation"] = "kube-vip"
		service.Finalizers = []string{"example.com/cleanup"}
		service.Spec.LoadBalancerIP = "203.0.113.10"
		service.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
	})

	for what, edit := range map[string]func(*corev1.Service){
		"port":     func(service *corev1.Service) { service.Spec.Ports[0].Port = 52007 },
		"target":   func(service *corev1.Service) { service.Spec.Ports[0].TargetPort = intstr.FromInt32(1) },
		"selector": func(service *corev1.Service) { service.Spec.Selector["app"] = "other" },
		"policy": func(service *corev1.Service) {
			service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		},
		"claim":  func(service *corev1.Service) { service.Annotations[resources.AnnotationClaim] = "{" },
		"labels": func(service *corev1.Service) { service.Labels = map[string]string{"implementation": "kube-vip"} },
	} {
		edited := env.EditService(name, edit)
		restored := env.WaitService(id, func(service *corev1.Service) bool { return service.ResourceVersion != edited.ResourceVersion })

		assert.Equal(t, theirs.UID, restored.UID, what)
		assert.Equal(t, theirs.Spec, restored.Spec, what)
		assert.Equal(t, theirs.Labels, restored.Labels, what)
		assert.Equal(t, theirs.Annotations, restored.Annotations, what)
		assert.Equal(t, theirs.Finalizers, restored.Finalizers, what)
	}

	env.Settle()
	env.WaitEndpoints(id, "203.0.113.10:52000")

	// The finalizer holds up our release, and with it the port, but not the machine's deletion.
	env.DeleteSet("set")
	assert.Contains(t, env.WaitReason(id, resources.ReasonServiceTerminating).Message, "example.com/cleanup")
	assert.Len(t, env.Claims(id), 1)

	env.EditService(name, func(service *corev1.Service) { service.Finalizers = nil })
	env.WaitReleased(id)
}

func TestADeletedServiceComesBackOnItsPortAndAsksForItsAddress(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(poolWith("ports: 52000-52009, loadBalancer: metallb"))

	first := env.RequestMachines("first", 1)[0]
	env.WaitService(first)

	id := env.RequestMachines("second", 1)[0]
	old := env.SetIngress(id, "203.0.113.10")

	env.WaitEndpoints(id, "203.0.113.10:52001")
	env.DeleteSet("first")
	env.WaitReleased(first)

	env.DeleteService(old.Name)

	restored := env.WaitService(id, isOtherThan(old))
	assert.EqualValues(t, 52001, restored.Spec.Ports[0].Port, "not the lower port that is free now")
	assert.Equal(t, "203.0.113.10", restored.Annotations["metallb.io/loadBalancerIPs"])

	env.EditService(old.Name, func(service *corev1.Service) {
		service.Spec.Type, service.Spec.ExternalTrafficPolicy, service.Spec.Ports[0].NodePort = corev1.ServiceTypeClusterIP, "", 0
	})
	env.WaitService(id, func(service *corev1.Service) bool { return service.Spec.Type == corev1.ServiceTypeLoadBalancer })
	env.WaitEndpoints(id, "203.0.113.10:52001")
}

func TestAServiceOfOurNameThatIsNotOursIsLeftAlone(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	id := env.RequestMachines("set", 1)[0]
	theirs := env.AddForeignService(resources.ServiceName(id), id, 443)

	env.Embed(tenPorts)
	env.WaitReason(id, resources.ReasonServiceNameTaken)
	assert.False(t, env.HasPatchRequest(id))

	env.DeleteSet("set")
	env.WaitGone(resources.NewKubeSpanExposure(env.Provider, id).Metadata())

	if services := env.Services(); assert.Len(t, services, 1) {
		assert.Equal(t, theirs.ResourceVersion, services[0].ResourceVersion)
	}
}

func TestARefusedServiceHasAReasonAndIsRetried(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	quotas := env.Kube.CoreV1().ResourceQuotas(env.Namespace)

	_, err := quotas.Create(t.Context(), &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "none"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourceServicesLoadBalancers: resource.MustParse("0")}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	env.WaitTrue("the quota to take effect", func() bool {
		quota, err := quotas.Get(t.Context(), "none", metav1.GetOptions{})

		return err == nil && len(quota.Status.Used) > 0
	})

	env.Embed(tenPorts)

	id := env.RequestMachines("set", 1)[0]
	assert.Contains(t, env.WaitReason(id, resources.ReasonServiceRejected).Message, "exceeded quota")
	assert.False(t, env.HasPatchRequest(id), "an endpoint that leads nowhere is not announced")

	require.NoError(t, quotas.Delete(t.Context(), "none", metav1.DeleteOptions{}))
	env.WaitEndpoints(id, "203.0.113.10:52000")
}

func TestEveryLoadBalancerSettingReachesTheService(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(`
pools:
  dual:
    ports: 52000-52009
    loadBalancer: cilium
    address: [2001:db8::10, 203.0.113.10]
    ipFamilies: [IPv6, IPv4]
    share: pool
    class: example.com/edge
    annotations: {example.com/note: "a: {b}"}
    labels: {tier: edge}
    sourceRanges: [192.0.2.0/24, "2001:db8:1::/48"]
    allocateNodePorts: false
  local: {ports: 53000-53009, trafficPolicy: Local, advertise: 198.51.100.7, hairpin: true}
  sets: {ports: 54000-54009, loadBalancer: metallb, share: machineSet}
expose:
  - {machineSet: dual, pool: dual}
  - {machineSet: local, pool: local}
  - {machineSet: "*", pool: sets}
kubespan: {enable: document}
backend:
  selector: {vm: "{{ .ProviderID }}.{{ .RequestID }}", set: "{{ .MachineSet }}"}
`)

	id := env.RequestMachines("dual", 1, harness.TalosVersion("1.13.3"))[0]
	dual := env.WaitService(id)

	assert.Equal(t, []corev1.IPFamily{corev1.IPv6Protocol, corev1.IPv4Protocol}, dual.Spec.IPFamilies)
	assert.Equal(t, "2001:db8::10,203.0.113.10", dual.Annotations["lbipam.cilium.io/ips"])
	assert.NotEmpty(t, dual.Annotations["lbipam.cilium.io/sharing-key"])
	assert.Equal(t, new("example.com/edge"), dual.Spec.LoadBalancerClass)
	assert.Equal(t, "a: {b}", dual.Annotations["example.com/note"])
	assert.Equal(t, "edge", dual.Labels["tier"])
	assert.Equal(t, []string{"192.0.2.0/24", "2001:db8:1::/48"}, dual.Spec.LoadBalancerSourceRanges)
	assert.Zero(t, dual.Spec.Ports[0].NodePort)
	assert.Equal(t, map[string]string{"vm": string(env.Provider) + "." + id, "set": "dual"}, dual.Spec.Selector)
	assert.Equal(t, []netip.AddrPort{netip.MustParseAddrPort("[2001:db8::10]:52000"), netip.MustParseAddrPort("203.0.113.10:52000")}, env.WaitEndpoints(id))
	assert.Contains(t, env.WaitPatch(id), "kind: KubeSpanConfig\nenabled: true")

	id = env.RequestMachines("local", 1)[0]
	assert.Equal(t, corev1.ServiceExternalTrafficPolicyLocal, env.SetIngress(id, "10.0.0.5").Spec.ExternalTrafficPolicy)
	env.WaitEndpoints(id, "198.51.100.7:53000")
	assert.NotContains(t, env.WaitPatch(id), "KubeSpanConfig", "Talos 1.12 does not know it")

	keys := xslices.Map(slices.Concat(env.RequestMachines("one", 2), env.RequestMachines("two", 1)), func(id string) string {
		return env.WaitService(id).Annotations["metallb.io/allow-shared-ip"]
	})

	assert.Equal(t, keys[0], keys[1])
	assert.NotEqual(t, keys[0], keys[2])

	env.Settle()
}

func TestAConfigEditNeverCutsOffALiveMachine(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	id := env.RequestMachines("set", 1)[0]
	instance := env.Embed(poolWith("ports: 52000-52009, annotations: {old: x}, labels: {old: x}, sourceRanges: 192.0.2.0/24, allocateNodePorts: false"))

	original := env.SetIngress(id, "10.0.0.5")
	env.WaitEndpoints(id, "10.0.0.5:52000")

	instance.Stop()
	instance = env.Embed(poolWith("ports: 52000-52009, annotations: {new: x}, advertise: 203.0.113.10"))

	patch := env.WaitPatch(id, func(patch string) bool { return strings.Contains(patch, "203.0.113.10:52000") })
	edited := env.WaitService(id)

	assert.Equal(t, original.UID, edited.UID)
	assert.Contains(t, edited.Annotations, "new")
	assert.NotContains(t, edited.Annotations, "old")
	assert.NotContains(t, edited.Labels, "old")
	assert.Empty(t, edited.Spec.LoadBalancerSourceRanges)
	assert.NotZero(t, edited.Spec.Ports[0].NodePort)

	for _, edit := range []struct {
		config string
		reason resources.Reason
	}{
		{poolWith("type: NodePort"), resources.ReasonPoolChanged},
		{"", resources.ReasonNoLongerSelected},
		{"kubespan: {enable: never}", resources.ReasonKubeSpanKept},
	} {
		instance.Stop()
		instance = env.Embed(edit.config)

		env.WaitReason(id, edit.reason)
		assert.Equal(t, patch, env.WaitPatch(id))
		assert.Equal(t, edited.ResourceVersion, env.WaitService(id).ResourceVersion)
	}

	env.DeleteService(edited.Name)
	assert.Equal(t, edited.Annotations, env.WaitService(id, isOtherThan(edited)).Annotations, "restored from the claim, as its pool is gone")

	env.DeleteSet("set")
	env.WaitReleased(id)
}
