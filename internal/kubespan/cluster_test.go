// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan //nolint:testpackage // it shares the fixture

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	none     = resources.FormUnknown
	legacy   = resources.FormLegacy
	document = resources.FormDocument

	conflict       = resources.ReasonKubeSpanFormConflict
	undiscoverable = resources.ReasonDiscoveryDisabled
)

var (
	oldTalos = talosconfig.Version{Major: 1, Minor: 12}
	newTalos = talosconfig.Version{Major: 1, Minor: 13}
)

func usersPatch(form resources.Form, enabled talosconfig.Switch) talosconfig.Summary {
	return talosconfig.Summary{Forms: talosconfig.FormsOf(form), Enabled: enabled}
}

// A fact changes a running cluster with the new Talos and an exposed machine.
type fact func(*Cluster)

func inSomeSet(form resources.Form) fact {
	return func(c *Cluster) { c.Anywhere.Add("400-"+string(form), usersPatch(form, talosconfig.Unset)) }
}

func everywhere(id string, form resources.Form, enabled talosconfig.Switch) fact {
	return func(c *Cluster) {
		c.Anywhere.Add(id, usersPatch(form, enabled))
		c.Everywhere.Add(id, usersPatch(form, enabled))
	}
}

func held(by Holder, form resources.Form) fact {
	return func(c *Cluster) { c.Holder, c.PatchForm = by, form }
}

func machinesLegacy(c *Cluster)      { c.Ours = talosconfig.FormsOf(resources.FormLegacy) }
func peers(form resources.Form) fact { return func(c *Cluster) { c.Peers = talosconfig.FormsOf(form) } }
func phase(p ClusterPhase) fact      { return func(c *Cluster) { c.Phase = p } }

func old(c *Cluster)           { c.Lowest = oldTalos }
func relied(c *Cluster)        { c.Relied = true }
func unexposed(c *Cluster)     { c.Exposed = false }
func deletesLegacy(c *Cluster) { c.Anywhere.Deletes.Legacy = true }
func hidingLegacy(c *Cluster)  { c.Ours.Legacy, c.Hiding.Legacy = true, true }
func undiscovered(c *Cluster)  { c.DiscoveryOffBy = "300" }

func TestAClustersFormAndPatch(t *testing.T) {
	t.Parallel()

	var (
		oursLegacy, oursDocument = held(HeldByUs, legacy), held(HeldByUs, document)
		allDocument              = everywhere("500", document, talosconfig.On)
	)

	for name, test := range map[string]struct {
		facts       []fact
		enable      config.Enable
		form, patch resources.Form
		problem     resources.Reason
	}{
		"new Talos":                    {form: document, patch: document},
		"old Talos":                    {facts: []fact{old}, form: legacy, patch: legacy},
		"the config names a form":      {enable: config.EnableLegacy, form: legacy, patch: legacy},
		"Talos does not know that one": {facts: []fact{old}, enable: config.EnableDocument, form: legacy, patch: legacy},
		"never":                        {enable: config.EnableNever},
		"never keeps a patch":          {facts: []fact{oursLegacy}, enable: config.EnableNever, form: legacy, patch: legacy},
		"no machine is exposed":        {facts: []fact{unexposed}, form: document},
		"none is any longer":           {facts: []fact{unexposed, oursLegacy}, form: legacy, patch: legacy},
		"being deleted":                {facts: []fact{phase(ClusterDeleting)}, form: document},
		"being deleted, with a patch":  {facts: []fact{phase(ClusterDeleting), oursLegacy}, form: legacy, patch: legacy},
		"gone":                         {facts: []fact{phase(ClusterAbsent), oursLegacy}, form: legacy},

		"our machines' form is kept":     {facts: []fact{machinesLegacy}, form: legacy, patch: legacy},
		"a user's form beats the config": {facts: []fact{inSomeSet(legacy)}, enable: config.EnableDocument, form: legacy, patch: legacy},
		"a new patch waits for machines": {facts: []fact{inSomeSet(document), machinesLegacy}, form: document},
		"a move waits for machines":      {facts: []fact{inSomeSet(document), machinesLegacy, oursLegacy}, form: document, patch: legacy},
		"unless all have the new form":   {facts: []fact{allDocument, machinesLegacy, oursLegacy}, form: document, patch: document},

		"the config moves the form":       {facts: []fact{oursLegacy}, enable: config.EnableDocument, form: document, patch: document},
		"but not from under a filter":     {facts: []fact{oursLegacy, hidingLegacy}, enable: config.EnableDocument, form: legacy, patch: legacy, problem: kept},
		"a user's patch does":             {facts: []fact{oursLegacy, hidingLegacy, allDocument}, enable: config.EnableDocument, form: document, patch: document},
		"a filter in the wanted form":     {facts: []fact{oursLegacy, hidingLegacy}, enable: config.EnableLegacy, form: legacy, patch: legacy},
		"a filter and no form is wanted":  {facts: []fact{oursLegacy, hidingLegacy}, form: legacy, patch: legacy},
		"a filter and no cluster's patch": {facts: []fact{hidingLegacy}, enable: config.EnableDocument, form: document},

		"discovery is off":        {facts: []fact{undiscovered}, form: document, problem: undiscoverable},
		"and our patch gives way": {facts: []fact{undiscovered, oursLegacy}, form: legacy, problem: undiscoverable},
		"unless others need it":   {facts: []fact{undiscovered, oursLegacy, relied}, form: legacy, patch: legacy, problem: undiscoverable},

		"users have both forms":           {facts: []fact{inSomeSet(legacy), inSomeSet(document), oursLegacy}, problem: conflict},
		"and a machine relies on ours":    {facts: []fact{inSomeSet(legacy), inSomeSet(document), oursLegacy, relied}, patch: legacy, problem: conflict},
		"and one is the whole cluster's":  {facts: []fact{inSomeSet(legacy), allDocument}, form: document, patch: document, problem: conflict},
		"too new, and ours has that form": {facts: []fact{allDocument, old, oursDocument}, patch: document, problem: conflict},
		"too new, and ours has the other": {facts: []fact{allDocument, old, oursLegacy}, problem: conflict},
		"a user's patch deletes ours":     {facts: []fact{allDocument, deletesLegacy, oursLegacy}, form: legacy, patch: legacy, problem: conflict},
		"and is too new":                  {facts: []fact{allDocument, deletesLegacy, oursLegacy, old}, form: legacy, patch: legacy, problem: conflict},

		"a user has it off":     {facts: []fact{everywhere("500", legacy, talosconfig.Off)}, form: legacy},
		"after our patch":       {facts: []fact{everywhere("500", legacy, talosconfig.Off), oursLegacy}, form: legacy, patch: legacy},
		"before our patch":      {facts: []fact{everywhere("000", legacy, talosconfig.Off), oursLegacy}, form: legacy},
		"a user holds the ID":   {facts: []fact{held(HeldByUser, none)}, form: document, problem: resources.ReasonClusterPatchFailed},
		"and enables KubeSpan":  {facts: []fact{held(HeldByUser, none), allDocument}, form: document},
		"a peer holds the ID":   {facts: []fact{held(HeldByPeer, legacy)}, enable: config.EnableDocument, form: legacy},
		"a peer has other form": {facts: []fact{machinesLegacy, peers(document)}, form: legacy, problem: conflict},
	} {
		cluster := Cluster{ID: "prod", Phase: ClusterRunning, Lowest: newTalos, Exposed: true}
		cfg := config.KubeSpan{Enable: cmp.Or(test.enable, config.EnableAuto), MTU: 1320}

		for _, apply := range test.facts {
			apply(&cluster)
		}

		plan := PlanCluster(cluster, cfg.Enable)

		assert.Equal(t, test.form, plan.Form, name)
		assert.Equal(t, test.problem, plan.Problem.Reason, name)
		assert.Equal(t, onlyIf(test.patch != none, talosconfig.Patch{Form: test.patch, Enable: true, MTU: 1320}), ClusterPatch(cluster, cfg), name)
	}
}

func TestADeletionIsNamedWithItsCure(t *testing.T) {
	t.Parallel()

	cluster := Cluster{Lowest: newTalos, Holder: HeldByUs, PatchForm: legacy}
	cluster.Anywhere.Add("500-migrate", talosconfig.Summary{Forms: talosconfig.FormsOf(document), Deletes: talosconfig.FormsOf(legacy)})

	problem := PlanCluster(cluster, config.EnableAuto).Problem
	assert.Contains(t, problem.Message, "the patch 500-migrate deletes the legacy form")
	assert.Contains(t, problem.Cure, "Remove the `$patch: delete`")
}
