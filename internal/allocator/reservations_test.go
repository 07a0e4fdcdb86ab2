// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func parseConfig(t *testing.T, text string) config.Config {
	t.Helper()

	cfg, err := config.Parse([]byte(text))
	require.NoError(t, err)

	return cfg
}

func machineOf(set, providerData string) allocator.Machine {
	return allocator.Machine{
		Machine: config.Machine{ProviderID: "kubevirt", RequestID: set + "-abc123", MachineSet: set}, TalosVersion: "v1.12.4", ProviderData: providerData,
	}
}

func TestSelect(t *testing.T) {
	t.Parallel()

	cfg := parseConfig(t, `
pools:
  a: {ports: 52000-52009}
  b: {ports: 53000-53009}
expose:
  - {machineSet: prod-cp, pool: a, ports: 52000-52002}
  - {machineSet: "*-cp", pool: b}
`)
	ruled := config.PortRange{First: 52000, Last: 52002}

	for _, test := range []struct {
		set, data string
		reason    resources.Reason
		want      allocator.Selection
	}{
		{set: "workers", data: "cores: 4"},
		{set: "workers", data: "{not yaml"},
		{set: "prod-cp", want: allocator.Selection{Selected: true, Pool: "a", Reserved: ruled}},
		{set: "dev-cp", want: allocator.Selection{Selected: true, Pool: "b"}},
		{set: "prod-cp", data: "kubespan: {expose: false}"},
		{set: "prod-cp", data: "kubespan: {expose: true}", want: allocator.Selection{Selected: true, Pool: "a", Reserved: ruled}},
		{set: "prod-cp", data: "kubespan: {pool: b}", want: allocator.Selection{Selected: true, Pool: "b"}},
		{
			set: "workers", data: "kubespan: {expose: true, pool: b, ports: 53005}",
			want: allocator.Selection{Selected: true, Pool: "b", Reserved: config.PortRange{First: 53005, Last: 53005}},
		},
		{set: "workers", data: "kubespan: {expose: true}", reason: resources.ReasonUnknownPool},
		{set: "workers", data: "kubespan: {pool: c}", reason: resources.ReasonUnknownPool},
		{set: "workers", data: "kubespan: {pool: a, ports: 53000}", reason: resources.ReasonInvalidProviderData},
		{set: "workers", data: "kubespan: {expoze: true}", reason: resources.ReasonInvalidProviderData},
	} {
		got := allocator.Select(cfg, machineOf(test.set, test.data))

		if assert.Equal(t, test.reason, got.Problem.Reason, "%+v", test) && test.reason == "" {
			assert.Equal(t, test.want, got, "%+v", test)
		}
	}
}

func TestWhichPortsASetMayTake(t *testing.T) {
	t.Parallel()

	cfg := parseConfig(t, "pools: {default: {ports: 1-5}}\nexpose: [{machineSet: ruled, ports: 1-2}]")
	ledger := allocator.NewOffline(cfg,
		machineOf("one", "kubespan: {ports: 2-4}"),
		machineOf("two", "kubespan: {ports: 4}"),
		machineOf("opted-out", "kubespan: {expose: false, ports: 5}"),
		machineOf("outside-the-pool", "kubespan: {ports: 5-6}"),
	)

	for set, want := range map[string][]uint16{"ruled": {1, 2, 5}, "one": {3, 4, 5}, "two": {4, 5}, "other": {5}} {
		assert.Equal(t, want, ledger.Available(machineOf(set, "").Sibling(), cfg.Pools["default"].Ports), set)

		for port := uint16(1); port <= 5; port++ {
			assert.Equal(t, slices.Contains(want, port), ledger.Allows(machineOf(set, "").Sibling(), port), "%s, %d", set, port)
		}
	}
}

func TestPlayingAnAllocationThrough(t *testing.T) {
	t.Parallel()

	ports, ledger := config.PortRange{First: 65533, Last: 65535}, allocator.NewOffline(config.Default())
	ledger.Hold("gone", 65534)

	for _, want := range []uint16{65533, 65535} {
		assert.Equal(t, want, ledger.Available(machineOf("set", "").Sibling(), ports)[0])

		got, _ := ledger.Choose(machineOf(fmt.Sprint(want), ""), ports, nil)
		assert.Equal(t, want, got)
	}

	_, found := ledger.Choose(machineOf("late", ""), ports, nil)
	assert.False(t, found, "there is no port after 65535")
	assert.Zero(t, ledger.Unheld(ports))
	assert.Equal(t, 3, ledger.Unheld(config.PortRange{First: 65530, Last: 65535}))
	assert.Empty(t, ledger.Available(machineOf("set", "").Sibling(), config.PortRange{}))
}

func TestPoolFullNamesTheRuleThatBeatsTheProviderData(t *testing.T) {
	t.Parallel()

	cfg := parseConfig(t, "expose: [{machineSet: prod, ports: 52000-52004}]")

	assert.Contains(t, allocator.PoolFull(cfg, allocator.Select(cfg, machineOf("dev", "kubespan: {ports: 52001}")), machineOf("dev", "")).Message, `for the set "prod"`)
	assert.Contains(t, allocator.PoolFull(cfg, allocator.Select(cfg, machineOf("prod", "")), machineOf("prod", "")).Message, "that this set has reserved")
}
