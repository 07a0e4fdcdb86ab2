// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"context"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/guests"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// checkRun runs `check`, and holds its exit code to its lines.
func checkRun(t *testing.T, env *harness.Env, config string, flags ...string) string {
	t.Helper()

	result := env.Exec(env.Args("check", config, slices.Concat([]string{"--timeout=1m"}, flags)...)...)

	assert.Empty(t, result.Stderr)
	assert.Equal(t, strings.Contains("\n"+result.Stdout, "\nFAIL"), result.ExitCode == 1, result.Stdout)

	return result.Stdout
}

// checkSays requires a line that starts with a verdict and a check's name, and has the texts in their order.
func checkSays(t *testing.T, output, verdict, name string, texts ...string) {
	t.Helper()

	pattern := `(?m)^` + verdict + ` +` + name + `  `

	for _, text := range texts {
		pattern += ".*" + regexp.QuoteMeta(text)
	}

	assert.Regexp(t, pattern, output)
}

func checkKubeconfig(t *testing.T, env *harness.Env, role, clusterRole []rbacv1.PolicyRule) string {
	t.Helper()

	file, err := env.KubeServer.LimitedKubeconfig(t.Context(), kubeserver.Permissions{Namespace: env.Namespace, Rules: role, ClusterRules: clusterRole})
	require.NoError(t, err)

	return "--kubeconfig-file=" + env.KubeProxy.Kubeconfig(file)
}

func TestCheckPassesAndWritesNothing(t *testing.T) {
	t.Parallel()

	env := harness.New(t)

	for i, id := range env.RequestMachines("prod-control-planes", 2) {
		env.AddVMPod(id, []string{"10.42.0.7", "10.42.0.8"}[i])
	}

	out := checkRun(t, env, tenPorts, "--omni-operator-key-file", env.OperatorKeyFile, "--leader-elect")
	t.Log(out)

	checkSays(t, out, "ok", "config", "1 pool, 1 rule")
	checkSays(t, out, "ok", "provider key", "InfraProvider", "expires on "+env.ProviderKey.Expires.UTC().Format(time.DateOnly))
	checkSays(t, out, "ok", "operator key", "role Operator")
	checkSays(t, out, "ok", "omni", string(env.Provider))
	checkSays(t, out, "ok", "kubernetes", env.Namespace)
	checkSays(t, out, "ok", "rbac")
	checkSays(t, out, "ok", "orphans")
	checkSays(t, out, "ok", "machines", "2 of the provider's 2 machines")
	checkSays(t, out, "ok", "pools", "8 of the ports 52000-52009")
	checkSays(t, out, "ok", "rules")
	checkSays(t, out, "ok", "services", "dry run")
	checkSays(t, out, "ok", "controller")
	checkSays(t, out, "ok", "policies")
	checkSays(t, out, "ok", "backends", "2 machines")
	checkSays(t, out, "warn", "subnets", "no machine config yet", "SubnetOverlap", "the host's cluster IPs lie in the guest's service subnet 10.96.0.0/12")
	assert.Contains(t, out, "1 warned, 0 failed")
	assert.Zero(t, env.Writes())
	assert.Empty(t, env.Services())

	checkSays(t, checkRun(t, env, "", "--expose", "dev-*"), "warn", "machines", "prod-control-planes")
	checkSays(t, checkRun(t, env, ""), "warn", "config", "--expose")
}

func TestCheckReportsEveryBadInputAtOnce(t *testing.T) {
	t.Parallel()

	env := harness.New(t)

	out := checkRun(t, env, "pools: {a: {prots: 1}}\nkubespan: {mtu: 1200}\n", "--omni-service-account-key-file", env.WriteFile("bad.key", "nonsense"),
		"--omni-operator-key-file", env.ProviderKeyFile, "--namespace", "absent")
	checkSays(t, out, "FAIL", "config", "prots", "ports")
	checkSays(t, out, "FAIL", "config", "mtu")
	checkSays(t, out, "FAIL", "provider key", "bad.key")
	checkSays(t, out, "FAIL", "operator key", "holds the provider key")
	checkSays(t, out, "FAIL", "kubernetes", "no namespace absent")
	checkSays(t, out, "skip", "pools")

	bare := harness.Exec(t, "check")
	assert.Equal(t, 1, bare.ExitCode)
	checkSays(t, bare.Stdout, "FAIL", "omni", "--omni-api-endpoint")
	checkSays(t, bare.Stdout, "FAIL", "kubernetes", "--kubeconfig-file")

	static := env.Exec(slices.Concat([]string{"check", "--config", env.WriteFile("static.yaml", "pools: {r: {type: Static, ports: 52000-52009, address: 203.0.113.1}}")},
		env.OmniFlags())...)
	assert.Zero(t, static.ExitCode, static.Stdout)
	checkSays(t, static.Stdout, "ok", "kubernetes", "not needed")
}

func TestCheckKeys(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	reader := env.WriteFile("reader.key", env.NewKey(sandbox.RoleReader, 0).Encoded)

	out := checkRun(t, env, tenPorts, "--omni-service-account-key-file", reader, "--omni-operator-key-file", reader, "--id", string(env.Provider))
	checkSays(t, out, "FAIL", "provider key", "role Reader", "omnictl serviceaccount renew infra-provider:"+string(env.Provider))
	checkSays(t, out, "FAIL", "operator key", "role Reader", "--role=Operator")

	soon := env.WriteFile("soon.key", env.NewKey(sandbox.RoleInfraProvider, 10*24*time.Hour).Encoded)
	checkSays(t, checkRun(t, env, tenPorts, "--omni-service-account-key-file", soon), "warn", "provider key", "expires soon", "renew")

	foreign := env.WriteFile("foreign.key", harness.NewStandInOmni(t).ProviderKey.Encoded)
	checkSays(t, checkRun(t, env, tenPorts, "--omni-service-account-key-file", foreign), "FAIL", "provider key", "does not accept")

	brief := env.NewKey(sandbox.RoleInfraProvider, time.Second)
	env.WaitTrue("the key's expiry", func() bool { return time.Since(brief.Expires) > time.Second })
	checkSays(t, checkRun(t, env, tenPorts, "--omni-service-account-key-file", env.WriteFile("old.key", brief.Encoded)), "FAIL", "provider key", "expired on", "renew")
}

func TestCheckEndsWhenServersAreDown(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	original, err := os.ReadFile(env.KubeServer.Kubeconfig())
	require.NoError(t, err)

	// It takes connections and never answers.
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)

	defer silent.Close() //nolint:errcheck

	kubeconfig := strings.ReplaceAll(string(original), env.KubeServer.RESTConfig().Host, "https://"+silent.Addr().String())

	out := checkRun(t, env, tenPorts, "--timeout=500ms", "--omni-operator-key-file", env.OperatorKeyFile,
		"--omni-api-endpoint", "grpc://"+silent.Addr().String(), "--kubeconfig-file", env.WriteFile("silent.kubeconfig", kubeconfig))
	checkSays(t, out, "FAIL", "omni", "does not answer")
	checkSays(t, out, "FAIL", "kubernetes", "does not answer")
	assert.Contains(t, out, " 2 failed")

	remove := env.StandIn.AddHook(func(ctx context.Context, call sandbox.Call, next func() error) error {
		if call.Verb == sandbox.Watch && call.By(env.ProviderKey) {
			<-ctx.Done()
		}

		return next()
	})

	withGrowingLimit(env, func(timeout time.Duration) bool {
		out = checkRun(t, env, tenPorts, "--timeout", timeout.String())

		return strings.Contains(out, "gRPC streams")
	})
	checkSays(t, out, "FAIL", "omni", "gRPC streams")
	remove()

	env.StandIn.Stop()
	env.KubeProxy.Stop()

	out = checkRun(t, env, tenPorts)
	checkSays(t, out, "FAIL", "omni", "does not answer")
	checkSays(t, out, "FAIL", "kubernetes", "does not answer")
}

func TestCheckRBACAsksForWhatRunNeeds(t *testing.T) {
	t.Parallel()

	const everything = `
pools:
  public: {ports: 52000-52009, loadBalancer: metallb, address: 203.0.113.10, share: pool}
  nodes: {type: NodePort, nodeSelector: {absent: "true"}}
expose: [{machineSet: "a", pool: public}, {machineSet: "b", pool: nodes}]
backend: {addresses: [192.0.2.7]}
`

	env := harness.New(t)

	cfg, err := config.Parse([]byte(everything))
	require.NoError(t, err)

	none := checkRun(t, env, everything, "--leader-elect", checkKubeconfig(t, env, []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"services"}, Verbs: []string{"get", "list", "create", "delete"}},
	}, nil))
	checkSays(t, none, "FAIL", "rbac", "may not watch services", "a Role in the namespace "+env.Namespace)
	checkSays(t, none, "FAIL", "rbac", "may not patch services")
	checkSays(t, none, "FAIL", "rbac", "may not get, create, patch, delete endpointslices.discovery.k8s.io", "backend.addresses")
	checkSays(t, none, "warn", "rbac", "may not list, watch events")
	checkSays(t, none, "FAIL", "rbac", "may not list, watch nodes", "a ClusterRole")
	checkSays(t, none, "FAIL", "rbac", "leases.coordination.k8s.io", "--leader-elect")

	// What passes the check is enough to run on.
	role, clusterRole := harness.Rules(kube.Features(cfg, true)...)
	least := checkKubeconfig(t, env, role, clusterRole)

	checkSays(t, checkRun(t, env, everything, "--leader-elect", least), "ok", "rbac")

	process := env.Run(everything, "--leader-elect", least)
	a, b := env.RequestMachines("a", 1)[0], env.RequestMachines("b", 1)[0]

	env.SetIngress(a, "203.0.113.10")
	env.WaitExposure(a, func(spec *resources.KubeSpanExposureSpec) bool { return spec.Reason == "" && len(spec.Backends) == 1 })
	env.WaitExposure(b, func(spec *resources.KubeSpanExposureSpec) bool {
		condition, _ := harness.ConditionOf(spec, resources.ReasonNoNodeAddress)

		return strings.Contains(condition.Message, "no ready node")
	})
	env.WaitReleased(env.DeleteOneMachine("a"))

	process.Stop()
	assert.NotContains(t, process.Logs(), "forbidden")
}

func TestCheckOnlyWarnsWithoutTheRightsToEvents(t *testing.T) {
	t.Parallel()

	env := harness.New(t)

	cfg, err := config.Parse([]byte(tenPorts))
	require.NoError(t, err)

	role, _ := harness.Rules(kube.Features(cfg, false)...)
	role = slices.DeleteFunc(role, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "events") })

	out := checkRun(t, env, tenPorts, checkKubeconfig(t, env, role, nil))
	checkSays(t, out, "warn", "rbac", "may not list, watch events")
	checkSays(t, out, "warn", "rbac", "may not create events")
	assert.Contains(t, out, " 0 failed")
}

func TestCheckPoolsAndProviderData(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.RequestMachines("prod", 3)

	pools := func(ports string) string {
		return checkRun(t, env, "pools: {p: {type: Static, address: 203.0.113.1, ports: 52000-52009}}\nexpose: [{machineSet: prod, ports: "+ports+"}]")
	}

	checkSays(t, pools("52000-52001"), "FAIL", "pools", "prod has no port for 1 machine", "PoolFull", "Widen")
	checkSays(t, pools("52000-52002"), "warn", "pools", "no room for a replacement")
	checkSays(t, pools("52000-52003"), "ok", "pools", "7 of the ports")

	bad := env.RequestMachines("bad", 1, harness.ProviderData("kubespan: {expose: true, pool: nope}"))[0]
	checkSays(t, pools("52000-52003"), "FAIL", "machines", bad, "UnknownPool", "nope")
}

func TestCheckSelectorsAndOrphans(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	ids := env.RequestMachines("prod", 2)

	env.AddPod(map[string]string{"vm.kubevirt.io/name": ids[0], "app": "vm"}, "10.42.0.7")
	env.AddPod(map[string]string{"app": "vm"}, "10.42.0.8")

	out := checkRun(t, env, tenPorts)
	checkSays(t, out, "FAIL", "backends", ids[1], "NoBackend", "vm.kubevirt.io/name="+ids[1])
	assert.NotContains(t, out, ids[0])

	env.AddVMPod(ids[0], "10.42.0.9")
	checkSays(t, checkRun(t, env, tenPorts), "FAIL", "backends", ids[0], "MultipleBackends", "vm.kubevirt.io/name="+ids[0])

	// With the controller's own credentials, which may not list pods, it takes Services to tell.
	role, _ := harness.Rules(kube.FeatureWatch, kube.FeatureServices)
	least := checkKubeconfig(t, env, role, nil)

	checkSays(t, checkRun(t, env, tenPorts, least), "skip", "backends", "may not list pods")

	instance := env.Embed(tenPorts)

	env.WaitReason(ids[0], resources.ReasonMultipleBackends)
	env.WaitService(ids[1])
	instance.Stop()

	out = checkRun(t, env, tenPorts, least)
	checkSays(t, out, "FAIL", "backends", ids[0], "MultipleBackends")
	checkSays(t, out, "FAIL", "backends", ids[1], "NoBackend")
	checkSays(t, out, "ok", "orphans")

	checkSays(t, checkRun(t, env, tenPorts, wrongOmniFlags(t, env)...), "FAIL", "orphans", "2 Services", "Check the Omni endpoint")
}

// wrongOmniFlags lead to an empty Omni that has a provider of the same ID.
func wrongOmniFlags(t *testing.T, env *harness.Env) []string {
	t.Helper()

	wrong := harness.NewStandInOmni(t, harness.WithProviderID(string(env.Provider)))

	return []string{"--omni-api-endpoint", wrong.Endpoint, "--omni-service-account-key-file", env.WriteFile("wrong.key", wrong.ProviderKey.Encoded)}
}

func TestCheckSubnetOverlap(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	id := env.RequestMachines("prod-control-planes", 1)[0]
	operator := "--omni-operator-key-file=" + env.OperatorKeyFile

	cluster, err := guests.Start(t.Context(), env.StandIn)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Close()) })

	machine := guests.Machine{UUID: sandbox.MachineUUID(id), Hostname: id, Cluster: "prod"}
	require.NoError(t, cluster.Set(t.Context(), machine))

	env.AddVMPod(id, "10.244.1.7")

	checkSays(t, checkRun(t, env, tenPorts), "warn", "subnets", "only the operator key", "SubnetOverlap")

	out := checkRun(t, env, tenPorts, operator)
	checkSays(t, out, "FAIL", "subnets", "prod-control-planes", "SubnetOverlap", "10.244.0.0/16", "10.244.1.7")

	// The patch that it prints is the cure.
	var cure strings.Builder

	for line := range strings.Lines(out) {
		if rest, indented := strings.CutPrefix(line, strings.Repeat(" ", 22)); indented {
			cure.WriteString(rest)
		}
	}

	require.NoError(t, env.State.Create(t.Context(), prodPatch(t, "200-subnets", cure.String())))
	require.NoError(t, cluster.Set(t.Context(), machine))
	checkSays(t, checkRun(t, env, tenPorts, operator), "ok", "subnets", "1 machine set")

	require.NoError(t, env.State.Create(t.Context(), prodPatch(t, "300-closed",
		"cluster: {discovery: {enabled: false}}\n---\napiVersion: v1alpha1\nkind: NetworkDefaultActionConfig\ningress: block\n")))
	require.NoError(t, cluster.Set(t.Context(), machine))

	out = checkRun(t, env, tenPorts, operator)
	checkSays(t, out, "FAIL", "talos", "DiscoveryDisabled")
	checkSays(t, out, "FAIL", "talos", "FirewallClosed")
	assert.Contains(t, out, "kind: NetworkRuleConfig")
}
