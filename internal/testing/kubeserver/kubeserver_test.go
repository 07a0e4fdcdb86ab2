// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubeserver_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
)

func TestServer(t *testing.T) {
	ctx := t.Context()

	server, err := kubeserver.Start(ctx, kubeserver.Options{DualStack: true, ControllerManager: true})
	require.NoError(t, err)

	t.Cleanup(func() {
		assert.NoError(t, server.Stop())
		assert.NoFileExists(t, server.Kubeconfig())
	})

	services := clientFor(t, server.Kubeconfig()).CoreV1().Services("default")

	service, err := services.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: corev1.ServiceSpec{
			Selector:       map[string]string{"app": "web"},
			Ports:          []corev1.ServicePort{{Port: 80}},
			IPFamilyPolicy: new(corev1.IPFamilyPolicyRequireDualStack),
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	assert.Len(t, service.Spec.ClusterIPs, 2)

	t.Run("the controller manager makes EndpointSlices", func(t *testing.T) {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			list, err := server.Client().DiscoveryV1().EndpointSlices("default").List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=web"})
			require.NoError(t, err)
			assert.Len(t, list.Items, 2)
		}, 2*time.Minute, 100*time.Millisecond)
	})

	t.Run("a limited user may do only what it was given", func(t *testing.T) {
		kubeconfig, err := server.LimitedKubeconfig(ctx, kubeserver.Permissions{
			Namespace:    "default",
			Rules:        []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"services"}, Verbs: []string{"list"}}},
			ClusterRules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"list"}}},
		})
		require.NoError(t, err)

		core := clientFor(t, kubeconfig).CoreV1()

		_, err = core.Services("default").List(ctx, metav1.ListOptions{})
		require.NoError(t, err)

		_, err = core.Nodes().List(ctx, metav1.ListOptions{})
		require.NoError(t, err)

		_, err = core.Services("kube-system").List(ctx, metav1.ListOptions{})
		assert.True(t, apierrors.IsForbidden(err), "got %v", err)
		assert.True(t, apierrors.IsForbidden(core.Services("default").Delete(ctx, "web", metav1.DeleteOptions{})))
	})

	t.Run("a restart keeps the address and the data", func(t *testing.T) {
		server.StopAPIServer()

		_, err := services.Get(ctx, "web", metav1.GetOptions{})
		require.Error(t, err)

		require.NoError(t, server.StartAPIServer(ctx))

		again, err := services.Get(ctx, "web", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, service.UID, again.UID)
	})
}

func TestFailedStartQuotesTheServer(t *testing.T) {
	_, err := kubeserver.Start(t.Context(), kubeserver.Options{APIServerArgs: []string{"--no-such-flag"}})
	require.ErrorContains(t, err, "unknown flag: --no-such-flag")
}

func TestMissingBinaryNamesTheCure(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Chdir(t.TempDir())

	_, err := kubeserver.Start(t.Context(), kubeserver.Options{})
	require.ErrorContains(t, err, "hack/tools.sh etcd")
}

func clientFor(t *testing.T, kubeconfig string) kubernetes.Interface {
	t.Helper()

	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	require.NoError(t, err)

	client, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)

	return client
}
