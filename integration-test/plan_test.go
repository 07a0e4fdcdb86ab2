// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/plan"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestPlanEqualsWhatRunDoes(t *testing.T) {
	t.Parallel()

	const set = "prod-control-planes"

	for name, tt := range map[string]struct{ config, talos, data string }{
		"LoadBalancer": {talos: "1.12.4", config: `
pools:
  p:
    {ports: 52000-52009, loadBalancer: metallb, address: 203.0.113.10, share: pool, advertise: [198.51.100.7], hairpin: true,
     sourceRanges: [192.0.2.0/24], labels: {team: a}, annotations: {example.net/a: b}, allocateNodePorts: false}
expose: [{machineSet: other, ports: 52001-52003}, {machineSet: "*"}]
kubespan: {mtu: 1320, hideLocalEndpoints: true}`},
		"provider data": {talos: "1.13.3", data: "kubespan: {expose: true, ports: 52005-52008}", config: `
pools: {p: {ports: 52000-52009, loadBalancer: cilium, address: 203.0.113.10, share: pool}}
kubespan: {enable: document, directNetworks: [10.42.0.0/16]}`},
		// Kubernetes hands out the lowest node ports last, so no other test has these.
		"NodePort":   {talos: "1.13.3", config: `{pools: {p: {type: NodePort, ports: 30071-30074, advertise: [198.51.100.7]}}, expose: [{machineSet: "*"}]}`},
		"Static":     {talos: "1.8.0", config: `{pools: {p: {type: Static, ports: 40000-40009, address: [203.0.113.1, "2001:db8::1"]}}, expose: [{machineSet: "*"}]}`},
		"API server": {talos: "1.12.4", config: planAPIServer},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			env := harness.New(t)

			result := harness.Exec(t, "plan", "--config", env.WriteFile("plan.yaml", tt.config), "--machine-set", set, "--count", "2", "-o", "json",
				"--talos-version", tt.talos, "--provider-data", tt.data, "--id", string(env.Provider), "--namespace", env.Namespace)
			require.Zero(t, result.ExitCode, result.Stderr)

			ids := env.RequestMachines(set, 2, harness.TalosVersion(tt.talos), harness.ProviderData(tt.data))
			env.Embed(tt.config)

			// Which machine gets which port is all that the plan leaves open.
			slices.SortFunc(ids, func(a, b string) int { return env.WaitEndpoints(a)[0].Compare(env.WaitEndpoints(b)[0]) })

			var planned plan.Plan

			require.NoError(t, json.Unmarshal([]byte(strings.NewReplacer(set+"-xx0001", ids[0], set+"-xx0002", ids[1]).Replace(result.Stdout)), &planned))
			require.Len(t, planned.Machines, 2)

			var services []*corev1.Service

			for _, machine := range planned.Machines {
				assert.Equal(t, machine.Endpoints, env.WaitEndpoints(machine.ID))
				assert.True(t, slices.ContainsFunc(planned.Firewall, func(rule plan.FirewallRule) bool {
					return rule.FirstPort <= machine.Port && machine.Port <= rule.LastPort && slices.Contains(rule.Destinations, machine.Endpoints[0].Addr().String())
				}))

				for _, patch := range machine.Patches {
					text, err := harness.PatchText(harness.WaitResource(env.Omni, omni.NewConfigPatch(patch.ID)))
					require.NoError(t, err)

					if machine.ClusterPort != 0 && patch.ID == env.Provider.PatchID(machine.ID) {
						line := fmt.Sprintf("  - %s:%d\n", env.WaitService(machine.ID).Spec.ClusterIP, machine.ClusterPort)
						require.Contains(t, text, line)

						text = strings.Replace(text, line, "", 1)
					}

					assert.Equal(t, patch.Data, text)
				}

				env.Settle()

				chosen := env.WaitClaim(machine.ID).TypedSpec().Announcement
				assert.Equal(t, machine.Mode, chosen.Mode)
				assert.Equal(t, machine.Obstacle, chosen.Obstacle)

				services = append(services, machine.Service)
			}

			if apiServer := planned.APIServer; apiServer != nil {
				harness.WaitResource(env.Omni, resources.NewAPIServerEndpoint(env.Provider, set), func(endpoint *resources.APIServerEndpoint) bool {
					return slices.Equal(endpoint.TypedSpec().Endpoints, apiServer.Endpoints) && slices.Equal(endpoint.TypedSpec().CertificateNames, apiServer.CertificateNames)
				})

				apiServer.Service.Annotations[resources.AnnotationAPIServer] = strings.Replace(apiServer.Service.Annotations[resources.AnnotationAPIServer],
					fmt.Sprintf("%q,%q", ids[0], ids[1]), fmt.Sprintf("%q,%q", slices.Min(ids), slices.Max(ids)), 1)
				services = append(services, apiServer.Service)
			}

			env.Settle()

			services = slices.DeleteFunc(services, func(service *corev1.Service) bool { return service == nil })
			assert.Len(t, env.Services(), len(services))
			assert.Len(t, slices.DeleteFunc(cleanupLeft(t, env), func(left string) bool { return !strings.HasPrefix(left, "ConfigPatchRequests/") }),
				2*len(planned.Machines[0].Patches))

			for _, service := range services {
				planAssertService(t, env, service)
			}

			if policy := planned.NetworkPolicy; policy != nil {
				_, err := env.Kube.NetworkingV1().NetworkPolicies(policy.Namespace).Create(t.Context(), policy, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
				assert.NoError(t, err)
			}
		})
	}
}

// planAssertService has the API server fill in its defaults, by a dry run of putting the planned Service in the place of the real one.
func planAssertService(t *testing.T, env *harness.Env, planned *corev1.Service) {
	t.Helper()

	api := env.Kube.CoreV1().Services(planned.Namespace)

	actual, err := api.Get(t.Context(), planned.Name, metav1.GetOptions{})
	require.NoError(t, err)

	planned.ResourceVersion = actual.ResourceVersion

	defaulted, err := api.Update(t.Context(), planned, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
	require.NoError(t, err)
	assert.Equal(t, defaulted.Spec, actual.Spec)
	assert.Equal(t, defaulted.Labels, actual.Labels)
	assert.Equal(t, defaulted.Annotations, actual.Annotations)
}

func TestPlanRefusesBadInput(t *testing.T) {
	t.Parallel()

	for want, flags := range map[string][]string{
		"give --machine-set":         {"--machine-set", " "},
		"without a glob":             {"--machine-set", "*-control-planes"},
		"would not be exposed: sele": {"--machine-set", "other"},
		"give 1 to 1000":             {"--count", "1000000000"},
		"--count 0":                  {"--count", "0"},
		"use table, json or yaml":    {"-o", "xml"},
		"UnsupportedTalos":           {"--talos-version", "1.7.6"},
		"not a Talos version":        {"--talos-version", "latest"},
		"InvalidProviderData":        {"--provider-data", "kubespan: {ports: many}"},
		"UnknownPool":                {"--provider-data", "kubespan: {pool: nope}"},
		"--namespace":                {"--namespace", "Not One"},
	} {
		result := harness.Exec(t, append([]string{"plan", "--expose", "prod", "--machine-set", "prod"}, flags...)...)

		assert.Equal(t, 1, result.ExitCode, want)
		assert.Contains(t, result.Stderr, want)
		assert.Empty(t, result.Stdout, want)
	}

	full := harness.Exec(t, "plan", "--machine-set", "prod", "--provider-data", "kubespan: {expose: true, ports: 52000-52001}")
	assert.Equal(t, 1, full.ExitCode)
	assert.Contains(t, full.Stdout, "waits: PoolFull")
}
