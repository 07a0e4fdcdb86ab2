// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func addMachineSet(t *testing.T, env *harness.Env, cluster, id string) {
	t.Helper()

	set := omni.NewMachineSet(id)
	set.Metadata().Labels().Set(omni.LabelCluster, cluster)
	require.NoError(t, env.State.Create(t.Context(), set))
}

func TestCheckMeetsAQuota(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	quotas := env.KubeServer.Client().CoreV1().ResourceQuotas(env.Namespace)
	one := corev1.ResourceList{corev1.ResourceServices: resource.MustParse("1")}

	quota, err := quotas.Create(t.Context(), &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "one"}, Spec: corev1.ResourceQuotaSpec{Hard: one}},
		metav1.CreateOptions{})
	require.NoError(t, err)

	env.WaitTrue("the quota to be counted", func() bool {
		quota, err = quotas.Get(t.Context(), "one", metav1.GetOptions{})

		return err == nil && len(quota.Status.Used) > 0
	})

	instance := env.Embed(tenPorts)
	exposeLive(env)
	checkSays(t, checkRun(t, env, tenPorts), "warn", "services", "no further machine", "ServiceRejected", "exceeded quota")

	refused := env.RequestMachines("next-control-planes", 1)[0]
	env.WaitReason(refused, resources.ReasonServiceRejected)
	checkSays(t, checkRun(t, env, tenPorts), "FAIL", "services", "ServiceRejected", "exceeded quota")

	role, _ := harness.Rules(kube.FeatureWatch)
	readOnly := checkKubeconfig(t, env, role, nil)

	out := checkRun(t, env, tenPorts, readOnly)
	checkSays(t, out, "skip", "services", "were not tried")
	checkSays(t, out, "skip", "policies", "may not list NetworkPolicies")
	checkSays(t, out, "FAIL", "controller", refused, "ServiceRejected", "exceeded quota")

	instance.Stop()
	checkSays(t, checkRun(t, env, tenPorts, readOnly), "warn", "controller", "before it went down", refused, "ServiceRejected")
}

func TestCheckTriesServicesBeforeThereAreMachines(t *testing.T) {
	t.Parallel()

	env := harness.New(t)

	// The API server's own checks of an annotation are beyond the config's.
	out := checkRun(t, env, `
pools:
  bad: {ports: 52000-52009, annotations: {service.beta.kubernetes.io/load-balancer-source-ranges: nonsense}}
  nodes: {type: NodePort, advertise: 203.0.113.7}
expose: [{machineSet: a, pool: bad}, {machineSet: b, pool: nodes}]
`)
	checkSays(t, out, "FAIL", "services", "bad", "ServiceRejected", "nonsense")
	checkSays(t, out, "ok", "services", "nodes")
}

func TestCheckIsRedWhereNoTunnelCanComeUp(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	policies := env.KubeServer.Client().NetworkingV1().NetworkPolicies(env.Namespace)
	operator := "--omni-operator-key-file=" + env.OperatorKeyFile

	env.AddVMPod(env.RequestMachines("prod-control-planes", 1)[0], "10.244.1.7")
	addMachineSet(t, env, "prod", "prod-control-planes")

	// No machine has a config, so the patches tell.
	require.NoError(t, env.State.Create(t.Context(), prodPatch(t, "200-subnets",
		"cluster: {network: {podSubnets: [172.28.0.0/16], serviceSubnets: [172.29.0.0/16]}}")))

	out := checkRun(t, env, tenPorts, operator)
	checkSays(t, out, "ok", "subnets", "1 machine set")
	assert.Contains(t, out, "0 warned, 0 failed")

	require.NoError(t, env.State.Create(t.Context(), prodPatch(t, "300-closed",
		"cluster: {discovery: {enabled: false}}\n---\napiVersion: v1alpha1\nkind: NetworkDefaultActionConfig\ningress: block\n")))

	_, err := policies.Create(t.Context(), &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: "default-deny"}}, metav1.CreateOptions{})
	require.NoError(t, err)

	var found struct {
		Checks  []struct{ Name, Verdict, Reason, Message, Patch string }
		Version int
		OK      bool
	}

	result := env.Exec(env.Args("check", tenPorts, operator, "--timeout=1m", "-o", "json")...)
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &found))
	assert.Equal(t, 1, result.ExitCode)
	assert.Equal(t, 1, found.Version)
	assert.False(t, found.OK)

	var (
		faults []string
		cure   networkingv1.NetworkPolicy
	)

	for _, check := range found.Checks {
		if check.Reason != "" {
			faults = append(faults, check.Verdict+" "+check.Reason)
		}

		if check.Name == "policies" {
			assert.Contains(t, check.Message, "default-deny")
			require.NoError(t, yaml.UnmarshalStrict([]byte(check.Patch), &cure))
		}
	}

	assert.Equal(t, []string{"warn NetworkPolicyDenies", "fail DiscoveryDisabled", "fail FirewallClosed"}, faults)

	_, err = policies.Create(t.Context(), &cure, metav1.CreateOptions{})
	require.NoError(t, err)
	checkSays(t, checkRun(t, env, tenPorts), "ok", "policies")

	// A Static pool needs no Kubernetes, and the same of Talos.
	static := env.WriteFile("static.yaml", "pools: {r: {type: Static, ports: 52000-52009, address: 203.0.113.1}}\nexpose: [{machineSet: 'prod-*'}]")
	checkSays(t, env.Exec(slices.Concat([]string{"check", "--config", static, operator}, env.OmniFlags())...).Stdout, "FAIL", "talos", "FirewallClosed")
}

func TestCheckRulesThatMatchNothing(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	env.RequestMachines("foxtrot-control-planes", 1)
	addMachineSet(t, env, "metal", "metal-control-planes")

	const rules = "expose: [{machineSet: foxtrot-controlplanes}, {machineSet: metal-control-planes}, {machineSet: future-control-planes}]"

	out := checkRun(t, env, rules, "--omni-operator-key-file", env.OperatorKeyFile)
	checkSays(t, out, "warn", "rules", "foxtrot-controlplanes", `Did you mean "foxtrot-control-planes"?`)
	checkSays(t, out, "warn", "rules", "matches only metal-control-planes", "Only machines that the provider creates")
	checkSays(t, out, "skip", "rules", "future-control-planes", "yet")
	assert.Equal(t, 1, strings.Count(out, "Did you mean"))

	checkSays(t, checkRun(t, env, rules), "skip", "rules", "metal-control-planes", "Only machines that the provider creates")
}
