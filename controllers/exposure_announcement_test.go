// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const hidingFilter = "!0.0.0.0/0"

// requestWhileRunning returns a machine that joins Omni under the controller's eyes.
func requestWhileRunning(t *testing.T, env *harness.Env) string {
	t.Helper()

	const set = "set"

	env.VMProvider.HoldUUIDs(set)

	id := env.RequestMachines(set, 1)[0]
	env.WaitExposure(id)
	require.NoError(t, env.VMProvider.ReleaseUUIDs(t.Context(), set))

	return id
}

func TestAMachineIsHiddenFromItsFirstPatchThoughTheLoadBalancerIsSlow(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(poolWith("ports: 52000-52009, ipFamilies: [IPv4, IPv6]"))

	id := requestWhileRunning(t, env)
	ips := env.WaitService(id).Spec.ClusterIPs
	inside := []string{net.JoinHostPort(ips[0], "52000"), net.JoinHostPort(ips[1], "52000")}

	assert.Contains(t, env.WaitAnnounced(id, inside...), hidingFilter)
	assert.Empty(t, env.WaitExposure(id, harness.InPhase(resources.PhasePending), harness.HasReason(resources.ReasonWaitingForAddress)).TypedSpec().Endpoints)

	env.SetIngress(id, "203.0.113.10")
	assert.Contains(t, env.WaitAnnounced(id, "203.0.113.10:52000", inside[0], inside[1]), hidingFilter)
	assert.Len(t, env.WaitExposure(id, harness.InPhase(resources.PhaseAnnounced)).TypedSpec().Endpoints, 1)

	env.SetIngress(id, "203.0.113.20")
	env.WaitAnnounced(id, "203.0.113.20:52000", inside[0], inside[1], "203.0.113.10:52000")
	env.Settle()
}

func TestAMachineWhoseNeighboursMightNotReachItAnnouncesAll(t *testing.T) {
	t.Parallel()

	// The test cluster's service range lies in Talos's default one.
	env := harness.New(t)
	env.Embed(poolWith("ports: 52000-52009, advertise: 198.51.100.7") + "kubespan: {endpoints: stable}")

	id := requestWhileRunning(t, env)

	assert.NotContains(t, env.WaitAnnounced(id, "198.51.100.7:52000"), hidingFilter)
	assert.Contains(t, env.WaitReason(id, resources.ReasonSettingNotApplied).Cure, "hairpin")
}

func TestARestoredServiceGetsItsClusterIPUnlessThatIsTaken(t *testing.T) {
	t.Parallel()

	env := harness.New(t, harness.WithOwnKube(kubeserver.Options{}))
	instance := env.Embed(tenPorts)
	id := requestWhileRunning(t, env)

	old := env.WaitService(id)
	env.WaitAnnounced(id, "203.0.113.10:52000", old.Spec.ClusterIP+":52000")
	env.Settle()

	patch := harness.WaitResource(env.Omni, infra.NewConfigPatchRequest(env.Provider.PatchID(id)))

	env.DeleteService(old.Name)

	restored := env.WaitService(id, isOtherThan(old))
	assert.Equal(t, old.Spec.ClusterIP, restored.Spec.ClusterIP)
	env.Settle()
	assert.Equal(t, patch.Metadata().Version(), harness.WaitResource(env.Omni, patch).Metadata().Version())

	instance.Stop()
	env.DeleteService(old.Name)
	env.AddForeignService("bystander", "", 443, func(service *corev1.Service) { service.Spec.ClusterIP = old.Spec.ClusterIP })
	env.Embed(tenPorts)

	moved := env.WaitService(id)
	env.WaitAnnounced(id, "203.0.113.10:52000", moved.Spec.ClusterIP+":52000", old.Spec.ClusterIP+":52000")
}

func TestAClusterIPIsWithdrawnOnceItLeadsToAnotherMachine(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(poolWith("type: External, hairpin: true") + "kubespan: {endpoints: stable}")
	env.VMProvider.HoldUUIDs("set")

	ids := env.RequestMachines("set", 2)
	theirs := env.AddForeignService("theirs", ids[0], 51820, func(service *corev1.Service) { service.Spec.Selector = map[string]string{"vm": "a"} })
	env.SetServiceIngress(theirs.Name, "203.0.113.1")
	env.WaitReason(ids[0], resources.ReasonNoBackend)
	require.NoError(t, env.VMProvider.ReleaseUUIDs(t.Context(), "set"))
	assert.Contains(t, env.WaitAnnounced(ids[0], "203.0.113.1:51820", theirs.Spec.ClusterIP+":51820"), hidingFilter)

	relabel := fmt.Appendf(nil, `{"metadata": {"labels": {%q: %q}}}`, resources.LabelMachineRequest, ids[1])
	_, err := env.Kube.CoreV1().Services(env.Namespace).Patch(t.Context(), theirs.Name, types.MergePatchType, relabel, metav1.PatchOptions{})
	require.NoError(t, err)

	env.WaitEndpoints(ids[1], "203.0.113.1:51820")
	env.Settle()

	patch := env.WaitPatch(ids[0], func(patch string) bool { return !strings.Contains(patch, "203.0.113.1") })
	assert.NotContains(t, patch, theirs.Spec.ClusterIP)
	assert.NotContains(t, patch, hidingFilter)
}

func TestAFlappingAddressCostsFewWritesAndAWarning(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.Embed(poolWith("ports: 52000-52009"))

	id := requestWhileRunning(t, env)
	addresses := []string{"203.0.113.10", "203.0.113.20"}

	for _, address := range addresses {
		env.SetIngress(id, address)
		env.WaitEndpoints(id, address+":52000")
	}

	patch := harness.WaitResource(env.Omni, infra.NewConfigPatchRequest(env.Provider.PatchID(id)))
	writes := len(env.OmniWrites())

	// Each change is left until the controller has followed it, or has said that it will not.
	for i := range 30 {
		env.SetIngress(id, addresses[i%2])
		env.WaitExposure(id, func(spec *resources.KubeSpanExposureSpec) bool {
			return spec.Endpoints[0].Addr().String() == addresses[i%2] || harness.HasReason(resources.ReasonAddressFlapping)(spec)
		})
	}

	env.WaitReason(id, resources.ReasonAddressFlapping)
	assert.Equal(t, patch.Metadata().Version(), harness.WaitResource(env.Omni, patch).Metadata().Version())
	assert.Less(t, len(env.OmniWrites())-writes, 25)

	env.SetIngress(id, "203.0.113.30")
	env.WaitEndpoints(id, "203.0.113.30:52000")
}
