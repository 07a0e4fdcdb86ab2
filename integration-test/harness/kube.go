// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Services returns all Services of the namespace as they are now.
func (e *Env) Services() []corev1.Service {
	e.t.Helper()

	return e.listServices("")
}

func (e *Env) servicesOf(requestID string) []corev1.Service {
	e.t.Helper()

	return e.listServices(labels.Set{
		resources.LabelMachineRequest: resources.LabelValue(requestID),
		resources.LabelOwner:          resources.LabelValue(string(e.Provider)),
	}.String())
}

func (e *Env) listServices(selector string) []corev1.Service {
	e.t.Helper()

	list, err := e.Kube.CoreV1().Services(e.Namespace).List(e.t.Context(), metav1.ListOptions{LabelSelector: selector})
	require.NoError(e.t, err)

	return list.Items
}

// WaitService waits until a machine has exactly one Service of ours, which meets all conditions.
func (e *Env) WaitService(requestID string, conditions ...func(*corev1.Service) bool) *corev1.Service {
	e.t.Helper()

	var found []corev1.Service

	e.Wait("the Service of "+requestID, func() error {
		if found = e.servicesOf(requestID); len(found) != 1 {
			return fmt.Errorf("it has %d", len(found))
		}

		if !meets(&found[0], conditions) {
			return fmt.Errorf("it does not meet the condition: %v", &found[0])
		}

		return nil
	})

	return &found[0]
}

// SetIngress plays the load balancer: it waits for a machine's Service and gives it these IPs or host names, or none.
func (e *Env) SetIngress(requestID string, addresses ...string) *corev1.Service {
	e.t.Helper()

	return e.SetServiceIngress(e.WaitService(requestID).Name, addresses...)
}

// SetServiceIngress is SetIngress for any Service, by name.
func (e *Env) SetServiceIngress(name string, addresses ...string) *corev1.Service {
	e.t.Helper()

	var ingress []corev1.LoadBalancerIngress

	for _, address := range addresses {
		if _, err := netip.ParseAddr(address); err == nil {
			ingress = append(ingress, corev1.LoadBalancerIngress{IP: address})
		} else {
			ingress = append(ingress, corev1.LoadBalancerIngress{Hostname: address})
		}
	}

	return e.EditServiceStatus(name, func(service *corev1.Service) { service.Status.LoadBalancer.Ingress = ingress })
}

// EditService changes a Service as a person or another controller would.
func (e *Env) EditService(name string, edit func(*corev1.Service)) *corev1.Service {
	e.t.Helper()

	return e.editService(name, edit, e.Kube.CoreV1().Services(e.Namespace).Update)
}

// EditServiceStatus changes a Service's status.
func (e *Env) EditServiceStatus(name string, edit func(*corev1.Service)) *corev1.Service {
	e.t.Helper()

	return e.editService(name, edit, e.Kube.CoreV1().Services(e.Namespace).UpdateStatus)
}

func (e *Env) editService(
	name string, edit func(*corev1.Service), update func(context.Context, *corev1.Service, metav1.UpdateOptions) (*corev1.Service, error),
) *corev1.Service {
	e.t.Helper()

	var service *corev1.Service

	e.Wait("an edit of Service "+name, func() (err error) {
		if service, err = e.Kube.CoreV1().Services(e.Namespace).Get(e.t.Context(), name, metav1.GetOptions{}); err != nil {
			return err
		}

		edit(service)

		if service, err = update(e.t.Context(), service, metav1.UpdateOptions{FieldManager: "somebody-else"}); !apierrors.IsConflict(err) {
			require.NoError(e.t, err)
		}

		return err
	})

	return service
}

// AddForeignService creates a LoadBalancer Service as somebody else would. An empty request leaves out the label.
func (e *Env) AddForeignService(name, request string, port int32, edits ...func(*corev1.Service)) *corev1.Service {
	e.t.Helper()

	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.ServiceSpec{
			Type:     corev1.ServiceTypeLoadBalancer,
			Selector: map[string]string{"vm.kubevirt.io/name": request},
			Ports:    []corev1.ServicePort{{Name: "wg", Protocol: corev1.ProtocolUDP, Port: port, TargetPort: intstr.FromInt32(51820)}},
		},
	}

	if request != "" {
		service.Labels = map[string]string{"omni-kubespan.dev/machine-request": request}
	}

	for _, edit := range edits {
		edit(service)
	}

	service, err := e.Kube.CoreV1().Services(e.Namespace).Create(e.t.Context(), service, metav1.CreateOptions{})
	require.NoError(e.t, err)

	return service
}

// DeleteService deletes a Service as a person would.
func (e *Env) DeleteService(name string) {
	e.t.Helper()

	require.NoError(e.t, e.Kube.CoreV1().Services(e.Namespace).Delete(e.t.Context(), name, metav1.DeleteOptions{}))
}

// AddVMPod creates a running, ready pod with KubeVirt's label for the machine's VM, and returns its name.
func (e *Env) AddVMPod(requestID, ip string) string {
	e.t.Helper()

	return e.AddPod(map[string]string{"vm.kubevirt.io/name": requestID}, ip)
}

// AddPod creates a running, ready pod, and returns its name. The controller manager then puts it into EndpointSlices.
func (e *Env) AddPod(podLabels map[string]string, ips ...string) string {
	e.t.Helper()

	pods := e.Kube.CoreV1().Pods(e.Namespace)

	// The EndpointSlice controller passes over a pod whose Node does not exist.
	pod, err := pods.Create(e.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "virt-launcher-", Labels: podLabels},
		Spec:       corev1.PodSpec{NodeName: e.podNode(), Containers: []corev1.Container{{Name: "compute", Image: "none"}}},
	}, metav1.CreateOptions{})
	require.NoError(e.t, err)

	pod.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, PodIP: ips[0], Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	}

	for _, ip := range ips {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: ip})
	}

	_, err = pods.UpdateStatus(e.t.Context(), pod, metav1.UpdateOptions{})
	require.NoError(e.t, err)

	return pod.Name
}

// podNode returns a Node that has no address and is not ready, so that no NodePort pool announces it.
func (e *Env) podNode() string {
	e.t.Helper()

	const name = "pods"

	_, err := e.Kube.CoreV1().Nodes().Create(e.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		require.NoError(e.t, err)
	}

	return name
}

// DeletePod removes a pod at once.
func (e *Env) DeletePod(name string) {
	e.t.Helper()

	require.NoError(e.t, e.Kube.CoreV1().Pods(e.Namespace).Delete(e.t.Context(), name, *metav1.NewDeleteOptions(0)))
}

// NodeLabel is on each Node from AddNode, with the Env's namespace as its value. The tests of a package share their Nodes, so
// a NodePort pool must select by it, or the test must use WithOwnKube.
const NodeLabel = "test"

// AddNode creates a ready Node for the time of the test, and returns its name. An empty address is left out.
func (e *Env) AddNode(internalIP, externalIP string) string {
	e.t.Helper()

	addresses := []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: internalIP}, {Type: corev1.NodeExternalIP, Address: externalIP}}

	node, err := e.Kube.CoreV1().Nodes().Create(e.t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{GenerateName: e.Namespace + "-", Labels: map[string]string{NodeLabel: e.Namespace}},
		Status: corev1.NodeStatus{
			Addresses:  slices.DeleteFunc(addresses, func(address corev1.NodeAddress) bool { return address.Address == "" }),
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}, metav1.CreateOptions{})
	require.NoError(e.t, err)

	e.t.Cleanup(func() {
		if err := e.Kube.CoreV1().Nodes().Delete(context.Background(), node.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			assert.NoError(e.t, err)
		}
	})

	return node.Name
}
