// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package allocator_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const provider = resources.Provider("kubevirt")

func claimEvent(kind state.EventType, request string, port uint16) state.Event {
	claim := resources.NewAllocatedEndpoint(provider, resources.ClaimID(port))
	claim.TypedSpec().MachineRequest, claim.TypedSpec().Port = request, port

	return state.Event{Type: kind, Resource: claim}
}

// Machines come and go while the watch lags by a random number of events. The model is the set of claims that truly exist.
func TestAllocatorProperties(t *testing.T) {
	t.Parallel()

	cfg, err := config.Parse([]byte(`
pools: {default: {ports: 52000-52011}}
expose: [{machineSet: red, ports: 52001-52003}, {machineSet: blue, ports: 52010-52011}, {machineSet: "*"}]
`))
	require.NoError(t, err)

	mayHave := map[string][]uint16{"red": {52001, 52002, 52003}, "blue": {52010, 52011}, "other": {52000, 52004, 52005, 52006, 52007, 52008, 52009}}
	sets := slices.Sorted(maps.Keys(mayHave))

	for seed := range uint64(200) {
		var (
			random = rand.New(rand.NewPCG(seed, 0))
			woken  bool
			ledger = allocator.New(provider, cfg, nil, func() { woken = true })
			claims = map[uint16]string{}
			late   []state.Event
		)

		for step := range 200 {
			switch ports := slices.Sorted(maps.Keys(claims)); random.IntN(4) {
			case 0:
				n := random.IntN(len(late) + 1)

				for _, event := range late[:n] {
					ledger.Observe(event)
				}

				late = late[n:]
			case 1:
				if len(ports) == 0 {
					continue
				}

				port := ports[random.IntN(len(ports))]
				late = append(late, claimEvent(state.Destroyed, claims[port], port))

				ledger.Settle(claims[port], 0)
				delete(claims, port)
			default:
				set := sets[random.IntN(len(sets))]
				machine := allocator.Machine{Machine: config.Machine{RequestID: fmt.Sprint(set, step), MachineSet: set}, TalosVersion: "1.12.0"}
				free := slices.DeleteFunc(slices.Clone(mayHave[set]), func(port uint16) bool { return claims[port] != "" })

				port, ok := ledger.Choose(machine, allocator.Candidates(cfg, allocator.Select(cfg, machine)), nil)

				switch {
				case ok:
					require.Contains(t, free, port, "seed %d: only a free port, and none of another set", seed)
					require.True(t, len(late) > 0 || port == free[0], "seed %d: with no lag, the lowest", seed)

					claims[port] = machine.RequestID
					late = append(late, claimEvent(state.Created, machine.RequestID, port))
				case len(free) > 0:
					woken = false

					for _, event := range late {
						ledger.Observe(event)
					}

					late = nil

					require.True(t, woken, "seed %d: one that waits though a port is free is woken", seed)
				}
			}
		}
	}
}

func TestTheLedgerIsCompleteOnlyWhenEveryKindIsListed(t *testing.T) {
	t.Parallel()

	kinds := []*resource.Metadata{resources.NewKubeSpanExposure(provider, "").Metadata(), resources.NewAllocatedEndpoint(provider, "").Metadata()}
	ledger := allocator.New(provider, config.Default(), []resource.Kind{kinds[0], kinds[1]}, func() {})

	for i, kind := range kinds {
		ledger.Observe(state.Event{Type: state.Bootstrapped, Resource: resource.NewTombstone(kind)})

		select {
		case <-ledger.Synced():
			assert.Equal(t, 1, i)
		default:
			assert.Equal(t, 0, i)
		}
	}
}
