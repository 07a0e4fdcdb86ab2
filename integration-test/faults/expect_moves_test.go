// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// This file has what must hold at rest for the machines of the roaming sets.

// claimOf returns nil if the machine has bound none.
func (v view) claimOf(id string) *resources.AllocatedEndpointSpec {
	if exposure := v.exposures[id]; exposure != nil && len(exposure.Claims) > 0 {
		return v.claims[exposure.Claims[0]]
	}

	return nil
}

// kindOf returns the type of the machine's claim, or else that of the pool for whose port it waits.
func (v view) kindOf(id string) resources.PoolType {
	if claim := v.claimOf(id); claim != nil {
		return claim.Frozen.Type
	}

	return v.settings.pool(v.settings.ruleOf(id).pool).kind
}

func (v view) serviceOf(id string) *corev1.Service {
	if roams(id) && v.kindOf(id) == resources.PoolExternal {
		return v.byName[foreignPrefix+id]
	}

	return v.byName[serviceOf(id)]
}

// releasedDifference is for a machine that has no claim, and a rule that gives it none. The checker has seen to it that KubeSpan stays on.
func (v view) releasedDifference(id string) error {
	patch, patched := v.patches[id]

	switch exposure := v.exposures[id]; {
	case len(patch.endpoints) > 0 || patch.hides || v.byName[resources.ServiceName(id)] != nil:
		return errors.New("it is released, but has endpoints, a filter or a Service")
	case patched != (exposure != nil):
		return errors.New("it is released, and has only one of a patch and an exposure")
	case patched && exposure.Phase != resources.PhaseReleased:
		return errors.New("it should say that it is released")
	}

	return nil
}

func (v view) roamingDifference(id string) error {
	claim, service := v.claimOf(id), v.byName[resources.ServiceName(id)]

	switch {
	case claim == nil && v.hasFreePort(id):
		return errors.New("it waits although a port is free")
	case claim == nil:
		return v.says(id, resources.ReasonPoolFull)
	}

	if err := v.followingDifference(id, claim); err != nil {
		return err
	}

	switch kind := claim.Frozen.Type; {
	case !(place{kind: kind}).hasService() && service != nil:
		return errors.New("it still has a Service")
	case kind == resources.PoolStatic:
		return v.announces(id, claim.Port, claim.Frozen.Address[0].String())
	case kind == resources.PoolExternal:
		return v.announces(id, claim.Port, ingressOf(v.serviceOf(id)))
	case v.hasLostNodePort(id):
		return v.says(id, resources.ReasonPortTaken, resources.ReasonWaitingForAddress, resources.ReasonEndpointConflict)
	}

	switch err := v.serviceDifference(id, claim, service); {
	case err != nil:
		return err
	case claim.Frozen.Type == resources.PoolLoadBalancer:
		return v.announces(id, claim.Port, ingressOf(service))
	case claim.Pool == poolAnyPort:
		return v.announces(id, claim.Port, v.nodeIPs...)
	default:
		return v.announces(id, claim.Port, rangedAddress)
	}
}

// followingDifference requires a machine that follows its rule to be where that says, unless it has no port to go to.
func (v view) followingDifference(id string, claim *resources.AllocatedEndpointSpec) error {
	r, says := v.settings.ruleOf(id), func(reason resources.Reason) bool { return harness.HasReason(reason)(v.exposures[id]) }

	switch {
	case v.isStalledForGood(id), says(resources.ReasonMovePending) && slices.ContainsFunc(v.machinesOf(poolOf(id)), v.isStalledForGood):
		return nil
	case says(resources.ReasonMoving) || says(resources.ReasonMovePending) || says(resources.ReasonMoveStalled):
		return errors.New("it still speaks of a move")
	case !r.follow:
		return nil
	case says(resources.ReasonMoveBlocked) && slices.ContainsFunc(v.machinesOf(poolOf(id)), v.hasLostNodePort):
		return nil
	case r.denies:
		return errors.New("it has not been released")
	case v.lacksTargetPort(id) && says(resources.ReasonMoveBlocked):
		return nil
	}

	pool, address := v.settings.pool(r.pool), netip.Addr{}
	if len(claim.Frozen.Address) > 0 {
		address = claim.Frozen.Address[0]
	}

	switch wanted, _ := netip.ParseAddr(pool.address); { //nolint:errcheck // It is empty where none is declared.
	case claim.Pool != r.pool || claim.Frozen.Type != pool.kind || address != wanted || !v.settings.allows(id, claim.Port):
		return fmt.Errorf("it has not moved to %+v of the pool %+v", r, *pool)
	case v.settings.endpoints == "endpoints: all" && v.patches[id].hides:
		return errors.New("it still hides its own addresses")
	// The others may have no form that is known, or no cluster IP.
	case v.settings.endpoints == "endpoints: stable" && !v.patches[id].hides && v.patches[id].form != "" && pool.kind != resources.PoolStatic:
		return errors.New("it still announces its own addresses")
	}

	return nil
}

// hasLostNodePort reports a machine that is down for good, which stops its set.
func (v view) hasLostNodePort(id string) bool {
	claim := v.claimOf(id)

	return claim != nil && v.hasNodePort(id) && v.isTaken(id, claim.Port, true)
}

// isStalledForGood reports a move to a node port that another Service has. It takes an edit to end that.
func (v view) isStalledForGood(id string) bool {
	return v.claimOf(id) != nil && harness.HasReason(resources.ReasonMoveStalled)(v.exposures[id]) &&
		(v.hasLostNodePort(id) || (v.wantsNodePort(id) && v.lacksTargetPort(id)))
}

func (v view) wantsNodePort(id string) bool {
	pool := v.settings.pool(v.settings.ruleOf(id).pool)

	return pool != nil && pool.kind == resources.PoolNodePort
}

// lacksTargetPort reports a machine that would keep a port of its own which is taken as a node port, or else has no free one to go to.
func (v view) lacksTargetPort(id string) bool {
	isTaken := func(port uint16) bool {
		return v.wantsNodePort(id) && !v.settings.pool(v.settings.ruleOf(id).pool).ports.IsZero() && v.isTaken(id, port, true)
	}

	if held := v.claimOf(id).Port; v.settings.allows(id, held) {
		return isTaken(held)
	}

	for _, earlier := range v.claims {
		if earlier.MachineRequest == id && v.settings.allows(id, earlier.Port) && isTaken(earlier.Port) {
			return true
		}
	}

	return !v.hasFreePort(id)
}

// hasFreePort reports whether the machine's rule allows it a port that no other has.
func (v view) hasFreePort(id string) bool {
	ports, asNodePort := v.settings.pool(v.settings.ruleOf(id).pool).ports, v.hasNodePort(id) || v.wantsNodePort(id)

	for port := ports.First; port <= ports.Last; port++ {
		if claim := v.claims[resources.ClaimID(port)]; v.settings.allows(id, port) && (claim == nil || claim.MachineRequest == id) && !v.isTaken(id, port, asNodePort) {
			return true
		}
	}

	return ports.IsZero()
}
