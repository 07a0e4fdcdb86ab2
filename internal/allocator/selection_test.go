// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const aUUID = "3f2b8c1e-7a4d-4e9b-9c55-0d6e1f2a3b4c"

func span(first, last uint16) config.PortRange {
	return config.PortRange{First: first, Last: last}
}

func TestOwnRulesAndDenials(t *testing.T) {
	t.Parallel()

	const (
		ofSet   = "{machineSet: cp, pool: a, ports: 1-3, running: follow, pause: 1m}, "
		denied  = "{machineSet: cp, expose: false, running: follow, pause: 1m}, "
		invalid = "kubespan: {expoze: true}"
	)

	own := func(pool string, reserved config.PortRange) allocator.Selection {
		return allocator.Selection{Selected: true, Own: true, Pool: pool, Reserved: reserved}
	}
	following := func(selection allocator.Selection) allocator.Selection {
		selection.Follow, selection.Pause = true, time.Minute

		return selection
	}

	for name, test := range map[string]struct {
		rules, data string
		want        allocator.Selection
	}{
		"the port tells the pool":     {rules: "{machine: cp-abc123, ports: 12}", want: own("b", span(12, 12))},
		"by UUID, in any case":        {rules: "{machine: " + strings.ToUpper(aUUID) + ", pool: b}", want: own("b", span(0, 0))},
		"another machine's":           {rules: "{machine: cp-xyz789, pool: b}"},
		"behind its set's":            {rules: ofSet + "{machine: cp-abc123, ports: 2}", want: following(own("a", span(2, 2)))},
		"the set's fills in":          {rules: ofSet + "{machine: cp-abc123}", data: "kubespan: {pool: b}", want: following(own("a", span(1, 3)))},
		"but not another pool's port": {rules: ofSet + "{machine: cp-abc123, pool: b}", data: "kubespan: {ports: 5}", want: following(own("b", span(0, 0)))},
		"and then provider data":      {rules: "{machine: cp-abc123}", data: "kubespan: {pool: b, ports: 11}", want: own("b", span(11, 11))},
		"over an opt-out":             {rules: "{machine: cp-abc123, pool: a}", data: "kubespan: {expose: false}", want: own("a", span(0, 0))},
		"past invalid data":           {rules: "{machine: cp-abc123, pool: a}", data: invalid, want: own("a", span(0, 0))},
		"held back": {
			rules: "{machineSet: cp, pool: a, running: follow}, {machine: cp-abc123, running: keep}", want: own("a", span(0, 0)),
		},
		"a denied set":          {rules: denied, data: "kubespan: {pool: a}", want: following(allocator.Selection{Denied: true})},
		"whatever its data":     {rules: denied, data: invalid, want: following(allocator.Selection{Denied: true})},
		"one of a denied set":   {rules: denied + "{machine: cp-abc123, pool: b}", want: following(own("b", span(0, 0)))},
		"spared, and not moved": {rules: denied + "{machine: cp-abc123}", data: "kubespan: {pool: b}", want: own("b", span(0, 0))},
		"one denied of its set": {rules: ofSet + "{machine: cp-abc123, expose: false}", want: following(allocator.Selection{Denied: true, Own: true})},
	} {
		cfg := parseConfig(t, "pools: {a: {ports: 1-9}, b: {ports: 10-19}}\nexpose: ["+test.rules+"]")
		machine := machineOf("cp", test.data)
		machine.MachineID = aUUID

		assert.Equal(t, test.want, allocator.Select(cfg, machine), name)
	}
}

func TestAMachinesRuleIsNoSets(t *testing.T) {
	t.Parallel()

	cfg := parseConfig(t, "expose: [{machine: other}]")

	assert.False(t, allocator.Select(cfg, machineOf("", "")).Selected)
	assert.False(t, allocator.Select(cfg, machineOf("other", "")).Selected)
}

func TestAPoolIsOnlyForItsSets(t *testing.T) {
	t.Parallel()

	cfg := parseConfig(t, `
pools:
  acme: {ports: 1-9, machineSets: "acme-*"}
  open: {ports: 10-19}
expose:
  - {machine: pinned-abc123, ports: 5}
  - {machineSet: "*-cp", pool: acme}
  - {machineSet: "*-api", pool: open, apiServer: {pool: acme, sourceRanges: 192.0.2.0/24}}
`)

	for _, set := range []string{"acme-cp", "acme-api", "acme-workers"} {
		assert.True(t, allocator.Select(cfg, machineOf(set, "kubespan: {pool: acme}")).OK(), set)
	}

	intruder := machineOf("globex-workers", "kubespan: {pool: acme, ports: 1-4}")

	for _, machine := range []allocator.Machine{machineOf("globex-cp", ""), machineOf("globex-api", ""), machineOf("pinned", ""), intruder} {
		assert.Equal(t, resources.ReasonPoolNotAllowed, allocator.Select(cfg, machine).Problem.Reason, machine.MachineSet)
	}

	assert.True(t, allocator.NewOffline(cfg, intruder).Allows(machineOf("acme-cp", ""), 1), "nor can another set reserve its ports")
}

func TestAMachinesPortsAreItsAlone(t *testing.T) {
	t.Parallel()

	cfg := parseConfig(t, `
pools: {default: {ports: 1-6}}
expose:
  - {machineSet: cp, ports: 1-3}
  - {machine: cp-abc123, ports: 2}
  - {machine: `+aUUID+`, ports: 5}
`)
	named, joining := machineOf("cp", ""), machineOf("workers", "kubespan: {ports: 4-5}")
	joined := joining
	joined.MachineID = aUUID

	for _, ledger := range []*allocator.Ledger{allocator.NewOffline(cfg, named, joining), allocator.NewOffline(cfg, joined)} {
		available := func(machine allocator.Machine) []uint16 {
			return ledger.Available(machine, allocator.Candidates(cfg, allocator.Select(cfg, machine)))
		}

		assert.Equal(t, []uint16{2}, available(named))
		assert.Equal(t, []uint16{1, 3}, available(named.Sibling()))
		assert.Equal(t, []uint16{4}, available(joining))
		assert.Equal(t, []uint16{5}, available(joined))
		assert.Equal(t, []uint16{6}, available(machineOf("other", "kubespan: {expose: true}")))
	}

	whyFull := func(machine allocator.Machine) string {
		return allocator.PoolFull(cfg, allocator.Select(cfg, machine), machine).Message
	}

	assert.Contains(t, whyFull(named), "the rule of this machine gives it 2")
	assert.Contains(t, whyFull(named.Sibling()), `reserved for the machine "cp-abc123"`)
}
