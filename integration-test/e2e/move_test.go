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

	"github.com/siderolabs/gen/xslices"
	"github.com/stretchr/testify/assert"
)

// movingSet is three control planes, as their worker sees them.
type movingSet struct {
	name    string
	to      netip.Addr
	tunnels []*tunnel
}

// Both sets move at once, as each takes over a minute.
func TestRunningSetsMoveOneMachineAtATime(t *testing.T) {
	// This is the default, at the speed of the worker's timers.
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
	worker, entrance := newWorker(t), &edge{site: s}

	speedUpConntrack(t)

	renumbered := s.startMovingSet("renumbered", netip.MustParseAddr("203.0.113.43"), worker)
	migrated := s.startMovingSet("migrated", loadBalancerRanges.addresses(10)[0], worker)

	s.controller.Reload(config(renumbered.to.String(), "metallb"))

	// One wait for each machine, as all three take nearly as long as a wait may.
	for count := 1; count <= 3; count++ {
		s.Wait(fmt.Sprintf("the worker to find %d of each set", count), func() error {
			entrance.update()

			for _, tun := range slices.Concat(renumbered.tunnels, migrated.tunnels) {
				s.discover(tun)
				tun.rotate(t)
			}

			return errors.Join(renumbered.checkFound(t, count), migrated.checkFound(t, count))
		})
	}

	for _, set := range []*movingSet{renumbered, migrated} {
		var outages []outage

		for _, tun := range set.tunnels {
			// It announced these two before the edit.
			old, cluster := tun.endpoints[0], tun.endpoints[1]
			endpoint := s.WaitEndpoints(tun.vm.request)[0]

			worker.requireTunnel(t, tun.vm.peer, endpoint)
			assert.Equal(t, set.to, endpoint.Addr())
			assert.Equal(t, cluster.Addr().String(), s.WaitService(tun.vm.request).Spec.ClusterIP)

			if set == renumbered {
				assert.Equal(t, old.Port(), endpoint.Port())
			}

			own := tun.outages(t)

			assert.True(t, slices.ContainsFunc(own, func(o outage) bool { return o.to.Sub(o.from) > peerDownAfter }), "%s was never lost: %v", tun.vm.request, own)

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

// checkFound fails until the worker reaches so many machines at the new address.
func (set *movingSet) checkFound(t *testing.T, want int) error {
	t.Helper()

	found := xslices.Filter(set.tunnels, func(tun *tunnel) bool {
		return tun.endpoints[tun.current].Addr() == set.to && tun.silence(t) < endpointTurn
	})
	if len(found) < want {
		return fmt.Errorf("it reaches %d of %s at %s", len(found), set.name, set.to)
	}

	return nil
}
