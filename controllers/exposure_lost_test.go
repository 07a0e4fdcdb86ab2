// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// lostConfig gives the machines ports that lostWidened would not, so that an endpoint cannot come back by chance.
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

var lostWidened = strings.NewReplacer("52005-", "52000-", "52015-", "52010-", "52025-", "52020-").Replace(lostConfig)

// lostWorld has one machine in each of some pools.
type lostWorld struct {
	*harness.Env

	t         *testing.T
	instance  *harness.Embedded
	ids       map[string]string
	endpoints map[string][]netip.AddrPort
	// losesPatches lets a new patch have the outside endpoints alone, as it has for a machine that joined more than a moment ago.
	losesPatches bool
}

func newLostWorld(t *testing.T, sets ...string) *lostWorld {
	t.Helper()

	w := &lostWorld{Env: harness.NewStandIn(t), t: t, ids: map[string]string{}, endpoints: map[string][]netip.AddrPort{}}

	for _, set := range sets {
		w.ids[set] = w.RequestMachines(set, 1)[0]
	}

	return w
}

// announce leaves a controller running with lostWidened, and from then on fails the test if any patch request has another endpoint.
func (w *lostWorld) announce() {
	w.t.Helper()

	first := w.Embed(lostConfig)

	w.SetIngress(w.ids["picked"], "203.0.113.20")

	announced := map[string][]netip.AddrPort{}

	for _, id := range w.ids {
		w.endpoints[id] = w.WaitEndpoints(id)
		announced[id] = lostAnnounced(w.t, harness.WaitResource(w.Omni, infra.NewConfigPatchRequest(w.Provider.PatchID(id))))
	}

	first.Stop()

	w.instance = w.Embed(lostWidened)
	w.Settle()

	w.t.Cleanup(w.StandIn.Observe(func(change sandbox.Change) {
		if change.New == nil || change.New.Metadata().Type() != infra.ConfigPatchRequestType {
			return
		}

		if id := strings.TrimPrefix(change.New.Metadata().ID(), w.Provider.PatchID("")); announced[id] != nil {
			if now := lostAnnounced(w.t, change.New); !w.losesPatches || !slices.Equal(w.endpoints[id], now) {
				assert.Equal(w.t, announced[id], now, "a patch request of %s", id)
			}

			assert.Equal(w.t, resource.PhaseRunning, change.New.Metadata().Phase(), "a patch request of %s", id)
		}
	}))
}

func lostAnnounced(t *testing.T, wire resource.Resource) []netip.AddrPort {
	decoded, err := sandbox.Decode(wire)
	assert.NoError(t, err)

	text, err := harness.PatchText(decoded.(*infra.ConfigPatchRequest)) //nolint:errcheck,forcetypeassert // The caller has checked the type.
	assert.NoError(t, err)

	endpoints, err := harness.Announced(text)
	assert.NoError(t, err)

	return endpoints
}

// lose runs the loss under the running controller, or between two.
func (w *lostWorld) lose(running bool, loss func()) {
	w.t.Helper()

	if !running {
		w.instance.Stop()
	}

	loss()

	if !running {
		w.instance = w.Embed(lostWidened)
	}
}

func (w *lostWorld) waitRebuilt() {
	w.t.Helper()

	for set, id := range w.ids {
		want := w.endpoints[id]

		w.WaitEndpoints(id, xslices.Map(want, netip.AddrPort.String)...)
		w.WaitExposure(id, func(spec *resources.KubeSpanExposureSpec) bool { return slices.Equal(spec.Endpoints, want) })
		assert.Equal(w.t, want[0].Port(), w.WaitClaim(id).TypedSpec().Port)

		if set != "static" {
			port := w.WaitService(id).Spec.Ports[0]
			assert.Contains(w.t, []int32{port.Port, port.NodePort}, int32(want[0].Port()))
		}
	}

	w.Settle()
	assert.Len(w.t, w.Claims(), len(w.ids))
}

func lostEitherWay(t *testing.T, test func(t *testing.T, running bool)) {
	t.Parallel()

	for name, running := range map[string]bool{"while running": true, "while stopped": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, running)
		})
	}
}

func TestOmniRestoredFromABackupIsRebuiltFromTheServices(t *testing.T) {
	lostEitherWay(t, func(t *testing.T, running bool) {
		w := newLostWorld(t, "declared", "picked", "nodes")
		backup := w.StandIn.Snapshot()

		w.losesPatches = true
		w.announce()

		younger := w.RequestMachines("declared-younger", 1)[0]
		w.WaitEndpoints(younger, "203.0.113.10:52000")

		w.lose(running, func() { require.NoError(t, w.StandIn.Restore(backup)) })
		w.waitRebuilt()

		// The backup knows nothing of the younger machine, whose VM still runs.
		w.instance.WaitGauge("omni_kubespan_orphaned_services", 1)
		w.WaitService(younger)
		w.WaitEndpoints(w.RequestMachines("declared-new", 1)[0], "203.0.113.10:52001")
	})
}

func TestABackupsOldAddressIsCorrected(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.Embed(lostConfig)

	id := env.RequestMachines("picked", 1)[0]

	env.SetIngress(id, "203.0.113.20")
	env.WaitEndpoints(id, "203.0.113.20:52015")

	backup := env.StandIn.Snapshot()

	env.SetIngress(id, "203.0.113.21")
	env.WaitEndpoints(id, "203.0.113.21:52015")

	require.NoError(t, env.StandIn.Restore(backup))
	env.WaitEndpoints(id, "203.0.113.21:52015")
}

// A backup can bring back the request of a deleted machine, with its claim on a port that has since gone to another.
func TestAMachineThatABackupBringsBackTakesNoTraffic(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.Embed(strings.Replace(lostConfig, "52005-52009", "52005", 1))

	ghost := env.RequestMachines("declared-old", 1)[0]
	env.WaitEndpoints(ghost, "203.0.113.10:52005")

	heir := env.RequestMachines("declared-new", 1)[0]
	env.WaitReason(heir, resources.ReasonPoolFull)

	backup := env.StandIn.Snapshot()

	env.DeleteMachine(ghost)
	env.WaitEndpoints(heir, "203.0.113.10:52005")

	service := env.SetIngress(heir, "203.0.113.10")

	require.NoError(t, env.StandIn.Restore(backup))

	assert.Contains(t, env.WaitReason(heir, resources.ReasonPortTaken).Message, ghost)
	assert.Contains(t, env.WaitReason(ghost, resources.ReasonPortTaken).Message, service.Name)
	env.Settle()
	assert.Equal(t, []corev1.Service{*service}, env.Services(), "no second Service competes for the endpoint")

	env.DeleteMachine(ghost)
	env.WaitEndpoints(heir, "203.0.113.10:52005")
}

func TestOurResourcesInOmniAreRebuilt(t *testing.T) {
	lostEitherWay(t, func(t *testing.T, running bool) {
		w := newLostWorld(t, "declared", "picked", "static", "nodes")
		w.announce()

		lost := slices.Concat(
			xslices.Map(w.Claims(), (*resources.AllocatedEndpoint).Metadata), xslices.Map(w.Exposures(), (*resources.KubeSpanExposure).Metadata))

		w.lose(running, func() {
			for _, md := range lost {
				require.NoError(t, w.State.Destroy(t.Context(), md, state.WithDestroyOwner(md.Owner())))
			}
		})
		w.waitRebuilt()
	})
}

func TestAnEmptiedNamespaceIsRebuiltFromOmni(t *testing.T) {
	lostEitherWay(t, func(t *testing.T, running bool) {
		w := newLostWorld(t, "declared", "picked", "static", "nodes")
		w.announce()

		w.lose(running, func() {
			for _, service := range w.Services() {
				require.NoError(t, w.Kube.CoreV1().Services(w.Namespace).Delete(t.Context(), service.Name, metav1.DeleteOptions{}))
			}
		})
		w.waitRebuilt()

		assert.Equal(t, "203.0.113.20", w.WaitService(w.ids["picked"]).Annotations["metallb.io/loadBalancerIPs"], "it asks for its address again")
	})
}
