// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// storedScenario makes the state of one fixture. A release that stores something new adds one, and records it with -record-fixture.
type storedScenario struct {
	play func(*testing.T, *harness.Env)
	// first, if set, is the config during play. await then waits for what the edit to config leads to.
	await         func(*harness.Env)
	first, config string
	operator      bool
}

var storedScenarios = map[string]storedScenario{
	"1-provider-key": {
		config: `
pools:
  default: {ports: 52000-52002}
  nodes: {type: NodePort, advertise: 198.51.100.7}
expose:
  - {machineSet: edge-control-planes, pool: nodes}
  - machineSet: "*-control-planes"
`,
		play: func(_ *testing.T, env *harness.Env) {
			env.VMProvider.HoldUUIDs("new-control-planes")

			for set, version := range map[string]string{"old-control-planes": "1.12.4", "prod-control-planes": "1.13.3"} {
				id := env.RequestMachines(set, 1, harness.TalosVersion(version))[0]

				env.SetIngress(id, "203.0.113.10")
				env.WaitEndpoints(id)
			}

			env.WaitEndpoints(env.RequestMachines("edge-control-planes", 1)[0])
			env.WaitReason(env.RequestMachines("new-control-planes", 1)[0], resources.ReasonWaitingForAddress)
			env.WaitReason(env.RequestMachines("late-control-planes", 1)[0], resources.ReasonPoolFull)
		},
	},
	"2-operator-key-and-api-server": {
		operator: true,
		config: `
pools:
  public:
    ports: 52000-52009
    loadBalancer: metallb
    address: 203.0.113.10
    share: pool
    advertise: 198.51.100.7
    hairpin: true
    sourceRanges: 192.0.2.0/24
    annotations: {example.com/team: platform}
    labels: {tier: edge}
    allocateNodePorts: false
expose:
  - machineSet: "*-control-planes"
    apiServer: {sourceRanges: 192.0.2.0/24}
kubespan: {mtu: 1320, hideLocalEndpoints: true}
`,
		play: func(t *testing.T, env *harness.Env) {
			cluster := opNewCluster(t, env.Omni, "1.13.3", 2)
			name := resources.APIServerServiceName(cluster.controlPlanes)

			env.WaitTrue("the API server endpoint", func() bool {
				return slices.ContainsFunc(env.Services(), func(service corev1.Service) bool { return service.Name == name })
			})
			env.SetServiceIngress(name, "203.0.113.11")

			for _, id := range cluster.machines {
				env.SetIngress(id, "203.0.113.10")
				env.WaitExposure(id, func(spec *resources.KubeSpanExposureSpec) bool { return spec.EnabledBy == resources.EnabledByCluster })
				harness.WaitResource(env.Omni, infra.NewConfigPatchRequest(env.Provider.APIServerPatchID(id)))
				harness.WaitResource(env.Omni, omni.NewMachineLabels(sandbox.MachineUUID(id)))
			}
		},
	},
	"3-other-pools-and-backends": {
		config: `
pools:
  router: {type: Static, ports: 53000-53009, address: [203.0.113.20, "2001:db8::20"]}
  theirs: {type: External}
  public: {ports: 52000-52009, address: 203.0.113.10}
expose:
  - {machineSet: static, pool: router}
  - {machineSet: external, pool: theirs}
  - {machineSet: no-pod, pool: public}
backend: {addresses: '{{ if eq .MachineSet "no-pod" }}192.0.2.1{{ else }}{{ .InfraID }}{{ end }}'}
`,
		play: func(_ *testing.T, env *harness.Env) {
			external := env.RequestMachines("external", 1)[0]

			env.AddForeignService("theirs", external, 51820)
			env.SetServiceIngress("theirs", "203.0.113.30")

			for _, id := range []string{external, env.RequestMachines("static", 1)[0], env.RequestMachines("no-pod", 1)[0]} {
				env.WaitEndpoints(id)
			}
		},
	},
	"4-stable-and-retired": {
		config: `
pools:
  public: {ports: 52000-52009}
  nat: {ports: 53000-53009, advertise: 198.51.100.7}
expose:
  - {machineSet: moved-control-planes, pool: public, apiServer: {sourceRanges: 192.0.2.0/24}}
  - {machineSet: slow, pool: public}
  - {machineSet: no-path, pool: nat}
kubespan: {enable: document, directNetworks: [10.42.0.0/16]}
`,
		play: func(_ *testing.T, env *harness.Env) {
			request := func(set string) string { return env.RequestMachines(set, 1, harness.TalosVersion("1.13.3"))[0] }

			moved := request("moved-control-planes")

			for host := range 6 {
				address := fmt.Sprintf("203.0.113.%d", 10+host)

				env.SetIngress(moved, address)
				env.WaitEndpoints(moved, address+":52000")
			}

			for _, address := range []string{"203.0.113.30", "203.0.113.31"} {
				env.SetServiceIngress(resources.APIServerServiceName("moved-control-planes"), address)
				harness.WaitResource(env.Omni, resources.NewAPIServerEndpoint(env.Provider, "moved-control-planes"), func(endpoint *resources.APIServerEndpoint) bool {
					return slices.Contains(endpoint.TypedSpec().CertificateNames, address)
				})
			}

			// It has no address yet, and its version may not be told to enable KubeSpan before its first config.
			env.WaitPatch(env.RequestMachines("slow", 1, harness.TalosVersion("1.14.0"))[0])
			env.WaitEndpoints(request("no-path"))
		},
	},
	"5-moves-and-tenants": {
		first: `
pools:
  public: {ports: 52000-52009, loadBalancer: metallb, address: 203.0.113.10, share: pool}
expose: [{machineSet: "*"}]
`,
		config: `
pools:
  public: {ports: 52000-52009, loadBalancer: metallb, address: 203.0.113.20, share: pool, shareKey: edge, addressRanges: 203.0.113.0/24}
  dhcp: {ports: 53000-53009, loadBalancer: kube-vip, address: 0.0.0.0, machineSets: "dhcp*"}
expose:
  - {machineSet: stalled, pool: public, running: follow, pause: 100ms}
  - {machineSet: dhcp, pool: dhcp, running: follow, pause: 100ms}
  - {machineSet: released, expose: false, running: follow, pause: 100ms}
`,
		play: func(_ *testing.T, env *harness.Env) {
			for set, count := range map[string]int{"stalled": 2, "dhcp": 1, "released": 1} {
				for _, id := range env.RequestMachines(set, count) {
					env.WaitEndpoints(id)
					env.SetIngress(id, "203.0.113.10")
				}
			}
		},
		await: func(env *harness.Env) {
			for _, set := range []string{"stalled", "dhcp"} {
				id := harness.WaitResource(env.Omni, resources.NewMove(env.Provider, set)).TypedSpec().MachineRequest

				env.WaitReason(id, resources.ReasonWaitingForAddress)
				env.WaitReason(id, resources.ReasonMoveStalled)
			}

			env.WaitExposure(env.Machines("released")[0], func(spec *resources.KubeSpanExposureSpec) bool {
				return spec.Phase == resources.PhaseReleased && spec.Reason == ""
			})
		},
	},
	"6-generations": {
		first: "pools: {default: {type: Static, ports: 52000-52009, address: 203.0.113.10}}\nexpose: [{machineSet: \"*\"}]",
		config: `
pools:
  default: {type: Static, ports: 52000-52009, address: 203.0.113.20}
  balanced: {ports: 53000-53009}
expose:
  - {machineSet: moved, running: follow, pause: 100ms}
  - {machineSet: stalled, pool: balanced, running: follow, pause: 100ms}
`,
		play: func(_ *testing.T, env *harness.Env) {
			env.WaitEndpoints(env.RequestMachines("moved", 1)[0])
			env.WaitEndpoints(env.RequestMachines("stalled", 1)[0])
		},
		await: func(env *harness.Env) {
			env.WaitReason(env.Machines("stalled")[0], resources.ReasonMoveStalled)
			env.WaitExposure(env.Machines("moved")[0], func(spec *resources.KubeSpanExposureSpec) bool { return len(spec.Retired) > 0 && spec.Reason == "" })
		},
	},
}
