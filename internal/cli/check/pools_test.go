// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestPoolsCountThePortOfAMachineThatIsGone(t *testing.T) {
	t.Parallel()

	const provider resources.Provider = "kubevirt"

	cfg, err := config.Parse([]byte("pools: {edge: {type: Static, ports: 52000-52002, advertise: [203.0.113.10]}}\nexpose: [{machineSet: prod}]"))
	require.NoError(t, err)

	st := state.WrapCore(namespaced.NewState(inmem.Build))
	claim := resources.NewAllocatedEndpoint(provider, resources.ClaimID(52001))
	claim.TypedSpec().MachineRequest, claim.TypedSpec().Port = "gone", 52001
	require.NoError(t, st.Create(t.Context(), claim))

	// Each line follows one more machine.
	for i, want := range []string{
		"ok    pools         edge: 1 of the ports 52000-52002 are free",
		"warn  pools         prod has no room for a replacement machine",
		"FAIL  pools         prod has no port for 1 machine: PoolFull",
	} {
		request := infra.NewMachineRequest(fmt.Sprint("prod-", i))
		request.TypedSpec().Value.TalosVersion = "1.13.3"
		request.Metadata().Labels().Set(omni.LabelInfraProviderID, string(provider))
		request.Metadata().Labels().Set(omni.LabelMachineRequestSet, "prod")
		require.NoError(t, st.Create(t.Context(), request))

		taken, err := snapshot.Read(t.Context(), snapshot.NewMirror(t.Context(), st), provider)
		require.NoError(t, err)

		var out strings.Builder

		c := checker{opts: options{Config: loaded[config.Config]{Value: cfg}}, out: &out, counts: map[verdict]int{}, lines: map[string]int{}}
		c.checkPools(taken)
		assert.Contains(t, out.String(), want)
	}
}
