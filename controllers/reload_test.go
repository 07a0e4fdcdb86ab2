// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
)

// withTenant is tenPorts with a pool for the set tenant.
const withTenant = `
pools:
  public: {ports: 52000-52009, loadBalancer: metallb, address: 203.0.113.10, share: pool}
  tenant: {ports: 53000-53009, loadBalancer: metallb, address: 203.0.113.20, share: pool}
expose:
  - {machineSet: tenant, pool: tenant}
  - {machineSet: "*", pool: public}
`

func TestReloadWritesNothingAndStaysReady(t *testing.T) {
	t.Parallel()

	var wasReady, flapped atomic.Bool

	env := harness.NewStandIn(t)
	instance := env.Embed(tenPorts, env.WithOperatorKey, func(options *controllers.Options) {
		next := options.OnReady
		options.OnReady = func(err error) {
			if next(err); err == nil {
				wasReady.Store(true)
			} else if wasReady.Load() {
				flapped.Store(true)
			}
		}
	})

	for _, id := range env.RequestMachines("set", 3) {
		env.WaitEndpoints(id)
	}

	writes := env.Settle()

	for range 3 {
		instance.Reload(withTenant)
		instance.Reload(tenPorts)
	}

	instance.Reload(withTenant)
	assert.Equal(t, writes, env.Settle())
	assert.False(t, flapped.Load())
	assert.NotContains(t, instance.Logs(), "cannot watch")

	env.WaitEndpoints(env.RequestMachines("tenant", 1)[0], "203.0.113.20:53000")
}

func TestReloadOfABadOrTheSameConfigDoesNothing(t *testing.T) {
	t.Parallel()

	const static = "pools: {public: {type: Static, ports: 52000-52009, advertise: [203.0.113.10]}}\nexpose: [{machineSet: '*'}]"

	env := harness.New(t)
	instance := env.Embed(static, func(options *controllers.Options) { options.Kubernetes = nil })

	instance.SendConfig(config.Config{Expose: []config.Rule{{MachineSet: "*", Pool: "missing"}}})
	instance.WaitLog("missing")

	instance.SendConfig(config.Default())
	instance.WaitLog("the option Kubernetes is required")

	// Run has dealt with the first by the time that it takes the second.
	instance.Reload(static)
	instance.Reload(static)

	env.WaitEndpoints(env.RequestMachines("set", 1)[0], "203.0.113.10:52000")
	assert.Equal(t, 2, strings.Count(instance.Logs(), "the one in use stays"))
	assert.NotContains(t, instance.Logs(), "restarting")
}
