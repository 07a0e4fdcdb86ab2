// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"errors"
	"io"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestHarnessMachinesComeAndGo(t *testing.T) {
	t.Parallel()

	omni := harness.NewOmni(t)

	first := omni.RequestMachines("prod-control-planes", 2)
	added, removed := omni.Scale("prod-control-planes", 3)
	require.Len(t, added, 1)
	assert.Empty(t, removed)
	assert.NotContains(t, first, added[0])

	gone := omni.DeleteOneMachine("prod-control-planes")
	assert.NotContains(t, omni.Machines("prod-control-planes"), gone)

	omni.DeleteSet("prod-control-planes")
	assert.Empty(t, omni.Machines("prod-control-planes"))
	assert.Empty(t, omni.OmniWrites(), "only the binary's keys count")

	require.NoError(t, omni.StateAs(omni.ProviderKey).Create(t.Context(), resources.NewKubeSpanExposure(omni.Provider, gone)))
	assert.Len(t, omni.OmniWrites(), 1)
	assert.Len(t, omni.Exposures(), 1)
}

func TestHarnessHeldMachineJoinsLater(t *testing.T) {
	t.Parallel()

	omni := harness.NewStandInOmni(t)
	omni.VMProvider.HoldUUIDs("slow")

	ids := omni.RequestMachines("slow", 2)
	assert.Empty(t, harness.WaitResource(omni, infra.NewMachineRequestStatus(ids[0])).TypedSpec().Value.Id)

	omni.DeleteMachine(ids[1])
	assert.Equal(t, ids[:1], omni.WaitMachines("slow", 1))

	require.NoError(t, omni.VMProvider.ReleaseUUIDs(t.Context(), "slow"))
	harness.WaitResource(omni, infra.NewMachineRequestStatus(ids[0]), func(status *infra.MachineRequestStatus) bool {
		return status.TypedSpec().Value.Id == sandbox.MachineUUID(ids[0])
	})
}

func TestHarnessKubeHooksWaitForTheWholeRequest(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	config, err := clientcmd.BuildConfigFromFlags("", env.KubeconfigFile)
	require.NoError(t, err)

	var sent atomic.Bool

	sentWhenHooked := make(chan bool, 1)

	env.KubeProxy.AddHook(func(harness.KubeCall, func() error) error {
		sentWhenHooked <- sent.Load()

		return errors.New("refused")
	})

	body, sender := io.Pipe()

	go func() {
		// More than HTTP/2 lets a client send unread.
		_, writeErr := sender.Write(make([]byte, 8<<20))

		sent.Store(writeErr == nil)
		sender.CloseWithError(writeErr)
	}()

	require.Error(t, kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient().Post().Resource("services").Body(body).Do(t.Context()).Error())
	assert.True(t, <-sentWhenHooked)
}

func TestHarnessKubeProxy(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	config, err := clientcmd.BuildConfigFromFlags("", env.KubeconfigFile)
	require.NoError(t, err)

	services := kubernetes.NewForConfigOrDie(config).CoreV1().Services(env.Namespace)

	create := func(name string) error {
		_, createErr := services.Create(t.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 1}}, Selector: map[string]string{"vm.kubevirt.io/name": name},
			},
		}, metav1.CreateOptions{})

		return createErr
	}

	require.NoError(t, create("plain"))
	assert.Equal(t, "192.0.2.1", env.SetServiceIngress("plain", "192.0.2.1").Status.LoadBalancer.Ingress[0].IP)
	assert.Equal(t, 1, env.Writes(), "the test's own edits do not count")

	remove := env.KubeProxy.AddHook(func(_ harness.KubeCall, next func() error) error { return errors.Join(next(), errors.New("lost")) })

	require.Error(t, create("unanswered"))
	assert.Len(t, env.Services(), 2, "the write took effect")
	remove()

	env.KubeProxy.Stop()
	require.Error(t, create("cut-off"))
	assert.Len(t, env.Services(), 2)

	env.KubeProxy.Resume()
	env.Wait("the proxy", func() error { return create("cut-off") })

	env.AddVMPod("plain", "10.244.1.7")
	env.WaitTrue("the pod in an EndpointSlice", func() bool {
		slices, listErr := env.Kube.DiscoveryV1().EndpointSlices(env.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=plain"})

		return listErr == nil && len(slices.Items) == 1 && len(slices.Items[0].Endpoints) == 1
	})
}

func TestHarnessAnnounced(t *testing.T) {
	t.Parallel()

	endpoints, err := harness.Announced(`machine: {network: {kubespan: {enabled: true}}}
---
apiVersion: v1alpha1
kind: KubeSpanEndpointsConfig
extraAnnouncedEndpoints: ["192.0.2.1:52000"]
`)
	require.NoError(t, err)
	assert.Equal(t, []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:52000")}, endpoints)
}

func TestTheStandInCapsAnAnnotation(t *testing.T) {
	t.Parallel()

	omni := harness.NewStandInOmni(t)
	provider, request := omni.ProviderState(), infra.NewConfigPatchRequest("large")

	request.Metadata().Annotations().Set("note", strings.Repeat("x", 16<<10))
	require.NoError(t, provider.Create(t.Context(), request))

	request = infra.NewConfigPatchRequest("too-large")
	request.Metadata().Annotations().Set("note", strings.Repeat("x", 16<<10+1))
	require.ErrorContains(t, provider.Create(t.Context(), request), "may have 16384")
}
