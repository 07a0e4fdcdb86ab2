// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// minBlows is more than any object may be written, so that a reason alone does not end the siege.
const minBlows = objectBurst + 2*loopSlack

// fight is something outside that does not stop by itself.
type fight struct {
	blow func()
	// answered reports whether the controller has done what it should about it.
	answered func() bool
	name     string
}

// siege keeps up each fight until it is answered, while the checker counts the writes.
// It comes before the faults and the second instance, as a restart forgets a back-off.
func (w *world) siege() {
	// A machine that has joined before the controller is up might be too old to hide its addresses.
	for _, pool := range allSets {
		w.VMProvider.HoldUUIDs(setOf(pool))
	}

	flapping, first, second := w.addMachine(poolPicked), w.addMachine(poolPicked), w.addMachine(poolPicked)
	contested := w.addMachine(poolRanged)

	w.addMachine(poolShared)

	for _, set := range slices.Repeat(roaming, roamersPerSet) {
		w.addMachine(set)
	}

	w.startAndLetJoin()

	fights := []fight{
		{w.flap(serviceOf(flapping)), w.exposureSays(flapping, resources.ReasonAddressFlapping), "a machine's address flaps"},
		{w.redirect(serviceOf(contested)), w.exposureSays(contested, resources.ReasonBackingOff), "a machine's Service is edited"},
		{w.flap(apiServiceOf(poolPicked)), w.setSays(poolPicked, resources.ReasonAddressFlapping), "an API server's address flaps"},
		{w.redirect(apiServiceOf(poolShared)), w.setSays(poolShared, resources.ReasonBackingOff), "an API server's Service is edited"},
		w.wander(first),
		w.wander(second),
	}

	if w.withOperator {
		fights = append(fights, fight{w.editClusterPatch, w.exposureSays(contested, resources.ReasonClusterPatchFailed), "the cluster's patch is edited"})
	}

	var deadline time.Time

	for blows := 0; len(fights) > 0; blows++ {
		for _, f := range fights {
			f.blow()
		}

		if blows < minBlows {
			deadline = time.Now().Add(convergeTimeout)
		} else {
			fights = slices.DeleteFunc(fights, func(f fight) bool { return f.answered() })
		}

		if len(fights) > 0 && time.Now().After(deadline) {
			w.check.violate("no answer while %s", fights[0].name)
		}

		w.check.judge(time.Now().Add(-evidenceTime))
		w.failOnViolation()
		time.Sleep(stepPause)
	}

	w.check.note("the siege is over")
}

// startAndLetJoin starts the first instance, and returns when the machines announce their endpoints.
func (w *world) startAndLetJoin() {
	w.supervise()

	for _, id := range w.live {
		w.WaitClaim(id)
	}

	w.letJoin()

	w.WaitTrue("the first endpoints", func() bool {
		w.playLoadBalancer()

		v := w.look()

		return !slices.ContainsFunc(w.live, func(id string) bool { return len(v.exposures[id].Endpoints) == 0 || len(v.patches[id].endpoints) == 0 })
	})

	v := w.look()

	for _, id := range w.machinesOf(poolPicked, poolRanged) {
		require.True(w.t, v.patches[id].hides, "%s should hide its own addresses", id)
	}
}

// flap has two load balancers overwrite each other. Their addresses are new, and none of the rising ones.
func (w *world) flap(service string) func() {
	this, other := flappingAddress(w.newAddress()), flappingAddress(w.newAddress())

	return func() {
		this, other = other, this

		w.moveTo(service, this)
	}
}

func flappingAddress(rising string) string {
	return strings.Replace(rising, "198.18.", "198.19.", 1)
}

// startFlapping has an address flap for a spell of the storm.
func (w *world) startFlapping() bool {
	id, ok := w.machineOf(poolPicked)
	blow, length := w.flap(pick(w.rng, serviceOf(id), apiServiceOf(poolPicked))), w.spellLength()

	if ok {
		w.spells.Go(func() {
			for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(2 * stepPause) {
				blow()
			}
		})
	}

	return ok
}

func (w *world) redirect(service string) func() {
	return func() { w.editService(service, changeTargetPort, w.services.Update) }
}

// wander moves a machine on as soon as it announces its address, until it has had more than it keeps.
func (w *world) wander(id string) fight {
	var (
		address netip.Addr
		moves   int
	)

	arrived := func() bool { return moves == 0 || w.check.announces(id, address) }

	return fight{
		name: "the address of " + id + " moves",
		blow: func() {
			if moves <= keptRetired+1 && arrived() {
				if next := w.newAddress(); w.moveTo(serviceOf(id), next) {
					address, moves = netip.MustParseAddr(next), moves+1
				}
			}
		},
		answered: func() bool { return moves > keptRetired+1 && arrived() },
	}
}

func (w *world) exposureSays(id string, reason resources.Reason) func() bool {
	return func() bool { return harness.HasReason(reason)(w.WaitExposure(id).TypedSpec()) }
}

func (w *world) setSays(pool string, reason resources.Reason) func() bool {
	return func() bool { return slices.Contains(reasonsOfSet(w.apiServerEndpoint(pool)), reason) }
}

func changeTargetPort(service *corev1.Service) {
	service.Spec.Ports[0].TargetPort.IntVal = 53
}
