// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package move

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
)

const shared = "loadBalancer: metallb, share: pool, ports: 52000-52009, address: 203.0.113.10"

var machine = allocator.Machine{Machine: config.Machine{RequestID: "cp-1", MachineSet: "cp"}, TalosVersion: "1.13.3"}

func configOf(t *testing.T, pool string) config.Config {
	t.Helper()

	cfg, err := config.Parse([]byte("pools: {" + pool + "}\nexpose: [{machineSet: cp}]"))
	require.NoError(t, err)

	return cfg
}

func claimIn(t *testing.T, pool string, port uint16) allocator.Claim {
	t.Helper()

	claim, err := allocator.NewClaim(configOf(t, "a: {"+pool+"}"), "a", machine)
	require.NoError(t, err)

	claim.Port = port

	return claim
}

func targetIn(t *testing.T, pool string, held allocator.Claim, earlier ...allocator.Claim) allocator.Claim {
	t.Helper()

	cfg := configOf(t, pool)

	target, err := Target(cfg, allocator.Select(cfg, machine), machine, held, earlier...)
	require.NoError(t, err)

	return target
}

func TestWhatAnEditChanges(t *testing.T) {
	t.Parallel()

	for _, test := range []struct {
		held, edited, want string
		port               uint16
	}{
		{shared, "a: {" + shared + ", sourceRanges: 192.0.2.0/24}", "", 52001},
		{shared, "a: {" + strings.Replace(shared, ".10", ".20", 1) + "}", "address [203.0.113.10] to [203.0.113.20]", 52001},
		{shared, "b: {" + shared + "}", "pool a to b", 52001},
		{"ports: 52000-52009", "a: {ports: 52001-52002}", "", 52001},
		{"ports: 52000-52009", "a: {ports: 53000-53009}", "port 52001 to another", 52001},
		{"ports: 52000-52009", "a: {type: NodePort}", "type LoadBalancer to NodePort, port 52001 to another", 52001},
		{"ports: 52000-52009", "a: {type: External}", "type LoadBalancer to External", 52001},
		{"type: NodePort, ports: 30000-30009", "a: {type: NodePort}", "", 30001},
		{"type: NodePort", "a: {ports: 30000-30009}", "type NodePort to LoadBalancer", 30001},
		{"type: External", "a: {ports: 52000-52009}", "type External to LoadBalancer, port 52001 to another", 52001},
	} {
		held := claimIn(t, test.held, test.port)

		assert.Equal(t, test.want, strings.Join(Changes(held, targetIn(t, test.edited, held)), ", "), "%s to %s", test.held, test.edited)
	}
}

func TestATargetKeepsWhatItCan(t *testing.T) {
	t.Parallel()

	held := claimIn(t, "ports: 52000-52009", 52001)
	held.Assigned, held.Settings.Selector = []netip.Addr{netip.MustParseAddr("203.0.113.7")}, map[string]string{"old": "selector"}

	target := targetIn(t, "a: {ports: 53000-53009}", held, claimIn(t, "ports: 54000", 54000), claimIn(t, "ports: 53005", 53005))
	assert.EqualValues(t, 53005, target.Port, "a port that it has had")
	assert.Equal(t, held.Assigned, target.Assigned)
	assert.Equal(t, held.Settings.Selector, target.Settings.Selector)

	assert.Empty(t, targetIn(t, "a: {ports: 52000-52009, class: example.com/other}", held).Assigned, "another load balancer does not have that address")
}

func TestASharedAddressCannotChangeItsKey(t *testing.T) {
	t.Parallel()

	held := claimIn(t, shared, 52001)
	obstacle := func(pool string) string { return Obstacle("kubevirt", held, targetIn(t, pool, held)).Cure }

	assert.Contains(t, obstacle("b: {"+shared+"}"), "shareKey: kubespan-kubevirt-pool-a")
	assert.Empty(t, obstacle("b: {"+shared+", shareKey: kubespan-kubevirt-pool-a}"))
	assert.Empty(t, obstacle("b: {"+strings.Replace(shared, ".10", ".20", 1)+"}"))
}
