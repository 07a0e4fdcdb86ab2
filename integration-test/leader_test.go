// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

// shortLease has a standby look every 0.4 s, and a leader give up after 2 s. client-go's elector takes no clock.
const shortLease = "--lease-seconds=3"

func TestAStandbyIsReadyWritesNothingAndTakesOver(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	// This lease outlasts the test, so only a clean stop can free it. The standby's sets how often it looks.
	leader := runProbed(t, env, tenPorts, "--leader-elect", "--lease-seconds=3600")
	leader.waitMetric("leader", 1)

	key, proxy := env.NewKey(sandbox.RoleInfraProvider, 0), env.NewKubeProxy(nil)
	standby := runProbed(t, env, tenPorts, "--leader-elect", shortLease,
		keysFileFlag, env.WriteFile("standby.key", key.Encoded), "--kubeconfig-file", proxy.Kubeconfig(env.KubeServer.Kubeconfig()))
	standby.waitReady()

	untouched := outageWitness(t, env, env.RequestMachines("prod", 1)[0])
	looks := len(proxy.Calls())

	env.WaitTrue("the standby to look at the Lease again", func() bool { return len(proxy.Calls()) > looks })
	assert.Equal(t, []string{"build_info", "config_last_reload_successful", "key_expiry_timestamp_seconds", "leader", "ready"},
		metricsNames(standby.wait(map[string]float64{"leader": 0, "ready": 1})))
	assert.Len(t, env.StandIn.Calls(key), 1, "one call shows that Omni accepts the key")

	for _, call := range proxy.Calls() {
		assert.False(t, call.IsWrite(), "the standby sent %s", call)
	}

	leader.Stop()

	added, _ := env.Scale("prod", 2)

	env.WaitEndpoints(added[0], "203.0.113.10:52001")
	standby.wait(map[string]float64{"leader": 1, metricsNoAddress: 2, metricsOmni: 1})
	standby.waitReady()
	untouched()
}

// A rolling update goes on as soon as the new replica is ready.
func TestAStandbyIsReadyOnlyOnceOmniHasAcceptedItsKey(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	runProbed(t, env, tenPorts, "--leader-elect").waitMetric("leader", 1)

	revoked := env.NewKey(sandbox.RoleInfraProvider, 0)

	env.StandIn.RevokeKey(revoked)
	env.StandIn.Stop()

	standby := runProbed(t, env, tenPorts, "--leader-elect", keysFileFlag, env.WriteFile("standby.key", revoked.Encoded))
	standby.waitNotReady("no call to Omni has succeeded yet")
	standby.WaitLog("no call to Omni has succeeded yet")

	env.StandIn.Resume()
	standby.waitNotReady("Omni does not accept the key")

	env.WriteFile("standby.key", env.ProviderKey.Encoded)
	standby.waitReady()

	env.StandIn.Stop()
	assert.EqualValues(t, 1, standby.scrape()["ready"], "a later outage is the leader's to report")
	standby.waitMetric("leader", 0)
}

// It would keep the Lease from the replicas that work, and do nothing with it.
func TestAReplicaThatOmniNeverAcceptedDoesNotCompete(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	revoked := env.NewKey(sandbox.RoleInfraProvider, 0)

	env.StandIn.RevokeKey(revoked)

	refused := runProbed(t, env, tenPorts, "--leader-elect", keysFileFlag, env.WriteFile("refused.key", revoked.Encoded))
	refused.waitNotReady("Omni does not accept the key")

	accepted := runProbed(t, env, tenPorts, "--leader-elect", "--kubeconfig-file", env.KubeServer.Kubeconfig())

	env.WaitEndpoints(env.RequestMachines("prod", 1)[0], "203.0.113.10:52000")
	accepted.Stop()
	require.Empty(t, env.KubeProxy.Calls())

	env.WriteFile("refused.key", env.ProviderKey.Encoded)
	refused.waitMetric("leader", 1)
}

func TestALeaderThatLosesItsLeaseStepsDownAndCompetesAgain(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	process := runProbed(t, env, tenPorts, "--leader-elect", shortLease)
	untouched := outageWitness(t, env, env.RequestMachines("prod", 1)[0])

	accept := env.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		if call.By(env.ProviderKey) {
			return status.Error(codes.Unauthenticated, "the clock is wrong")
		}

		return next()
	})

	added, _ := env.Scale("prod", 2)

	process.waitNotReady("Omni does not accept the key")

	env.KubeProxy.Stop()
	process.waitMetric("leader", 0)
	accept()

	// It notices even as a standby. The key is the same: the write only spares the wait for the check once a minute.
	env.WriteFile("provider.key", env.ProviderKey.Encoded)
	process.waitNotReady("the Lease")

	env.KubeProxy.Resume()
	env.WaitEndpoints(added[0], "203.0.113.10:52001")
	process.waitMetric("leader", 1)
	process.waitMetric(`pool_claims{pool="public"}`, 2)
	untouched()
}

func TestAReplicaThatMayNotTakeTheLeaseIsNotReady(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	kubeconfig, err := env.KubeServer.LimitedKubeconfig(t.Context(), kubeserver.Permissions{
		Namespace: env.Namespace,
		Rules:     []rbacv1.PolicyRule{{APIGroups: []string{coordinationv1.GroupName}, Resources: []string{"leases"}, Verbs: []string{"get"}}},
	})
	require.NoError(t, err)

	runProbed(t, env, tenPorts, "--leader-elect", "--kubeconfig-file", kubeconfig).waitNotReady(`cannot create resource "leases"`)
}
