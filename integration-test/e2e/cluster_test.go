// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build e2e && linux

package e2e_test

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
)

const (
	nodeName         = "node"
	metalLBNamespace = "metallb-system"
	metalLBCRDs      = "../../.tools/share/metallb-crds"
)

// startCluster starts the host cluster: a control plane, kube-proxy on its one node, and MetalLB.
func startCluster(t *testing.T) *kubeserver.Server {
	t.Helper()

	server, err := kubeserver.Start(t.Context(), kubeserver.Options{ServiceRanges: serviceRanges, ControllerManager: true})
	require.NoError(t, err)

	t.Cleanup(func() { assert.NoError(t, server.Stop()) })

	startNode(t, server)
	startMetalLB(t, server)

	return server
}

func startNode(t *testing.T, server *kubeserver.Server) {
	t.Helper()

	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}

	// Workers cannot reach the internal addresses, so announcing one fails a test.
	for _, address := range podLAN.ranges.addresses(1) {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address.String()})
	}

	for _, address := range outsideLAN.ranges.addresses(1) {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: address.String()})
	}

	_, err := server.Client().CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	require.NoError(t, err)

	// The rules of the last test's kube-proxy outlive it.
	_, err = output(exec.Command("nft", "flush", "ruleset"))
	require.NoError(t, err)

	startDaemon(t, server, "kube-proxy",
		"--kubeconfig="+server.Kubeconfig(),
		"--proxy-mode=nftables",
		"--hostname-override="+nodeName,
		"--cluster-cidr="+strings.Join(podLAN.ranges.strings(), ","),
		"--nodeport-addresses="+strings.Join(outsideLAN.ranges.strings(), ","),
		// Zero leaves alone what belongs to the whole machine.
		"--conntrack-max-per-core=0",
		"--conntrack-tcp-timeout-established=0",
		"--conntrack-tcp-timeout-close-wait=0",
		"--oom-score-adj=0",
	)
}

func startMetalLB(t *testing.T, server *kubeserver.Server) {
	t.Helper()

	ctx := t.Context()

	client, err := dynamic.NewForConfig(server.RESTConfig())
	require.NoError(t, err)

	files, err := filepath.Glob(filepath.Join(metalLBCRDs, "*.yaml"))
	require.NoError(t, err)
	require.NotEmpty(t, files, "run `hack/tools.sh metallb-crds` in the repository's root")

	definitions := client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})

	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)

		var definition unstructured.Unstructured

		require.NoError(t, yaml.Unmarshal(content, &definition.Object))

		_, err = definitions.Create(ctx, &definition, metav1.CreateOptions{})
		require.NoError(t, err)
	}

	// MetalLB ends if one of its types is not served yet.
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		_, lists, err := server.Client().Discovery().ServerGroupsAndResources()
		require.NoError(t, err)

		kinds := map[string]bool{}

		for _, list := range lists {
			for _, served := range list.APIResources {
				if strings.HasPrefix(list.GroupVersion, "metallb.io/") {
					kinds[served.Kind] = true
				}
			}
		}

		require.Len(t, kinds, len(files))
	}, patience, interval)

	_, err = server.Client().CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metalLBNamespace}}, metav1.CreateOptions{})
	require.NoError(t, err)

	pools := client.Resource(schema.GroupVersionResource{Group: "metallb.io", Version: "v1beta1", Resource: "ipaddresspools"})

	_, err = pools.Namespace(metalLBNamespace).Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "metallb.io/v1beta1",
		"kind":       "IPAddressPool",
		"metadata":   map[string]any{"name": "public"},
		"spec":       map[string]any{"addresses": metalLBPool()},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)

	startDaemon(t, server, "metallb-controller", "--namespace="+metalLBNamespace, "--webhook-mode=disabled")
}

// metalLBPool is addresses 10 to 99 of the load balancer's ranges. MetalLB gives out the lowest free one.
func metalLBPool() []string {
	var pool []string

	last := loadBalancerRanges.addresses(99)

	for i, first := range loadBalancerRanges.addresses(10) {
		pool = append(pool, first.String()+"-"+last[i].String())
	}

	return pool
}

func startDaemon(t *testing.T, server *kubeserver.Server, name string, args ...string) {
	t.Helper()

	binary, err := process.Find(name)
	require.NoError(t, err)

	cmd := exec.Command(binary, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+server.Kubeconfig())

	daemon, err := process.Start(cmd, filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)

	t.Cleanup(func() {
		if assert.NoError(t, daemon.Err()) && t.Failed() {
			t.Logf("the last output of %s:\n%s", name, daemon.Tail())
		}

		daemon.Stop()
	})
}

// awaitRules waits until kube-proxy has a Service's rules, or has dropped them. Their chains carry its name.
func awaitRules(t *testing.T, service string, present bool) {
	t.Helper()

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		rules, err := output(exec.Command("nft", "list", "maps"))
		require.NoError(t, err)
		require.Equal(t, present, strings.Contains(rules, "/"+service+"/"), rules)
	}, patience, interval)
}

// awaitForwarding waits until kube-proxy translates an endpoint. It clears conntrack when a Service's backends change, but not when
// its address arrives, so a handshake that came too early would leave an entry that WireGuard's retries keep alive.
func awaitForwarding(t *testing.T, endpoint netip.AddrPort) {
	t.Helper()

	element := fmt.Sprintf("udp . %d : goto external-", endpoint.Port())

	switch address := endpoint.Addr(); {
	case loadBalancerRanges.contain(address):
		element = address.String() + " . " + element
	case serviceRanges.contain(address):
		element = fmt.Sprintf("%s . udp . %d : goto service-", address, endpoint.Port())
	}

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		rules, err := output(exec.Command("nft", "list", "maps", nftFamily(endpoint.Addr())))
		require.NoError(t, err)
		require.Contains(t, rules, element)
	}, patience, interval)
}
