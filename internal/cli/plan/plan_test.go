// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package plan_test

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/siderolabs/gen/xslices"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/plan"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

func planFor(t *testing.T, text, talos string, count int) *plan.Plan {
	t.Helper()

	cfg, err := config.Parse([]byte(text))
	require.NoError(t, err)

	made, err := plan.Make(plan.Input{Config: cfg, Provider: "kubevirt", Namespace: "vms", MachineSet: "prod-control-planes", TalosVersion: talos, Count: count})
	require.NoError(t, err)

	return made
}

func printed(t *testing.T, made *plan.Plan, format output.Format) string {
	t.Helper()

	var out bytes.Buffer

	require.NoError(t, made.Print(&out, format))

	return out.String()
}

const withAPIServer = `
pools:
  public: {loadBalancer: metallb, address: 203.0.113.10, share: pool}
expose:
  - machineSet: prod-control-planes
    ports: 52000
    apiServer: {address: 203.0.113.11, sourceRanges: [192.0.2.0/24]}
`

// Scripts rely on the JSON form: a field may be added, and none removed or changed.
func TestOutput(t *testing.T) {
	t.Parallel()

	made := planFor(t, withAPIServer, "1.12.4", 1)

	for file, format := range map[string]output.Format{"plan.json": output.FormatJSON, "plan.txt": output.FormatTable} {
		if *update {
			require.NoError(t, os.WriteFile(filepath.Join("testdata", file), []byte(printed(t, made, format)), 0o600))
		}

		want, err := os.ReadFile(filepath.Join("testdata", file))
		require.NoError(t, err)
		assert.Equal(t, string(want), printed(t, made, format))
	}

	asJSON, err := yaml.YAMLToJSON([]byte(printed(t, made, output.FormatYAML)))
	require.NoError(t, err)
	assert.JSONEq(t, printed(t, made, output.FormatJSON), string(asJSON))
}

func TestWhatIsKnown(t *testing.T) {
	t.Parallel()

	for name, tt := range map[string]struct {
		pool, rules string
		firewall    []string
		unknown     []plan.Part
		warnings    []resources.Reason
		endpoints   string
	}{
		"reserved": {
			pool: "address: 203.0.113.10, loadBalancer: metallb, share: pool", rules: "{machineSet: prod-control-planes, ports: 52010-52013}",
			firewall: []string{"52010-52013 [203.0.113.10]"}, endpoints: "[203.0.113.10:52012]",
		},
		"no room": {
			pool: "type: Static, ports: 65533-65535, address: 203.0.113.10", rules: "{machineSet: prod-control-planes, ports: 65533-65535}",
			firewall: []string{"65533-65535 [203.0.113.10]"}, endpoints: "[203.0.113.10:65535]", warnings: []resources.Reason{plan.ReasonNoRoomForReplacement},
		},
		"too few": {
			pool: "type: Static, ports: 52000-52009, address: 203.0.113.10", rules: "{machineSet: prod-control-planes, ports: 52000-52001}",
			firewall: []string{"52000-52001 [203.0.113.10]"}, endpoints: "[]", warnings: []resources.Reason{resources.ReasonPoolFull},
		},
		"all reserved by another": {
			pool: "type: Static, ports: 52000-52009, address: 203.0.113.10", rules: "{machineSet: dev, ports: 52000-52009}, {machineSet: '*'}",
			endpoints: "[]", unknown: []plan.Part{plan.PartPorts}, warnings: []resources.Reason{resources.ReasonPoolFull},
		},
		"around a reservation": {
			rules: "{machineSet: dev, ports: 52001-52004}, {machineSet: '*'}", endpoints: "[]",
			firewall: []string{"52000-52000 []", "52005-52999 []"}, unknown: []plan.Part{plan.PartAddresses, plan.PartPorts},
		},
		"host name": {
			pool: "type: Static, ports: 52000-52009, advertise: [198.51.100.7, home.example.net]", rules: "{machineSet: prod-control-planes, ports: 52000-52004}",
			firewall: []string{"52000-52004 [198.51.100.7 home.example.net]"}, unknown: []plan.Part{plan.PartAddresses}, endpoints: "[]",
		},
		"any node port": {
			pool: "type: NodePort, advertise: [198.51.100.7]", rules: "{machineSet: '*'}",
			firewall: []string{"30000-32767 [198.51.100.7]"}, unknown: []plan.Part{plan.PartPorts}, endpoints: "[]",
		},
		"external": {pool: "type: External", rules: "{machineSet: '*'}", unknown: []plan.Part{plan.PartAddresses, plan.PartPorts}, endpoints: "[]"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			made := planFor(t, fmt.Sprintf("{pools: {p: {%s}}, expose: [%s], kubespan: {enable: legacy}}", tt.pool, tt.rules), "1.13.3", 3)

			assert.ElementsMatch(t, tt.firewall, xslices.Map(made.Firewall, func(rule plan.FirewallRule) string {
				return fmt.Sprintf("%d-%d %v", rule.FirstPort, rule.LastPort, rule.Destinations)
			}))

			if made.Machines[0].ClusterPort != 0 {
				tt.unknown = append(tt.unknown, plan.PartClusterIPs)
			}

			assert.ElementsMatch(t, append(tt.unknown, plan.PartMachineIDs), xslices.Map(made.Unknown, func(unknown plan.Unknown) plan.Part { return unknown.Part }))
			assert.ElementsMatch(t, tt.warnings, xslices.Map(made.Warnings, func(warning resources.Condition) resources.Reason { return warning.Reason }))
			assert.Equal(t, tt.endpoints, fmt.Sprint(made.Machines[2].Endpoints))
			assert.Equal(t, tt.endpoints == "[]", len(made.Machines[2].Patches) == 0)
			assert.NotContains(t, printed(t, made, output.FormatJSON), "null")
			assert.Contains(t, printed(t, made, output.FormatTable), made.Machines[2].ID)
		})
	}
}

func TestCertificatePatchIsLeftToAPersonWhereItsFormIsUnknown(t *testing.T) {
	t.Parallel()

	made := planFor(t, withAPIServer, "1.14.0", 1)

	assert.Contains(t, made.APIServer.ManualPatch, "203.0.113.11")
	assert.Len(t, made.Machines[0].Patches, 1)
}

func TestWhatMachinesWouldAnnounce(t *testing.T) {
	t.Parallel()

	const (
		direct = "enable: legacy, directNetworks: [10.42.0.0/16]"
		static = "type: Static, ports: 52000-52009, address: 203.0.113.10"
	)

	for name, tt := range map[string]struct{ pool, kubespan, talos, want string }{
		"default":      {talos: "1.12.4", want: `(?s)stable +\(cluster IP\):52000.*Hides its own.*Goes on announcing.*only at their outside endpoints`},
		"node port":    {pool: "type: NodePort", kubespan: "enable: document", want: "(?s)stable +\\(cluster IP\\):51820.*gets `all` in place of `stable`"},
		"behind NAT":   {pool: "advertise: [198.51.100.7]", kubespan: "enable: legacy", want: "(?s)stable .*gets `all` in place of `stable`. Set `hairpin"},
		"unknown form": {want: `(?s)all +- .*as no form of KubeSpan's.*--omni-operator-key-file`},
		"asked for":    {kubespan: "enable: legacy, endpoints: all", want: `(?s)all +- .*as kubespan.endpoints is all`},
		"not honoured": {kubespan: "endpoints: stable", want: `(?s)all +- .*Warning: SettingNotApplied: kubespan.endpoints is stable`},
		"no pod":       {pool: static, kubespan: "enable: legacy", want: `(?s)all +- .*as it is no pod`},
		"external":     {pool: "type: External", kubespan: "enable: legacy", want: `(?s)all +- .*its Service is not ours`},
		"external, asked for": {
			pool: "type: External", kubespan: "enable: legacy, endpoints: stable", want: "(?s)stable +\\(not known\\).*gets `all` in place of `stable`",
		},
		"no retired":      {kubespan: "keepRetired: false", want: "Withdraws an endpoint"},
		"direct":          {pool: static, kubespan: direct, want: `(?s)traffic to 10.42.0.0/16 past the tunnel.*kind: RoutingRuleConfig.*dst: 10.42.0.0/16`},
		"direct, too old": {kubespan: direct, talos: "1.12.4", want: "Warning: SettingNotApplied: kubespan.directNetworks is left out"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			made := planFor(t, fmt.Sprintf("{pools: {p: {%s}}, expose: [{machineSet: '*'}], kubespan: {%s}}", tt.pool, tt.kubespan), cmp.Or(tt.talos, "1.13.3"), 1)

			assert.Regexp(t, tt.want, printed(t, made, output.FormatTable))
			assert.NotContains(t, printed(t, made, output.FormatJSON), "192.0.2.1", "the placeholder")
		})
	}
}

func TestTheNetworkPolicySelectsAnyMachineOfTheSet(t *testing.T) {
	t.Parallel()

	const exposed = "expose: [{machineSet: '*'}]\n"

	policy := planFor(t, exposed+`
backend: {selector: {set: "{{ .MachineSet }}", vm: "{{ .RequestID }}"}}
kubespan: {directNetworks: [10.42.0.0/16]}`, "1.13.3", 1).NetworkPolicy.Spec

	assert.Equal(t, "set=prod-control-planes,vm", metav1.FormatLabelSelector(&policy.PodSelector))
	require.Len(t, policy.Ingress, 2)
	assert.Empty(t, policy.Ingress[0].From, "packets come from the host's nodes too")
	assert.Equal(t, &policy.PodSelector, policy.Ingress[1].From[0].PodSelector)
	assert.Empty(t, policy.Ingress[1].Ports, "etcd and all else goes past the tunnel")

	assert.Nil(t, planFor(t, exposed+"backend: {addresses: [192.0.2.7]}", "1.13.3", 1).NetworkPolicy)
}

func TestWhatRulesAndTenantsChange(t *testing.T) {
	t.Parallel()

	const uuid = "3f2b8c1e-7a4d-4e9b-9c55-0d6e1f2a3b4c"

	cfg, err := config.Parse([]byte(`
pools:
  acme: {loadBalancer: metallb, ports: 52000-52009, address: 203.0.113.10, share: pool, shareKey: edge, machineSets: "acme-*"}
  nodes: {type: NodePort, addressRanges: 10.0.0.0/8}
  leased: {loadBalancer: kube-vip, ports: 53000-53009, address: 0.0.0.0}
expose:
  - {machine: acme-cp-x7k2p9, ports: 52001}
  - {machine: ` + uuid + `, expose: false}
  - {machineSet: "old-*", expose: false}
  - {machineSet: "*-cp", pool: acme, running: follow, pause: 90s}
  - {machineSet: lab, pool: nodes, running: follow}
  - {machineSet: home, pool: leased}
`))
	require.NoError(t, err)

	for _, test := range []struct{ set, machine, want, refusal string }{
		{set: "acme-cp", want: `(?s)may use the pool: acme-\*.*the key edge.*pause of 1m30s.*52002-52009.*acme-cp-x7k2p9 \(52001\), ` + uuid + ` \(not exposed\)`},
		{set: "acme-cp", machine: "acme-cp-x7k2p9", want: `(?s)acme-cp-x7k2p9 +52001 +203.0.113.10:52001.*UDP +52001 `},
		{set: "lab", want: `(?s)Only addresses in 10.0.0.0/8.*waiting for the last one's peers.*InternalIPs`},
		{set: "home", want: `(?s)53000 +\(not known\).*keep their endpoints.*53000-53009 +\(not known\).*by DHCP`},
		{set: "acme-cp", machine: uuid, refusal: "are released, one at a time"},
		{set: "acme-cp", machine: "acme-cp-other", refusal: "no rule names the machine"},
		{set: "old-cp", refusal: "`expose: false`; running machines that have an endpoint keep theirs"},
		{set: "globex-cp", refusal: "PoolNotAllowed"},
	} {
		made, err := plan.Make(plan.Input{Config: cfg, Provider: "kubevirt", MachineSet: test.set, Machine: test.machine, TalosVersion: "1.12.4", Count: 1})
		if test.refusal != "" {
			assert.ErrorContains(t, err, test.refusal)

			continue
		}

		require.NoError(t, err)
		assert.Regexp(t, test.want, printed(t, made, output.FormatTable))
		assert.Empty(t, made.Warnings)
	}
}
