// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build e2e && linux

package e2e_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// movingSet is three control planes, as their worker sees them.
type movingSet struct {
	name    string
	to      netip.Addr
	tunnels []*tunnel
}

// Both sets move at once, as each takes most of a minute.
func TestRunningSetsMoveOneMachineAtATime(t *testing.T) {
	const pause = 6 * time.Minute / speedUp

	config := func(address, pool string) string {
		return fmt.Sprintf(`
pools:
  shared: {type: LoadBalancer, ports: 52000-52009, loadBalancer: metallb, share: pool, address: %[1]s}
  nodes: {type: NodePort, ipFamilies: [IPv4]}
  metallb: {type: LoadBalancer, ports: 52010-52019, loadBalancer: metallb, share: pool}
expose:
  - {machineSet: renumbered, pool: shared, running: follow, pause: %[3]s}
  - {machineSet: migrated, pool: %[2]s, running: follow, pause: %[3]s}
`, address, pool, pause)
	}

	s := newSiteWithConfig(t, config("203.0.113.42", "nodes"))
	worker, edge := newWorker(t), &edge{site: s}

	speedUpConntrack(t)

	renumbered := s.startMovingSet("renumbered", netip.MustParseAddr("203.0.113.43"), worker)
	migrated := s.startMovingSet("migrated", loadBalancerRanges.addresses(10)[0], worker)
	sets := []*movingSet{renumbered, migrated}

	s.controller.Reload(config(renumbered.to.String(), "metallb"))

	// Each machine has the whole patience of a wait.
	for moved := 1; moved <= 3; moved++ {
		s.Wait(fmt.Sprintf("%d machines of each set to have moved", moved), func() error {
			edge.update()

			for _, u := range slices.Concat(renumbered.tunnels, migrated.tunnels) {
				s.discover(u)
				u.rotate(t)
			}

			return errors.Join(s.checkMoved(renumbered, moved), s.checkMoved(migrated, moved))
		})
	}

	for _, set := range sets {
		var outages []outage

		for _, u := range set.tunnels {
			// It announced these two before the edit.
			old, cluster := u.endpoints[0], u.endpoints[1]
			endpoint := s.WaitEndpoints(u.vm.request)[0]

			worker.requireTunnel(t, u.vm.peer, endpoint)
			assert.Equal(t, set.to, endpoint.Addr())
			assert.Equal(t, cluster.Addr().String(), s.WaitService(u.vm.request).Spec.ClusterIP)

			if set == renumbered {
				assert.Equal(t, old.Port(), endpoint.Port())
			}

			own := u.outages(t)

			assert.True(t, slices.ContainsFunc(own, func(o outage) bool { return o.to.Sub(o.from) > peerDownAfter }), "%s was never lost: %v", u.vm.request, own)

			outages = append(outages, own...)
		}

		slices.SortFunc(outages, func(a, b outage) int { return a.from.Compare(b.from) })
		t.Log("out of reach:", outages)

		for i := 1; i < len(outages); i++ {
			assert.False(t, outages[i].from.Before(outages[i-1].to), "two were out of reach at once: %s, and %s", outages[i-1], outages[i])
		}
	}
}

func (s *site) startMovingSet(name string, to netip.Addr, worker *peer) *movingSet {
	s.t.Helper()

	set := &movingSet{name: name, to: to}

	for _, request := range s.RequestMachines(name, 3) {
		set.tunnels = append(set.tunnels, s.startTunnel(worker, s.startVM(request)))
	}

	return set
}

// checkMoved fails until the worker has found so many machines at the new address. With the last, the set's move must be over too.
func (s *site) checkMoved(set *movingSet, want int) error {
	s.t.Helper()

	found := 0

	for _, u := range set.tunnels {
		if u.endpoints[u.current].Addr() == set.to && u.silence(s.t) < endpointTurn {
			found++
		}
	}

	if found < want {
		return fmt.Errorf("the worker reaches %d of %s at %s", found, set.name, set.to)
	}

	if want < len(set.tunnels) {
		return nil
	}

	_, err := s.State.Get(s.t.Context(), resources.NewMove(s.Provider, set.name).Metadata())
	if state.IsNotFoundError(err) {
		return nil
	}

	require.NoError(s.t, err)

	return fmt.Errorf("%s still has a move", set.name)
}
