// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan //nolint:testpackage // it shares the fixture

import (
	"cmp"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	notEnabled = resources.ReasonKubeSpanNotEnabled
	kept       = resources.ReasonKubeSpanKept
)

var endpoints = []netip.AddrPort{netip.MustParseAddrPort("203.0.113.10:52000")}

func byMachine(form resources.Form) Setup {
	return Setup{Form: form, EnabledBy: resources.EnabledByMachine}
}

func inProd(form resources.Form, by resources.EnabledBy) Setup {
	return Setup{Form: form, EnabledBy: by, Cluster: "prod"}
}

func enabling(form resources.Form) talosconfig.Patch {
	return talosconfig.Patch{Endpoints: endpoints, Form: form, Enable: true}
}

func reasonOf(warnings []resources.Condition) resources.Reason {
	if len(warnings) == 0 {
		return ""
	}

	return warnings[0].Reason
}

func TestASetupWithoutTheCluster(t *testing.T) {
	t.Parallel()

	var (
		handedOver   = inProd(document, resources.EnabledByCluster)
		patched      = Machine{HasPatch: true, Patch: enabling(legacy), Recorded: byMachine(legacy)}
		disconnected = operatorHint{disconnected: true}
	)

	for name, test := range map[string]struct {
		machine Machine
		hint    operatorHint
		enable  config.Enable
		want    Setup
		warning resources.Reason
		isNew   bool
	}{
		"old Talos has one form":        {want: byMachine(legacy)},
		"new Talos has two":             {isNew: true, warning: notEnabled},
		"the config names one":          {isNew: true, enable: config.EnableDocument, want: byMachine(document)},
		"that Talos does not know":      {enable: config.EnableDocument, warning: notEnabled},
		"never":                         {enable: config.EnableNever},
		"never turns nothing off":       {machine: patched, enable: config.EnableNever, want: byMachine(legacy), warning: kept},
		"the config moves our own form": {machine: patched, isNew: true, enable: config.EnableDocument, want: byMachine(document)},
		"the exposure is lost":          {machine: Machine{HasPatch: true, Patch: enabling(document)}, isNew: true, want: byMachine(document)},

		"a new machine takes its set's":    {machine: Machine{SetSetup: handedOver}, isNew: true, enable: config.EnableLegacy, want: handedOver},
		"an old request cannot":            {machine: Machine{SetSetup: handedOver}, warning: notEnabled},
		"nor does it get the other":        {machine: Machine{SetSetup: handedOver}, enable: config.EnableLegacy, warning: notEnabled},
		"an announced one does not":        {machine: Machine{SetSetup: handedOver, Announced: true}, isNew: true, warning: notEnabled},
		"the operator key's choice stands": {machine: Machine{Recorded: handedOver}, enable: config.EnableLegacy, want: handedOver},
		"a patch beats its record":         {machine: Machine{Recorded: handedOver, Patch: enabling(legacy)}, want: inProd(legacy, resources.EnabledByMachine)},

		"not upgraded, and in no cluster": {hint: operatorHint{running: oldTalos}, want: byMachine(legacy)},
		"upgraded, and in no cluster":     {hint: operatorHint{running: newTalos}, warning: notEnabled},
		"disconnected":                    {hint: disconnected, warning: notEnabled},
		"disconnected, with a named form": {hint: disconnected, enable: config.EnableLegacy, warning: notEnabled},
		"disconnected, with a patch":      {hint: disconnected, machine: patched, isNew: true, enable: config.EnableDocument, want: byMachine(legacy)},
		"disconnected, with a warning": {
			hint: disconnected, warning: conflict,
			machine: Machine{HasPatch: true, Warnings: []resources.Condition{{Reason: resources.ReasonPoolChanged}, {Reason: conflict}}},
		},
	} {
		test.machine.TalosVersion = map[bool]string{false: "1.12.4", true: "1.13.3"}[test.isNew]

		setup, warnings := chooseWithoutCluster(test.machine, config.KubeSpan{Enable: cmp.Or(test.enable, config.EnableAuto)}, test.hint)
		assert.Equal(t, test.want, setup, name)
		assert.Equal(t, test.warning, reasonOf(warnings), name)
	}
}

func TestASetupInACluster(t *testing.T) {
	t.Parallel()

	const (
		machine = resources.EnabledByMachine
		cluster = resources.EnabledByCluster
		user    = resources.EnabledByUser
	)

	var (
		unpatched = ClusterPlan{Form: document}
		patched   = ClusterPlan{Form: document, PatchForm: document, Holder: HeldByUs}
		moving    = ClusterPlan{Form: document, PatchForm: legacy, Holder: HeldByUs}
		off       = usersPatch(document, talosconfig.Off)
	)

	for name, test := range map[string]struct {
		plan    ClusterPlan
		users   talosconfig.Summary
		stored  talosconfig.Patch
		talos   talosconfig.Version
		enable  config.Enable
		want    Setup
		warning resources.Reason
	}{
		"before the cluster's patch": {plan: unpatched, want: inProd(document, machine)},
		"handed over to it":          {plan: patched, stored: enabling(document), want: inProd(document, cluster)},
		"handed over to a peer's":    {plan: ClusterPlan{Form: document, PatchForm: document, Holder: HeldByPeer}, want: inProd(document, user)},
		"a user enables it":          {plan: unpatched, users: usersPatch(document, talosconfig.On), want: inProd(document, user)},
		"no form while it moves":     {plan: moving, stored: enabling(legacy), want: inProd(none, cluster)},
		"none that Talos lacks":      {plan: patched, talos: oldTalos, want: inProd(none, cluster)},
		"the user's form wins":       {plan: patched, users: usersPatch(legacy, talosconfig.Unset), want: inProd(legacy, machine)},

		"a user has it off":    {plan: patched, users: off, want: inProd(document, user), warning: resources.ReasonKubeSpanDisabledByUser},
		"after we enabled it":  {plan: patched, users: off, stored: enabling(document), want: inProd(document, machine), warning: kept},
		"never, after that":    {plan: patched, enable: config.EnableNever, want: inProd(document, cluster), warning: kept},
		"a user's is too new":  {plan: patched, users: off, talos: oldTalos, stored: enabling(legacy), want: inProd(legacy, machine), warning: conflict},
		"the users' have both": {users: talosconfig.Summary{Forms: talosconfig.Forms{Legacy: true, Document: true}}, want: inProd(none, ""), warning: conflict},
	} {
		test.plan.Cluster = "prod"
		around := ClusterState{Plan: test.plan, Applying: Foreign{Summary: test.users}, Talos: cmp.Or(test.talos, newTalos)}

		setup, warnings := setupInCluster(around, test.stored, cmp.Or(test.enable, config.EnableAuto))
		assert.Equal(t, test.want, setup, name)
		assert.Equal(t, test.warning, reasonOf(warnings), name)
	}
}

func TestPatchVersion(t *testing.T) {
	t.Parallel()

	assert.Equal(t, oldTalos, PatchVersion("v1.12.4", byMachine(document)))
	assert.Equal(t, newTalos, PatchVersion("v1.12.4", inProd(document, resources.EnabledByMachine)), "the operator key saw the upgrade")
	assert.Zero(t, PatchVersion("latest", Setup{}))
}
