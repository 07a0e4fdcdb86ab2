// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"time"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
)

// tenPorts has ten ports at one declared address, so that machines are announced without anybody playing the load balancer.
const tenPorts = `
pools:
  public: {ports: 52000-52009, loadBalancer: metallb, address: 203.0.113.10, share: pool}
expose:
  - machineSet: "*"
`

// exposeAll has the default pool, whose addresses come from the load balancer.
const exposeAll = "expose: [{machineSet: '*'}]"

// withGrowingLimit is for what must run into a time limit, but not before a given point: a busy machine needs a longer one to get there.
func withGrowingLimit(env *harness.Env, try func(limit time.Duration) (gotThere bool)) {
	limit := time.Second

	env.WaitTrue("a limit that is long enough", func() bool {
		limit *= 2

		return try(limit)
	})
}
