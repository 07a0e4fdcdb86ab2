// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// No test of this file gives a machine a pod, so nothing is probed, and the certificates get the pause.

const (
	oldAPI, newAPI = "203.0.113.11", "203.0.113.12"
	followSlowly   = "running: follow, pause: 1h"
	askedAddress   = "metallb.io/loadBalancerIPs"
)

func apiRule(rule, server string) string {
	return "pools: {public: {" + sharedAt(oldAddress) + "}}\n" +
		"expose: [{machineSet: " + apiSet + ", apiServer: {sourceRanges: [192.0.2.0/24], " + server + "}, " + rule + "}]\n"
}

func withoutAPIServer(rule string) string {
	return strings.Replace(poolAndRule(sharedAt(oldAddress), rule), "machineSet: set", "machineSet: "+apiSet, 1)
}

// startAPI returns once a set of one machine is served at the old address.
func startAPI(t *testing.T, base *harness.Env, server string) (env apiEnv, instance *harness.Embedded, machine string, old *corev1.Service) {
	t.Helper()

	env = apiEnv{base, t}
	instance = env.Embed(apiRule("", server))
	machine = env.RequestMachines(apiSet, 1)[0]

	env.assign(oldAPI)
	env.waitNames(machine, oldAPI)
	env.wait(func(spec *resources.APIServerEndpointSpec) bool { return len(spec.Claim.Assigned) > 0 })

	return env, instance, machine, env.service()
}

func (env apiEnv) turn() *resources.Move {
	return resources.NewMove(env.Provider, apiSet)
}

func (env apiEnv) waitAtRest(endpoint string) {
	env.t.Helper()

	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return slices.Equal(spec.Endpoints, []string{endpoint}) && len(spec.Warnings) == 0
	})
	env.WaitGone(env.turn().Metadata())
}

func TestAnAPIServerEndpointIsRenumberedAfterItsCertificates(t *testing.T) {
	t.Parallel()

	env, instance, machine, old := startAPI(t, harness.New(t), "address: "+oldAPI)

	instance.Reload(apiRule("", "address: "+newAPI))
	assert.Contains(t, env.waitReason(resources.ReasonAPIServerKept).Cure, "running: follow")

	instance.Reload(apiRule(followSlowly, "address: "+newAPI))
	env.waitNames(machine, oldAPI, newAPI)
	env.Settle()
	assert.Contains(t, env.waitReason(resources.ReasonMoving).Message, "the old endpoint stands until")
	assert.Equal(t, old, env.service())
	instance.WaitGauge(`omni_kubespan_moves{reason="Moving"}`, 1)
	instance.Stop()

	instance = env.Embed(apiRule(follow, "address: "+newAPI))
	env.Embed(apiRule(follow, "address: "+newAPI))

	moved := env.waitService(isOtherThan(old))
	assert.Equal(t, newAPI, moved.Annotations[askedAddress])
	assert.Equal(t, old.Spec.LoadBalancerSourceRanges, moved.Spec.LoadBalancerSourceRanges)

	env.assign(newAPI)
	env.waitAtRest(newAPI + ":6443")
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return slices.Equal(spec.RetiredNames, []string{oldAPI})
	})
	env.waitNames(machine, oldAPI, newAPI)
	assert.Equal(t, moved.UID, env.service().UID)
	instance.WaitGauge(`omni_kubespan_moves{reason="Moving"}`, 0)
}

func TestUndoingAStalledAPIServerMoveAsksForTheOldAddress(t *testing.T) {
	t.Parallel()

	env, instance, _, old := startAPI(t, harness.New(t), "")

	instance.Reload(apiRule(follow, "address: "+newAPI))
	stalled := env.waitService(isOtherThan(old))
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return spec.Reason == resources.ReasonWaitingForAddress && move.WarningOf(spec.Warnings).Reason == resources.ReasonMoveStalled
	})

	instance.Reload(apiRule("", ""))
	assert.Equal(t, oldAPI, env.waitService(isOtherThan(stalled)).Annotations[askedAddress])

	env.assign(oldAPI)
	env.waitAtRest(oldAPI + ":6443")
}

func TestAnAPIServerEndpointAndItsMachinesTakeTurns(t *testing.T) {
	t.Parallel()

	env, instance, machine, old := startAPI(t, harness.NewStandIn(t), "")
	before := env.SetIngress(machine, oldAddress)
	renumbered := func(rule, server string) string {
		return strings.Replace(apiRule(rule, server), oldAddress, newAddress, 1)
	}

	env.WaitEndpoints(machine)

	// The machine's move stalls, as it has no pod.
	instance.Reload(renumbered(follow, ""))
	env.WaitService(machine, isOtherThan(before))

	instance.Reload(renumbered(followSlowly, "port: 443"))
	env.waitReason(resources.ReasonMovePending)
	assert.Equal(t, old, env.service())

	added, _ := env.Scale(apiSet, 2)
	before = env.SetIngress(added[0], newAddress)
	env.WaitEndpoints(added[0])
	env.DeleteMachine(machine)

	moved := env.waitService(func(s *corev1.Service) bool { return s.Spec.Ports[0].Port == 443 })
	assert.Equal(t, old.UID, moved.UID, "a new port needs no new Service, which could get another address")

	instance.Reload(apiRule(followSlowly, "port: 443"))
	env.WaitReason(added[0], resources.ReasonMovePending)
	assert.Equal(t, before.UID, env.WaitService(added[0]).UID)

	instance.Reload(apiRule(follow, "port: 443"))
	env.WaitService(added[0], isOtherThan(before))
}

func TestAnAPIServerEndpointIsReleasedAndKeepsItsNames(t *testing.T) {
	t.Parallel()

	env, instance, machine, _ := startAPI(t, harness.New(t), "")
	patch := harness.WaitResource(env.Omni, env.patch(machine))

	env.EditService(apiService, func(s *corev1.Service) { s.Finalizers = []string{"lb.example.net/cleanup"} })

	instance.Reload(withoutAPIServer("expose: false, " + follow))
	assert.Contains(t, env.waitReason(resources.ReasonMoveStalled).Message, "release")

	env.EditService(apiService, func(s *corev1.Service) { s.Finalizers = nil })
	env.WaitGone(env.like().Metadata())
	env.WaitGone(env.turn().Metadata())
	env.Settle()

	assert.Nil(t, env.service())
	assert.Equal(t, patch.Metadata().Version(), harness.WaitResource(env.Omni, patch).Metadata().Version())
	instance.WaitGauge(`omni_kubespan_moves{reason="MoveStalled"}`, 0)
}

func TestNoAPIServerMoveIsLeftBehind(t *testing.T) {
	t.Parallel()

	env, instance, _, _ := startAPI(t, harness.New(t), "")

	instance.Reload(apiRule(followSlowly, "port: 443"))
	harness.WaitResource(env.Omni, env.turn())
	env.DeleteSet(apiSet)
	env.WaitGone(env.turn().Metadata())
	env.WaitGone(env.like().Metadata())
	instance.Stop()

	// As a kill after the last write of a release leaves it.
	require.NoError(t, env.ProviderState().Create(t.Context(), env.turn(), state.WithCreateOwner("killed")))

	env.Embed(noAPIServerConfig)
	env.WaitGone(env.turn().Metadata())
}

func TestAnAPIServerAddressThatWasNeverAssignedIsCorrected(t *testing.T) {
	t.Parallel()

	env := apiEnv{harness.New(t), t}
	instance := env.Embed(apiRule("", "address: "+oldAPI))

	env.RequestMachines(apiSet, 1)
	old := env.waitService()

	instance.Reload(apiRule("", "address: "+newAPI))
	env.waitAtRest(newAPI + ":6443")
	assert.Equal(t, newAPI, env.service().Annotations[askedAddress])

	instance.Reload(apiRule("", ""))
	assert.Equal(t, old.UID, env.waitService(func(s *corev1.Service) bool { return s.Annotations[askedAddress] == "" }).UID)
}

func TestADryRunSaysThatTheAPIServerEndpointWouldMoveOrGo(t *testing.T) {
	t.Parallel()

	env, instance, machine, old := startAPI(t, harness.New(t), "")
	instance.Stop()

	// In a dry run, a machine that took the turn would keep it.
	sparing := strings.Replace(withoutAPIServer("expose: false, "+follow), "expose: [", "expose: [{machine: "+machine+"}, ", 1)

	for change, config := range map[string]string{
		"address any to [" + newAPI + "]": apiRule(follow, "address: "+newAPI),
		"release:":                        sparing,
	} {
		instance = env.Embed(config, func(options *controllers.Options) { options.DryRun = true })
		instance.WaitLog(change)
		instance.WaitLog("would delete")
		env.Settle()
		instance.Stop()

		assert.Equal(t, 1, strings.Count(instance.Logs(), `"would delete","dry_run":true,"type":"Service"`))
		assert.Equal(t, old, env.service())
		assert.False(t, env.has(env.turn()))
	}
}

func TestAnAPIServerMoveSurvivesAKillAfterAnyWrite(t *testing.T) {
	t.Parallel()

	const quick = "running: follow, pause: 20ms"

	for writes, killed := int64(1), true; killed; writes++ {
		killed = false

		require.True(t, t.Run(fmt.Sprint(writes), func(t *testing.T) {
			env, instance, machine, _ := startAPI(t, harness.NewStandIn(t), "")

			run := func(config string, isDone func() bool) {
				instance.Stop()
				killed = (&liveSet{Env: env.Env, t: t}).runUntilWrite(config, writes, isDone) || killed
				instance = env.Embed(config)

				env.WaitTrue("the move", isDone)
			}
			asksFor := func(address string) bool {
				service := env.service()

				return service != nil && service.Annotations[askedAddress] == address
			}

			run(apiRule(quick, "address: "+newAPI), func() bool { return asksFor(newAPI) })
			env.waitNames(machine, oldAPI, newAPI)

			run(apiRule("", ""), func() bool { return asksFor(oldAPI) && !env.has(env.turn()) })
			run(withoutAPIServer("expose: false, "+quick), func() bool { return env.service() == nil && !env.has(env.like()) && !env.has(env.turn()) })
		}))
	}
}
