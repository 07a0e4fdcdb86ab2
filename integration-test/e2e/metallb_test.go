// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build e2e && linux

package e2e_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestServiceDeletedByHandReturnsAtTheSameEndpoint(t *testing.T) {
	for name, pool := range map[string]string{
		"LoadBalancer": "{type: LoadBalancer, ports: 52000-52009, loadBalancer: metallb}",
		"NodePort":     "{type: NodePort, ipFamilies: [IPv4]}",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, pool)
			vms := s.startVMs(3)

			// Free the lowest address. MetalLB gives it to the next Service that does not ask for its old one.
			slices.SortFunc(vms, func(a, b *vm) int { return s.endpoint(a).Compare(s.endpoint(b)) })
			s.DeleteMachine(vms[0].request)
			s.WaitReleased(vms[0].request)

			for _, v := range vms[1:] {
				s.requireReachable(newWorker(t), v)

				old, requirePatchUntouched := s.WaitService(v.request), s.watchPatch(v)

				s.DeleteService(old.Name)

				restored := s.WaitService(v.request, func(service *corev1.Service) bool {
					return service.UID != old.UID && len(service.Status.LoadBalancer.Ingress) == len(old.Status.LoadBalancer.Ingress)
				})

				assert.Equal(t, old.Status.LoadBalancer, restored.Status.LoadBalancer)
				assert.Equal(t, old.Spec.ClusterIPs, restored.Spec.ClusterIPs)
				requirePatchUntouched()
				s.requireReachable(newWorker(t), v)
			}
		})
	}
}

func TestExposureQuotesWhyMetalLBGivesNoAddress(t *testing.T) {
	for _, test := range []struct {
		name, setting string
		outside       []netip.AddrPort
	}{
		{name: "unknown address pool", setting: "annotations: {metallb.io/address-pool: missing}"},
		// A declared address is announced without waiting for the load balancer.
		{name: "address outside its pool", setting: "share: pool, address: 203.0.113.200", outside: []netip.AddrPort{netip.MustParseAddrPort("203.0.113.200:52000")}},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newSite(t, "{type: LoadBalancer, ports: 52000-52009, loadBalancer: metallb, "+test.setting+"}")
			request := s.RequestMachines(machineSet, 1)[0]
			service := s.WaitService(request)
			refusals := fields.Set{"reason": "AllocationFailed", "involvedObject.name": service.Name}

			s.Wait("the exposure to quote MetalLB", func() error {
				events, err := s.Kube.CoreV1().Events(s.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: refusals.String()})
				if err != nil {
					return err
				}

				link, _ := s.WaitExposure(request).TypedSpec().Link(resources.LinkAddress)
				quoted := func(event corev1.Event) bool { return strings.Contains(link.Condition.Message, event.Message) }

				if link.State != resources.LinkBroken || !slices.ContainsFunc(events.Items, quoted) {
					return fmt.Errorf("its link is %+v, and the Events are %v", link, events.Items)
				}

				t.Log(link.Condition.Message)

				return nil
			})

			s.waitQuiet()
			assert.Equal(t, append(test.outside, clusterEndpointOf(service)), s.patch(request).KubespanConfig().ExtraAnnouncedEndpoints())
		})
	}
}
