// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestOfTwoInstallationsThatStartTogetherOneServes(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	var both sync.WaitGroup

	both.Add(2)

	// Each has found that there is no status.
	env.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		if call.IsHeartbeat() && call.Verb == sandbox.Create {
			both.Done()
			both.Wait()
		}

		return next()
	})

	instances := map[string]*harness.Embedded{}
	for _, namespace := range []string{env.Namespace, "default"} {
		instances[namespace] = env.Embed(externalConfig, func(options *controllers.Options) { options.Namespace = namespace })
	}

	status := resources.NewControllerStatus(env.Provider)
	winner := harness.WaitResource(env.Omni, status).TypedSpec().Namespace

	for namespace, instance := range instances {
		if namespace != winner {
			instance.WaitNotReady("in the namespace " + winner)
			instance.Stop()
		}
	}

	instances[winner].WaitReady()
	instances[winner].Reload("pools: {renamed: {type: Static, ports: 53000-53009, advertise: 203.0.113.7}}")

	status = harness.WaitResource(env.Omni, status, func(status *resources.ControllerStatus) bool { return status.TypedSpec().Pools[0].Name == "renamed" })

	assert.Equal(t, []resources.PoolStatus{{Name: "renamed", Type: resources.PoolStatic, FirstPort: 53000, LastPort: 53009, Addresses: []string{"203.0.113.7"}}},
		status.TypedSpec().Pools)
	assert.EqualValues(t, 2, status.Metadata().Version().Value(), "neither the loser's stop nor the reload records a stop")
}
