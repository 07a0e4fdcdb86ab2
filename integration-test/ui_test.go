// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// The rest of `ui` is tested in a browser, by `make test-ui`.
func TestUIUnderAnOmnictlLoginSaysWhatStatusSays(t *testing.T) {
	t.Parallel()

	u := newStatusUser(t, harness.NewStandIn(t))
	u.Embed(tenPorts)

	id := u.RequestMachines("prod-control-planes", 1)[0]
	link := u.seesBroken(id, resources.LinkAddress, resources.ReasonWaitingForAddress)

	u.Environ = omnictlLogin(t, u.Env)
	ui := u.StartUI(sandbox.Key{}, "--context", "prod")

	u.WaitTrue("the page to name a link", func() bool { return ui.FirstLink(id).Name != "" })
	assert.Equal(t, resources.Link{Name: link.Name, State: link.State, Condition: link.Condition}, ui.FirstLink(id))
	ui.Stop()
}
