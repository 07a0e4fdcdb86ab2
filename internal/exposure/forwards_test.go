// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"net/netip"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestAForwardAtAHostNameWaitsForItsAddress(t *testing.T) {
	t.Parallel()

	s := newSite(t, "pools: {default: {type: Static, advertise: home.example.net, ports: 52000-52001}}\nexpose: [{machineSet: cp}]\n")
	index := kubespan.NewIndex(provider, s.Config.KubeSpan.Enable, func(resource.ID) {}, func(resource.ID) {})

	patch := omni.NewConfigPatch("forward")
	patch.Metadata().Labels().Set(omni.LabelMachine, "uuid-a")
	require.NoError(t, patch.TypedSpec().Value.SetUncompressedData(
		[]byte("apiVersion: v1alpha1\nkind: KubeSpanEndpointsConfig\nextraAnnouncedEndpoints: [203.0.113.1:52001]\n")))
	index.Observe(state.Event{Type: state.Created, Resource: patch})

	s.Chooser = kubespan.WithOperator(s.Config.KubeSpan)
	s.Chooser.Connect(index)
	s.request("a")

	seen, around, _, chosen := s.stepInputs("a")

	around.lookup = func(string) dns.Answer { return dns.Answer{Failure: dns.ServerFailure} }
	_, result := choosePort(s.Config, seen, around, chosen, nil)
	assert.True(t, result.Stop)
	assert.Equal(t, resources.ReasonHostNotResolved, result.Problem.Reason)

	around.lookup = func(string) dns.Answer {
		return dns.Answer{Addresses: []netip.Addr{netip.MustParseAddr("203.0.113.1")}}
	}
	port, _ := choosePort(s.Config, seen, around, chosen, nil)
	assert.EqualValues(t, 52001, port)
}
