// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/cosi-project/runtime/pkg/resource"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// assign does what a load balancer does.
func (s *site) assign(ctx context.Context, machine resource.ID, addr netip.Addr) (*corev1.Service, error) {
	patch := fmt.Appendf(nil, `{"status":{"loadBalancer":{"ingress":[{"ip":%q}]}}}`, addr)

	return s.kube.Client().CoreV1().Services(namespace).Patch(ctx, resources.ServiceName(machine), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
}

// bringUp gives each Service its address and the EndpointSlice of a running pod, which the product then holds in memory too.
func (s *site) bringUp(ctx context.Context) error {
	return inParallel(ctx, len(s.machines), func(ctx context.Context, i int) error {
		svc, err := s.assign(ctx, s.machines[i], netip.MustParseAddr(declaredAddress))
		if err != nil {
			return err
		}

		slice := service.EndpointSlice(svc, corev1.IPv4Protocol, []netip.Addr{netip.AddrFrom4([4]byte{10, 244, byte(i >> 8), byte(i)})})
		slice.Labels[discoveryv1.LabelManagedBy] = "endpointslice-controller.k8s.io"

		pod := &slice.Endpoints[0]
		pod.NodeName, pod.Conditions.Serving, pod.Conditions.Terminating = new(fmt.Sprintf("node-%03d", i%100)), new(true), new(false)
		pod.TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: namespace, Name: "virt-launcher-" + s.machines[i], UID: svc.UID}

		_, err = s.kube.Client().DiscoveryV1().EndpointSlices(namespace).Create(ctx, slice, metav1.CreateOptions{})

		return err
	})
}

// addOthers creates Services that have nothing to do with the product.
func (s *site) addOthers(ctx context.Context, n int) error {
	return inParallel(ctx, n, func(ctx context.Context, i int) error {
		name := fmt.Sprintf("other-%05d", i)
		labels := map[string]string{"app.kubernetes.io/name": name}

		_, err := s.kube.Client().CoreV1().Services(namespace).Create(ctx, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
			Spec:       corev1.ServiceSpec{Selector: labels, Ports: []corev1.ServicePort{{Name: "https", Port: 443}}},
		}, metav1.CreateOptions{})

		return err
	})
}
