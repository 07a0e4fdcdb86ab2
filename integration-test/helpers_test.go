// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
)

// tenPorts has ten ports at one declared address, so that machines are announced without anybody playing the load balancer.
const tenPorts = `
pools:
  public: {ports: 52000-52009, loadBalancer: metallb, address: 203.0.113.10, share: pool}
expose:
  - machineSet: "*"
`

const lostConfig = `
pools:
  declared: {ports: 52005-52009, loadBalancer: metallb, address: 203.0.113.10, share: pool, allocateNodePorts: false}
  picked: {ports: 52015-52019, loadBalancer: metallb, allocateNodePorts: false}
  static: {type: Static, ports: 52025-52029, address: 203.0.113.30}
  nodes: {type: NodePort, advertise: [203.0.113.40]}
expose:
  - {machineSet: "declared*", pool: declared}
  - {machineSet: picked, pool: picked}
  - {machineSet: static, pool: static}
  - {machineSet: nodes, pool: nodes}
`

func createProducersService(t *testing.T, env *harness.Env, name, request string, port int32) *corev1.Service {
	t.Helper()

	return env.AddForeignService(name, request, port)
}
