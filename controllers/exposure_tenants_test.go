// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestTenantsKeepToTheirPools(t *testing.T) {
	t.Parallel()

	const config = `
pools:
  acme: {type: Static, ports: 52000-52009, address: 203.0.113.10, machineSets: %q}
  open: {type: Static, ports: 53000-53009, address: 203.0.113.20}
expose:
  - {machineSet: acme-cp, pool: acme, ports: 52000-52002}
  - {machine: %s, ports: 52000}
  - {machineSet: "old-*", expose: false}
  - {machine: %s, pool: open}
`

	env := harness.New(t)
	optIn := harness.ProviderData("kubespan: {pool: acme}")
	acme, intruder, old := env.RequestMachines("acme-cp", 2), env.RequestMachines("globex", 1, optIn)[0], env.RequestMachines("old-cp", 1, optIn)[0]

	instance := env.Embed(fmt.Sprintf(config, "acme-*", acme[1], "nobody"))

	env.WaitEndpoints(acme[1], "203.0.113.10:52000")
	env.WaitEndpoints(acme[0], "203.0.113.10:52001")
	assert.Contains(t, env.WaitReason(intruder, resources.ReasonPoolNotAllowed).Cure, "machineSets")
	env.Settle()
	assert.Empty(t, env.Claims(intruder))
	assert.Empty(t, env.Claims(old))

	instance.Reload(fmt.Sprintf(config, "*", acme[1], old))
	env.WaitEndpoints(intruder, "203.0.113.10:52003")
	env.WaitEndpoints(old, "203.0.113.20:53000")

	instance.Reload(fmt.Sprintf(config, "acme-*", acme[1], old))
	assert.Contains(t, env.WaitReason(intruder, resources.ReasonNoLongerSelected).Message, `is not for the set "globex"`)
	env.WaitEndpoints(intruder, "203.0.113.10:52003")
}

func TestAddressRangesAdmitInternalIPsAndSurviveATypo(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	within := func(network string) string {
		return poolWith(fmt.Sprintf("type: NodePort, nodeSelector: {%s: %s}, addressRanges: %s", harness.NodeLabel, env.Namespace, network))
	}

	env.AddNode("10.20.0.1", "203.0.113.1")

	instance := env.Embed(within("10.20.0.0/16"))
	id := env.RequestMachines("set", 1)[0]
	endpoint := fmt.Sprint("10.20.0.1:", env.WaitService(id).Spec.Ports[0].NodePort)

	env.WaitEndpoints(id, endpoint)

	instance.Reload(within("10.2.0.0/16"))
	env.WaitReason(id, resources.ReasonAddressOutOfRange)
	env.Settle()
	env.WaitEndpoints(id, endpoint)
}
