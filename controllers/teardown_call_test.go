// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"context"
	"slices"
	"testing"

	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

// The SDK and we both find the patch request running, and the SDK's teardown comes first.
func TestOurTeardownMeetsTheSDKs(t *testing.T) {
	t.Parallel()

	for name, verb := range map[string]sandbox.Verb{"before Omni 1.9": sandbox.Update, "from Omni 1.9": sandbox.Teardown} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			env := harness.NewStandIn(t, harness.WithStandInOptions(sandbox.Options{TeardownCall: verb == sandbox.Teardown}))
			instance := env.Embed(tenPorts)
			id := env.RequestMachines("set", 1)[0]

			env.WaitEndpoints(id)
			env.Settle()

			oursSent, markOursSent := context.WithCancel(t.Context())
			theirsDone, markTheirsDone := context.WithCancel(t.Context())
			oursDone, markOursDone := context.WithCancel(t.Context())

			env.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
				switch {
				case call.Type != infra.ConfigPatchRequestType || !call.IsWrite():
				case call.By(env.ProviderKey):
					defer markOursDone()

					markOursSent()
					<-theirsDone.Done()
				case call.Verb == sandbox.Destroy:
					<-oursDone.Done()
				default:
					defer markTheirsDone()

					<-oursSent.Done()
				}

				return next()
			})

			env.DeleteSet("set")
			env.WaitReleased(id)
			instance.Stop()

			assert.True(t, slices.ContainsFunc(env.OmniWrites(), func(call sandbox.Call) bool {
				return call.Verb == verb && call.Type == infra.ConfigPatchRequestType && call.Err != nil
			}), "our teardown did not lose: %v", env.OmniWrites())
			assert.NotContains(t, instance.Logs(), `"level":"error"`)
		})
	}
}
