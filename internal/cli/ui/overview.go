// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package ui

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	setsShown  = 12
	keyWarning = 14 * 24 * time.Hour
)

type overview struct {
	Counts   map[string]int
	Sets     table
	Findings findings
	Pools    []poolUse
}

func overviewOf(v *view, query url.Values) any {
	o := overview{Counts: map[string]int{}, Findings: v.findingsOf(v.Machines)}
	o.Sets = newTable(query, setsShown, []string{"Cluster", "Set", "State*", "Ready", "Reason"}, setRows(v))
	o.Findings.addAPIServers(v.APIServers)

	for _, m := range v.Machines {
		o.Counts[string(m.State)]++
	}

	for _, one := range v.Details.Installations {
		o.Pools = append(o.Pools, poolsOf(one)...)
	}

	return o
}

// clusters returns each set's cluster. One machine that has joined tells it for all; if the key cannot see that, the controller's may have.
func (v *view) clusters() map[string]string {
	bySet := map[string]string{}

	for _, one := range v.Details.Installations {
		for _, machine := range one.Machines() {
			if set := machine.MachineSet(); machine.Exposure != nil {
				bySet[set] = cmp.Or(machine.Exposure.TypedSpec().Cluster, bySet[set])
			}
		}
	}

	for _, m := range v.Machines {
		bySet[m.MachineSet] = cmp.Or(m.Cluster, bySet[m.MachineSet])
	}

	return bySet
}

// setRows keeps a cluster's sets together, and puts the clusters with the worst machines first.
func setRows(v *view) [][]cell {
	clusters, bySet, worst := v.clusters(), map[string][]*report.Machine{}, map[string]report.State{}

	for i := range v.Machines {
		m := &v.Machines[i]
		bySet[m.MachineSet] = append(bySet[m.MachineSet], m)

		if group := cmp.Or(clusters[m.MachineSet], m.MachineSet); worst[group] == "" || byState(m.State, worst[group]) < 0 {
			worst[group] = m.State
		}
	}

	sets := slices.SortedFunc(maps.Keys(bySet), func(a, b string) int {
		groupA, groupB := cmp.Or(clusters[a], a), cmp.Or(clusters[b], b)

		return cmp.Or(byState(worst[groupA], worst[groupB]), cmp.Compare(groupA, groupB), cmp.Compare(a, b))
	})

	return xslices.Map(sets, func(set string) []cell {
		first := slices.MinFunc(bySet[set], func(a, b *report.Machine) int { return byState(a.State, b.State) })
		ready := xslices.Filter(bySet[set], func(m *report.Machine) bool { return m.State == report.StateReady })

		return []cell{
			linked("cluster", clusters[set]),
			{set, link(kindExposures, "set", set)},
			text(first.State),
			text(fmt.Sprintf("%d/%d", len(ready), len(bySet[set]))),
			{string(first.Reason), link("machine", "id", first.ID)},
		}
	})
}

// expiry is the state of a key.
func expiry(at time.Time) string {
	switch left := time.Until(at); {
	case left <= 0:
		return "broken"
	case left < keyWarning:
		return "warning"
	default:
		return "ready"
	}
}

type poolUse struct {
	resources.PoolStatus

	Provider resources.Provider
	// Size is zero where somebody else picks the ports.
	Used, Size int
}

// Nearly is the use beyond which the pool is nearly full.
func (p poolUse) Nearly() float64 { return 0.89 * float64(p.Size) }

// poolsOf counts a port against each pool whose range has it, as none of them can give it out. A pool that has left the config stays while it has claims.
func poolsOf(one report.Installation) (pools []poolUse) {
	if one.Controller != nil {
		for _, pool := range one.Controller.TypedSpec().Pools {
			use := poolUse{PoolStatus: pool, Provider: one.Provider}
			if pool.LastPort > 0 {
				use.Size = int(pool.LastPort-pool.FirstPort) + 1
			}

			pools = append(pools, use)
		}
	}

	for _, claim := range claims(one) {
		spec := claim.TypedSpec()

		if !slices.ContainsFunc(pools, func(pool poolUse) bool { return pool.Name == spec.Pool }) {
			pools = append(pools, poolUse{PoolStatus: resources.PoolStatus{Name: spec.Pool, Type: spec.Frozen.Type}, Provider: one.Provider})
		}

		for i, pool := range pools {
			if (pool.Size == 0 && pool.Name == spec.Pool) || (pool.Size > 0 && pool.FirstPort <= spec.Port && spec.Port <= pool.LastPort) {
				pools[i].Used++
			}
		}
	}

	return pools
}
