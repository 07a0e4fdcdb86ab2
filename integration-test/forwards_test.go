// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"fmt"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestAStaticPoolTakesOverARoutersForwards(t *testing.T) {
	t.Parallel()

	for _, address := range []string{"address: 203.0.113.10", "advertise: [203.0.113.10]"} {
		t.Run(address, func(t *testing.T) {
			t.Parallel()

			env := harness.NewStandIn(t)
			ids := env.RequestMachines("prod", 5)
			first, second, elsewhere, pinned, last := ids[0], ids[1], ids[2], ids[3], ids[4]

			for machine, endpoint := range map[string]string{
				first: "203.0.113.10:50822", second: "203.0.113.10:50820", pinned: "203.0.113.10:50821",
				"bare-metal": "203.0.113.10:50823", elsewhere: "198.51.100.1:50828",
			} {
				patch := omni.NewConfigPatch("500-forward-" + machine)
				patch.Metadata().Labels().Set(omni.LabelMachine, sandbox.MachineUUID(machine))

				require.NoError(t, patch.TypedSpec().Value.SetUncompressedData(
					fmt.Appendf(nil, "apiVersion: v1alpha1\nkind: KubeSpanEndpointsConfig\nextraAnnouncedEndpoints: [%q]\n", endpoint)))
				require.NoError(t, env.State.Create(t.Context(), patch))
			}

			open := make(chan struct{})

			env.Embed(fmt.Sprintf("pools: {router: {type: Static, ports: 50820-50829, %s}}\nexpose: [{machineSet: prod}, {machine: %s, ports: 50829}]", address, pinned),
				env.WithOperatorKey, func(options *controllers.Options) {
					options.OperatorState = state.WrapCore(opShutState{CoreState: options.OperatorState, open: open})
				})

			env.WaitEndpoints(pinned, "203.0.113.10:50829")

			for _, id := range []string{first, second, elsewhere, last} {
				env.WaitReason(id, resources.ReasonWaitingForOperatorKey)
				assert.Empty(t, env.Claims(id))
			}

			close(open)
			env.WaitEndpoints(first, "203.0.113.10:50822")
			env.WaitEndpoints(second, "203.0.113.10:50820")
			assert.ElementsMatch(t, []uint16{50824, 50825}, []uint16{env.WaitEndpoints(elsewhere)[0].Port(), env.WaitEndpoints(last)[0].Port()})
		})
	}
}
