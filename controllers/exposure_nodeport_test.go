// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestNodePortAnnouncesOnlyExternalOrAdvertisedAddresses(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	pool := fmt.Sprintf("type: NodePort, nodeSelector: {%s: %s}", harness.NodeLabel, env.Namespace)
	instance := env.Embed(poolWith(pool))

	env.AddNode("10.0.0.1", "")

	id := env.RequestMachines("set", 1)[0]
	assert.Contains(t, env.WaitReason(id, resources.ReasonNoNodeAddress).Cure, "advertise")
	assert.False(t, env.HasPatchRequest(id))

	service := env.WaitService(id)
	port := service.Spec.Ports[0].NodePort
	node := env.AddNode("10.0.0.2", "203.0.113.2")

	env.WaitEndpoints(id, fmt.Sprint("203.0.113.2:", port))

	require.NoError(t, env.Kube.CoreV1().Nodes().Delete(t.Context(), node, metav1.DeleteOptions{}))
	env.AddNode("10.0.0.3", "203.0.113.3")
	env.WaitEndpoints(id, fmt.Sprint("203.0.113.3:", port))

	env.DeleteService(service.Name)
	assert.Equal(t, port, env.WaitService(id, isOtherThan(service)).Spec.Ports[0].NodePort)

	instance.Stop()
	env.Embed(poolWith(pool + ", advertise: 198.51.100.7"))
	env.WaitEndpoints(id, fmt.Sprint("198.51.100.7:", port))

	env.DeleteSet("set")
	env.WaitReleased(id)
}

// With four node ports in all, what the API server picks is certain.
func TestNodePortsThatAreOthersAreGivenBack(t *testing.T) {
	t.Parallel()

	env := harness.New(t, harness.WithOwnKube(kubeserver.Options{APIServerArgs: []string{"--service-node-port-range=31000-31015"}}))
	occupy := func(name string, nodePort int32) {
		env.AddForeignService(name, "", 53, func(service *corev1.Service) { service.Spec.Ports[0].NodePort = nodePort })
	}

	const config = `
pools:
  ranged: {type: NodePort, ports: 31000-31002, advertise: 203.0.113.1}
  any: {type: NodePort, advertise: 203.0.113.1}
expose:
  - {machineSet: ranged, pool: ranged, ports: 31000-31002}
  - {machineSet: "*", pool: any}
`

	occupy("first", 31000)
	occupy("last", 31015)

	// Kubernetes takes the first free port after a random one. These make that mostly the last, as rounds that miss it back off.
	for port := int32(31003); port < 31015; port++ {
		occupy(fmt.Sprint("other-", port), port)
	}

	instance := env.Embed(config)

	ranged := env.RequestMachines("ranged", 1)[0]
	env.WaitEndpoints(ranged, "203.0.113.1:31001")

	other := env.RequestMachines("other", 1)[0]
	env.WaitReason(other, resources.ReasonPoolFull)
	assert.Empty(t, env.Claims(other), "31002 is free, but reserved")
	env.Settle()

	env.DeleteService("last")
	env.WaitEndpoints(other, "203.0.113.1:31015")

	instance.Stop()
	env.DeleteService(resources.ServiceName(ranged))
	occupy("thief", 31001)
	env.Embed(config)

	env.WaitReason(ranged, resources.ReasonPortTaken)
	env.WaitEndpoints(ranged, "203.0.113.1:31001")

	env.DeleteService("thief")
	assert.EqualValues(t, 31001, env.WaitService(ranged).Spec.Ports[0].NodePort)
}
