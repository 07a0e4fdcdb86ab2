// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestEditsThatWouldCutAMachineOffAreNotApplied(t *testing.T) {
	t.Parallel()

	const before = `
pools:
  a: {ports: 52000-52009, loadBalancer: metallb, address: 10.0.0.1, share: pool, advertise: 203.0.113.1}
expose: [{machineSet: "*"}]
`

	machine := machineOf("set", "")

	held, err := allocator.NewClaim(parseConfig(t, before), "a", machine)
	require.NoError(t, err)

	held.Port = 52000

	working := resources.NewKubeSpanExposure("kubevirt", machine.RequestID)
	working.TypedSpec().Backends = []netip.Addr{netip.MustParseAddr("10.244.1.7")}

	for _, test := range []struct{ old, edit, keeps string }{
		{"52000-52009", "53000-53009", "port"},
		{"  a:", "  b:", "pool, settings"},
		{"10.0.0.1, share: pool, advertise: 203.0.113.1", "10.0.0.2, share: pool, advertise: 203.0.113.2", "address, advertise"},
		{"address: 10.0.0.1, share: pool", "trafficPolicy: Local", "address, share"},
		{"metallb", "cilium, class: other, annotations: {for: cilium}", "loadBalancer, class"},
		{"loadBalancer: metallb, address: 10.0.0.1, share: pool, advertise: 203.0.113.1", "type: Static, address: 203.0.113.9", "type, settings"},
		{"expose:", "backend: {addresses: '{{ .RequestID }}.example.net'}\nexpose:", "backend"},
		{"expose:", "backend: {selector: {typo: '{{ .RequestID }}'}}\nexpose:", "backend"},
	} {
		cfg := parseConfig(t, strings.Replace(before, test.old, test.edit, 1))
		got, warnings := allocator.Refresh(cfg, held, machine, allocator.Select(cfg, machine), working)

		assert.Equal(t, held, got, test.edit)

		if assert.Len(t, warnings, 1, test.edit) {
			assert.Equal(t, resources.ReasonPoolChanged, warnings[0].Reason)
			assert.True(t, strings.HasSuffix(warnings[0].Message, "it keeps its "+test.keeps), warnings[0].Message)
		}
	}
}

func TestEditsThatMoveNothingAreApplied(t *testing.T) {
	t.Parallel()

	machine := machineOf("set", "")

	held, err := allocator.NewClaim(parseConfig(t, "pools: {a: {advertise: 203.0.113.1}}"), "a", machine)
	require.NoError(t, err)

	held.Assigned = []netip.Addr{netip.MustParseAddr("10.0.0.1")}

	cfg := parseConfig(t, "pools: {a: {address: 10.0.0.1, advertise: 203.0.113.2}}\nbackend: {selector: {vm: '{{ .RequestID }}'}}")
	got, _ := allocator.Refresh(cfg, held, machine, allocator.Select(cfg, machine), nil)

	assert.Equal(t, []string{"203.0.113.2"}, got.Settings.Advertise, "the declared address is the one that it has")
	assert.Equal(t, map[string]string{"vm": machine.RequestID}, got.Settings.Selector, "the old selector finds no pod")
}

func TestAConfigIsRefusedExactlyWhenNoClaimWouldFitOmnisAnnotation(t *testing.T) {
	t.Parallel()

	cfg := parseConfig(t, "pools: {p: {annotations: {a: '<'}, labels: {b: c}, advertise: a.example, sourceRanges: 192.0.2.0/24}}")

	claim, err := allocator.NewClaim(cfg, "p", allocator.Machine{Machine: config.Machine{MachineSet: "a", RequestID: "a-abc123"}})
	require.NoError(t, err)

	claim.Port = 52000

	cfg.Pools["p"].Annotations["a"] += strings.Repeat("x", 16<<10-len(allocator.EncodeClaim(claim)))
	require.NoError(t, cfg.Validate())

	cfg.Pools["p"].Annotations["a"] += "x"
	require.ErrorContains(t, cfg.Validate(), "16385 bytes")
}

func TestWritingDownTheGeneratedSharingKeyChangesNothing(t *testing.T) {
	t.Parallel()

	const pool = "expose: {machineSet: cp}\npools:\n  p:\n    loadBalancer: metallb\n    share: pool\n"

	machine := machineOf("cp", "")
	held, err := allocator.NewClaim(parseConfig(t, pool), "p", machine)
	require.NoError(t, err)

	for key, changes := range map[string]int{"kubespan-kubevirt-pool-p": 0, "edge": 1} {
		cfg := parseConfig(t, pool+"    shareKey: "+key)
		_, warnings := allocator.Refresh(cfg, held, machine, allocator.Select(cfg, machine), nil)
		assert.Len(t, warnings, changes, key)

		now, err := allocator.NewClaim(cfg, "p", machine)
		require.NoError(t, err)
		assert.Len(t, allocator.ChangedFields(held.Frozen, now.Frozen), changes, key)
	}
}
