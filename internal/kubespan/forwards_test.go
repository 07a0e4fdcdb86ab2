// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
)

func TestForwardsBelongToTheNarrowestPatch(t *testing.T) {
	t.Parallel()

	announcing := func(id, ports string, labels ...string) *omni.ConfigPatch {
		patch := labelled(omni.NewConfigPatch(id), labels...)
		endpoints := xslices.Map(strings.Fields(ports), func(port string) string { return "203.0.113.1:" + port })

		require.NoError(t, patch.TypedSpec().Value.SetUncompressedData(
			[]byte("apiVersion: v1alpha1\nkind: KubeSpanEndpointsConfig\nextraAnnouncedEndpoints: ["+strings.Join(endpoints, ", ")+"]\n")))

		return patch
	}

	ofB := announcing("b", "2", omni.LabelCluster, "prod", omni.LabelClusterMachine, "uuid-b")

	f := newFixture(newCluster()...)
	f.send(state.Created, ofB,
		announcing("a", "3", omni.LabelMachine, "uuid-a"),
		announcing("set", "1 2 3", omni.LabelCluster, "prod", omni.LabelMachineSet, "hosted"),
		announcing("workers", "4", omni.LabelCluster, "prod", omni.LabelMachineSet, "workers"),
		announcing("cluster", "5", omni.LabelCluster, "prod"),
		announcing("disabled", "6", omni.LabelMachine, "uuid-a", omnistate.LabelDisabled, ""),
		announcing("nowhere", "7"),
	)

	expect := func(own, others []uint16) {
		t.Helper()

		got := f.forwardsFor(hosted("a").Machine)
		assert.Equal(t, own, xslices.Map(got.Own, netip.AddrPort.Port))
		assert.ElementsMatch(t, others, xslices.Map(got.Others, netip.AddrPort.Port))
	}

	expect([]uint16{3, 1, 5}, []uint16{2, 4})

	f.send(state.Destroyed, ofB)
	expect([]uint16{3, 1, 2, 5}, []uint16{4})
}
