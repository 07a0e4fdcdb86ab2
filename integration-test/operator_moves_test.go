// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const opWorker = "worker-1"

// opStep is something that happens to a cluster, and what our patches must come to.
type opStep struct {
	do func(*opCluster, *opTalos)
	// enable is the config's from this step on, unless empty.
	enable string
	want   opShape
	// invalid and off are the machines whose config, by the user's doing, ends up invalid or with KubeSpan off: "worker" or "hosted".
	invalid, off string
	// all means opConfigAll.
	keyless, all bool
}

func opSet(name, text string, scope func(*opCluster) []string) func(*opCluster, *opTalos) {
	return func(c *opCluster, _ *opTalos) { c.setPatch(name, text, scope(c)...) }
}

func opEverywhere(*opCluster) []string   { return nil }
func opOnWorkers(c *opCluster) []string  { return []string{omni.LabelMachineSet, c.workers} }
func opOnHosted(c *opCluster) []string   { return []string{omni.LabelMachineSet, c.controlPlanes} }
func opOnMember(c *opCluster) []string   { return []string{omni.LabelClusterMachine, c.uuid(0)} }
func opOnWorkerNode(*opCluster) []string { return []string{omni.LabelMachine, opWorker} }
func opDisabled(*opCluster) []string     { return []string{omnistate.LabelDisabled, ""} }
func opDelete(name string) func(*opCluster, *opTalos) {
	return func(c *opCluster, _ *opTalos) { c.deletePatch(name) }
}

func opAll(steps ...func(*opCluster, *opTalos)) func(*opCluster, *opTalos) {
	return func(c *opCluster, talos *opTalos) {
		for _, step := range steps {
			step(c, talos)
		}
	}
}

func opOlderJoins(c *opCluster, talos *opTalos) {
	c.addWorker("older", opOldTalos)
	talos.boot("older", c.workers, opOldTalos)
}

func opUpgrade(c *opCluster, talos *opTalos) {
	for uuid, set := range map[string]string{opWorker: c.workers, c.uuid(0): c.controlPlanes, c.uuid(1): c.controlPlanes} {
		talos.boot(uuid, set, opNewTalos)
		c.setTalos(uuid, opNewTalos)
	}

	cluster := harness.WaitResource(c.Omni, omni.NewCluster(c.id))
	cluster.TypedSpec().Value.TalosVersion = opNewTalos
	require.NoError(c.t, c.State.Update(c.t.Context(), cluster))
}

type opStory struct {
	talos string
	steps []opStep
}

func opStories() map[string]opStory {
	legacy, document := opHandedOver(resources.FormLegacy), opHandedOver(resources.FormDocument)
	keylessLegacy := opShape{machine: "legacy on mtu hide"}
	undiscovered := opShape{machine: "legacy mtu hide", warning: resources.ReasonDiscoveryDisabled}
	warning := func(shape opShape, reason resources.Reason) opShape {
		return opShape{shape.cluster, shape.machine, reason}
	}

	return map[string]opStory{
		"the config moves the form": {opNewTalos, []opStep{
			{all: true, want: opShape{cluster: document.cluster}},
			{all: true, enable: "legacy", want: opShape{cluster: legacy.cluster}},
			{all: true, enable: "auto", want: opShape{cluster: legacy.cluster}},
			{all: true, enable: "document", want: opShape{cluster: document.cluster}},
		}},
		"the config moves no form in which machines hide": {opNewTalos, []opStep{
			{want: document},
			{enable: "legacy", want: warning(document, resources.ReasonKubeSpanKept)},
			{do: opSet("500", opLegacyOn, opEverywhere), want: legacy},
			{do: opDelete("500"), enable: "never", want: warning(legacy, resources.ReasonKubeSpanKept)},
			{do: opSet("500", opDocumentMTU, opEverywhere), want: warning(document, resources.ReasonKubeSpanKept)},
		}},
		"a user moves the form, in each scope": {opNewTalos, []opStep{
			{do: opSet("500", opLegacyOn, opEverywhere), enable: "document", want: legacy},
			{do: opSet("500", opDocumentMTU, opEverywhere), enable: "auto", want: document},
			{do: opAll(opDelete("500"), opSet("400", opLegacyMTU, opOnWorkers)), want: opUnhidden(resources.FormLegacy)},
			{do: opAll(opDelete("400"), opSet("401", opDocumentMTU, opOnMember)), want: opUnhidden(resources.FormDocument)},
			{do: opAll(opDelete("401"), opSet("402", opLegacyMTU, opOnWorkerNode)), want: opUnhidden(resources.FormLegacy)},
			{do: opDelete("402"), want: opUnhidden(resources.FormLegacy)},
		}},
		"a user's patch is disabled": {opNewTalos, []opStep{
			{do: opSet("500", opLegacyOn, opEverywhere), want: legacy},
			{do: opAll(opSet("500", opLegacyOn, opDisabled), opSet("501", opDocumentMTU, opEverywhere)), want: document},
		}},
		"discovery is off": {opOldTalos, []opStep{
			{do: opSet("300", opDiscoveryOff, opEverywhere), want: undiscovered, off: "hosted worker"},
			{do: opDelete("300"), want: legacy},
			{do: opSet("300", opDiscoveryOff, opEverywhere), want: undiscovered, off: "hosted worker"},
		}},
		"discovery is off, and the key comes": {opOldTalos, []opStep{
			{keyless: true, want: keylessLegacy, off: "worker"},
			{do: opSet("300", opDiscoveryOff, opEverywhere), keyless: true, want: keylessLegacy, invalid: "hosted", off: "worker"},
			{want: undiscovered, off: "hosted worker"},
		}},
		"discovery is turned off for some": {opOldTalos, []opStep{
			{want: legacy},
			{do: opSet("300", opDiscoveryOff, opOnHosted), want: opShape{legacy.cluster, undiscovered.machine, undiscovered.warning}, invalid: "hosted"},
			{do: opDelete("300"), want: legacy},
			{do: opSet("301", opDiscoveryOff, opOnWorkers), want: warning(keylessLegacy, undiscovered.warning), off: "worker"},
		}},
		"the key comes to a cluster that has the document": {opNewTalos, []opStep{
			{do: opSet("400", opDocumentOn, opOnWorkers), enable: "legacy", keyless: true, want: keylessLegacy},
			{want: document},
		}},
		"the key comes, Talos is upgraded, a user takes the document": {opOldTalos, []opStep{
			{keyless: true, want: keylessLegacy, off: "worker"},
			{want: legacy},
			{do: opUpgrade, want: legacy},
			{do: opSet("500", opDocumentMTU, opEverywhere), want: document},
		}},
		"an older machine joins": {opNewTalos, []opStep{
			{enable: "document", want: document},
			{do: opOlderJoins, want: opUnhidden(resources.FormLegacy)},
		}},
		"users have both forms": {opNewTalos, []opStep{
			{want: document},
			{
				do:   opAll(opSet("400", opDocumentOn, opOnWorkers), opSet("401", opLegacyMTU, opOnHosted)),
				want: opShape{"", "legacy on mtu hide", resources.ReasonKubeSpanFormConflict},
			},
			{do: opSet("400", opLegacyMTU, opOnWorkers), want: legacy},
		}},
		"users have both forms, and workers rely on our patch": {opNewTalos, []opStep{
			{want: document},
			{
				do:   opAll(opSet("400", opDocumentMTU, opOnWorkers), opSet("401", opLegacyMTU, opOnHosted)),
				want: opShape{document.cluster, "legacy on mtu hide", resources.ReasonKubeSpanFormConflict}, invalid: "hosted",
			},
			{do: opDelete("401"), want: document},
		}},
		"a user turns it off after the handover": {opNewTalos, []opStep{
			{want: document},
			{do: opSet("400", opLegacyOff, opOnHosted), want: opShape{legacy.cluster, "legacy mtu hide", resources.ReasonKubeSpanDisabledByUser}, off: "hosted"},
			{do: opDelete("400"), want: legacy},
			{do: opSet("000", opLegacyOff, opEverywhere), want: opShape{"", "legacy mtu hide", resources.ReasonKubeSpanDisabledByUser}, off: "hosted worker"},
		}},
		"a user has it off before the handover": {opOldTalos, []opStep{
			{do: opSet("400", opLegacyOff, opOnHosted), keyless: true, want: keylessLegacy, off: "worker"},
			{want: opShape{legacy.cluster, keylessLegacy.machine, resources.ReasonKubeSpanKept}},
			{do: opDelete("400"), want: legacy},
		}},
	}
}

func TestEveryMoveBetweenTheForms(t *testing.T) {
	t.Parallel()

	for name, story := range opStories() {
		for mode, crashing := range map[string]bool{"running": false, "crashing after each write": true} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				t.Parallel()
				opTell(t, story, crashing)
			})
		}
	}
}

func opTell(t *testing.T, story opStory, crashing bool) {
	c := opNewCluster(t, harness.NewStandInOmni(t), story.talos, 2)
	talos := opWatchTalos(c)
	guests := map[string]string{opWorker: "worker", c.uuid(0): "hosted", c.uuid(1): "hosted"}

	c.addWorker(opWorker, story.talos)
	talos.boot(opWorker, c.workers, story.talos)
	talos.boot(c.uuid(0), c.controlPlanes, story.talos)
	talos.boot(c.uuid(1), c.controlPlanes, story.talos)
	c.StandIn.LagReads(20 * time.Millisecond)

	provider, operator, enable := c.StateAs(c.ProviderKey), c.StateAs(c.OperatorKey), "auto"
	life := &opLife{stop: func() {}}

	for i, step := range story.steps {
		t.Logf("step %d", i)

		key := operator
		if step.keyless {
			key = nil
		}

		restart := crashing || i == 0 || step.enable != "" || story.steps[i-1].keyless
		if restart {
			life.stop()
		}

		if step.do != nil {
			step.do(c, talos)
		}

		c.Rejoin(c.machines...)

		enable = cmp.Or(step.enable, enable)

		text := opConfig(enable)
		if step.all {
			text = opConfigAll(enable)
		}

		if crashing {
			opCrashUntilDone(c, provider, key, text, step.want)
		} else if restart {
			life = opLive(t, c.Provider, provider, key, text, false)
		}

		c.waitShape(step.want)

		if !crashing {
			life.rest(c.Omni)
		}

		for uuid, kind := range guests {
			guest := talos.guest(uuid)

			assert.Equal(t, step.invalid == kind, guest.refusal != nil, "step %d, %s: %v", i, kind, guest.refusal)
			assert.Equal(t, !strings.Contains(step.off, kind), guest.kubeSpan, "step %d: KubeSpan on a %s machine", i, kind)
		}
	}
}

// opCrashUntilDone lets each life make one write. After each crash comes a life without the operator key, which must change no patch.
func opCrashUntilDone(c *opCluster, provider, operator state.State, text string, want opShape) {
	for range 50 {
		c.Rejoin(c.machines...)

		life := opLive(c.t, c.Provider, provider, operator, text, true)

		c.Wait(fmt.Sprintf("a write, or the shape %+v", want), func() error {
			if len(life.writes()) > 0 {
				return nil
			}

			return c.hasShape(want)
		})

		done := len(life.writes()) == 0 && len(life.rest(c.Omni)) == 0

		if life.stop(); done {
			return
		}

		inCluster := !slices.ContainsFunc(c.Exposures(), func(exposure *resources.KubeSpanExposure) bool {
			return exposure.TypedSpec().Cluster == "" || exposure.TypedSpec().Phase != resources.PhaseAnnounced
		})

		if inCluster && len(c.Exposures()) == len(c.machines) {
			withoutKey := opLive(c.t, c.Provider, provider, nil, text, false)

			assert.NotContains(c.t, withoutKey.rest(c.Omni), infra.ConfigPatchRequestType, "after a crash that followed %v", life.writes())
			withoutKey.stop()
		}
	}

	c.t.Fatal("the writes do not end")
}

func TestTwoProvidersShareOneClusterPatch(t *testing.T) {
	t.Parallel()

	c := opNewCluster(t, harness.NewStandInOmni(t), opNewTalos, 1)
	talos := opWatchTalos(c)

	key, err := c.StandIn.NewKey(t.Context(), "second", sandbox.RoleInfraProvider, 0)
	require.NoError(t, err)
	require.NoError(t, c.StandIn.SeedMachine(t.Context(), sandbox.RequestSet{ID: c.workers, ProviderID: "second", TalosVersion: opNewTalos}, "guest", opWorker))

	talos.boot(opWorker, c.workers, opNewTalos)
	talos.boot(c.uuid(0), c.controlPlanes, opNewTalos)

	c.Rejoin(c.machines...)

	// Their configs name different forms.
	operator := c.StateAs(c.OperatorKey)
	first := opLive(t, c.Provider, c.StateAs(c.ProviderKey), operator, opConfig("legacy"), false)
	c.waitShape(opHandedOver(resources.FormLegacy))

	second := opLive(t, "second", c.StateAs(key), operator, strings.ReplaceAll(opConfigAll("document"), "control-planes", "workers"), false)

	agree := func(form resources.Form) {
		c.Wait("the second provider's patch", func() error {
			if got, describeErr := c.describe(resources.Provider("second").PatchID("guest")); got != string(form)+" mtu" {
				return errors.Join(describeErr, fmt.Errorf("it is %q", got))
			}

			return nil
		})
		c.waitShape(opHandedOver(form))

		first.rest(c.Omni)
		assert.NotContains(t, second.rest(c.Omni), omni.ConfigPatchType)

		for _, uuid := range []string{opWorker, c.uuid(0)} {
			assert.NoError(t, talos.guest(uuid).refusal)
			assert.True(t, talos.guest(uuid).kubeSpan)
		}
	}

	agree(resources.FormLegacy)

	c.setPatch("400", opDocumentMTU, opOnHosted(c)...)
	agree(resources.FormDocument)

	assert.EqualValues(t, 1300, talos.guest(c.uuid(0)).mtu, "a user's setting wins over the cluster's patch")

	c.deletePatch("400")
	agree(resources.FormDocument)
}
