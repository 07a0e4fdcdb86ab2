// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan //nolint:testpackage // it checks that nothing is left in memory

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"weak"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	provider resources.Provider = "kubevirt"

	legacyOn    = "machine: {network: {kubespan: {enabled: true}}}"
	documentOn  = "apiVersion: v1alpha1\nkind: KubeSpanConfig\nenabled: true\n"
	documentOff = "apiVersion: v1alpha1\nkind: KubeSpanConfig\nenabled: false\n"
)

var auto = config.KubeSpan{Enable: config.EnableAuto}

type fixture struct {
	*Index

	woken, wokenSets []resource.ID
}

func newFixture(all ...resource.Resource) *fixture {
	f := &fixture{}
	f.Index = NewIndex(provider, config.EnableAuto,
		func(id resource.ID) { f.woken = append(f.woken, id) }, func(id resource.ID) { f.wokenSets = append(f.wokenSets, id) })
	f.send(state.Created, all...)
	WithOperator(auto).Connect(f.Index)

	return f
}

func (f *fixture) send(event state.EventType, all ...resource.Resource) {
	for _, res := range all {
		f.Observe(state.Event{Type: event, Resource: res})
	}
}

func hosted(id resource.ID) Machine {
	return Machine{Machine: allocator.Machine{Machine: config.Machine{RequestID: id, MachineSet: "hosted", MachineID: "uuid-" + id}, TalosVersion: "1.13.3"}}
}

// ask has a machine take the form, and returns what it saw before.
func (f *fixture) ask(id resource.ID, form resources.Form) ClusterState {
	defer f.reserve(hosted(id), form)

	return f.stateFor(hosted(id))
}

func (f *fixture) clusterPatch() talosconfig.Patch {
	return ClusterPatch(f.published("prod"), auto)
}

func labelled[T resource.Resource](res T, pairs ...string) T {
	for pair := range slices.Chunk(pairs, 2) {
		res.Metadata().Labels().Set(pair[0], pair[1])
	}

	return res
}

func newCluster() []resource.Resource {
	cluster := omni.NewCluster("prod")
	cluster.TypedSpec().Value.TalosVersion = "1.13.3"

	return []resource.Resource{
		cluster, labelled(omni.NewMachineSet("hosted"), omni.LabelCluster, "prod"), labelled(omni.NewMachineSet("workers"), omni.LabelCluster, "prod"),
	}
}

func newRequest(id, talos string) []resource.Resource {
	request, status := infra.NewMachineRequest(id), infra.NewMachineRequestStatus(id)
	labelled(request, omni.LabelMachineRequestSet, "hosted", omni.LabelInfraProviderID, string(provider))
	request.TypedSpec().Value.TalosVersion, status.TypedSpec().Value.Id = talos, "uuid-"+id

	return []resource.Resource{request, status}
}

func newStatus(uuid, talos string) resource.Resource {
	status := omni.NewMachineStatus(uuid)
	status.TypedSpec().Value.TalosVersion = talos

	return status
}

// newExposure is that of a machine whose port and address are known.
// newExposure returns that of the machine a.
func newExposure(form resources.Form) *resources.KubeSpanExposure {
	exposure := resources.NewKubeSpanExposure(provider, "a")
	*exposure.TypedSpec() = resources.KubeSpanExposureSpec{
		Form: form, Claims: []resource.ID{"udp-52000"}, Links: []resources.Link{{Name: resources.LinkAddress, State: resources.LinkOK}},
	}

	return exposure
}

// choose returns a machine's setup and warnings.
func (f *fixture) choose(m Machine) (Setup, []resources.Condition) {
	return f.chooser().Choose(m)
}

func (f *fixture) chooser() Chooser {
	chooser := WithOperator(auto)
	chooser.index.Store(f.Index)

	return chooser
}

func withText[T interface{ TypedSpec() *omni.ConfigPatchSpec }](t testing.TB, patch T, text string) T {
	t.Helper()

	require.NoError(t, patch.TypedSpec().Value.SetUncompressedData([]byte(text)))

	return patch
}

func TestTheOrderOfEventsDoesNotMatter(t *testing.T) {
	t.Parallel()

	all := slices.Concat(newCluster(), newRequest("a", "1.12.4"), newRequest("b", "1.13.3"), []resource.Resource{
		newStatus("uuid-a", "v1.13.3"),
		newStatus("elsewhere", "v1.9.0"),
		labelled(omni.NewMachineSetNode("uuid-b", omni.NewMachineSet("workers")), omni.LabelMachineSet, "workers"),
		withText(t, labelled(omni.NewConfigPatch("900"), omni.LabelCluster, "prod"), documentOn),
		withText(t, labelled(omni.NewConfigPatch("100"), omni.LabelCluster, "prod", omni.LabelMachineSet, "hosted"), documentOff),
		withText(t, labelled(omni.NewConfigPatch("other"), omni.LabelCluster, "staging"), legacyOn),
		withText(t, labelled(omni.NewConfigPatch("spare"), omni.LabelCluster, "prod", omni.LabelMachine, "elsewhere"), legacyOn),
		withText(t, labelled(infra.NewConfigPatchRequest("vm"), omni.LabelMachineRequest, "b"), legacyOn),
	})

	random := rand.New(rand.NewPCG(1, 2))
	shuffled := func() []resource.Resource {
		random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })

		return all
	}

	for range 100 {
		f := newFixture(shuffled()...)
		some := shuffled()[:random.IntN(len(all))]

		f.send(state.Destroyed, some...)
		slices.Reverse(some)
		f.send(state.Created, some...)

		a, b := f.ask("a", resources.FormDocument), f.ask("b", resources.FormUnknown)

		require.Equal(t, talosconfig.Summary{Forms: talosconfig.Forms{Document: true}, Enabled: talosconfig.Off}, a.Applying.Summary, "the set's patch comes later")
		require.Equal(t, talosconfig.Summary{Forms: talosconfig.Forms{Legacy: true, Document: true}, Enabled: talosconfig.On}, b.Applying.Summary)
		require.Equal(t, resources.FormDocument, a.Plan.Form, "an upgraded machine's request does not count, nor a machine outside")
		require.Equal(t, resources.ReasonKubeSpanFormConflict, a.Plan.Problem.Reason)

		f.send(state.Destroyed, shuffled()...)

		empty := newFixture().Index
		empty.local, empty.events, empty.wakeMachine, f.wakeMachine = f.local, f.events, nil, nil
		empty.wakeSet, f.wakeSet = nil, nil

		require.Equal(t, empty, f.Index, "nothing is left in memory")
		require.Zero(t, f.published("prod"))
	}
}

func TestTheTextOfAUsersPatchIsNotKept(t *testing.T) {
	t.Parallel()

	manifest := "cluster: {inlineManifests: [{name: cni, contents: " + strings.Repeat("x", 500_000) + "}]}\n"
	f := newFixture(newCluster()...)

	for id, text := range map[resource.ID]string{"unrelated": manifest, "enabling": manifest + "---\n" + documentOn} {
		patch := withText(t, labelled(omni.NewConfigPatch(id), omni.LabelCluster, "prod"), text)
		spec := weak.Make(patch.TypedSpec().Value)

		f.send(state.Created, patch)
		runtime.GC()
		assert.Nil(t, spec.Value(), id)
	}

	assert.Len(t, f.patches.byKey, 1, "nothing at all is kept of the unrelated one")
	assert.Equal(t, "enabling", f.published("prod").Everywhere.EnabledBy)
}

func TestAPendingRequestsVersionCounts(t *testing.T) {
	t.Parallel()

	f := newFixture(slices.Concat(newCluster(), newRequest("a", "1.13.3"))...)
	assert.Equal(t, resources.FormDocument, f.ask("a", resources.FormDocument).Plan.Form)

	f.woken = nil
	f.send(state.Created, newRequest("old", "1.12.4")[0])
	assert.Contains(t, f.woken, "a")
	assert.Equal(t, resources.FormLegacy, f.ask("a", resources.FormDocument).Plan.Form)
}

func TestAMachineInNoClusterGoesByItsRunningTalos(t *testing.T) {
	t.Parallel()

	for running, want := range map[string]resources.Form{"v1.12.4": resources.FormLegacy, "v1.13.3": resources.FormUnknown} {
		chooser, machine := WithOperator(auto), hosted("a")
		chooser.Connect(newFixture(newStatus("uuid-a", running)).Index)

		machine.TalosVersion = "1.12.4"

		setup, _ := chooser.Choose(machine)
		assert.Equal(t, want, setup.Form, running)
	}
}

func TestProvidersInDifferentFormsAgreeOnLegacy(t *testing.T) {
	t.Parallel()

	for ours, theirs := range map[resources.Form]string{resources.FormLegacy: documentOn, resources.FormDocument: legacyOn} {
		peer := labelled(infra.NewConfigPatchRequest(resources.Provider("second").PatchID("b")),
			omni.LabelInfraProviderID, "second", omni.LabelMachineRequest, "b", resources.LabelMachineRequest, "b")
		require.NoError(t, peer.Metadata().SetOwner(resources.Provider("second").PatchRequestOwner()))

		f := newFixture(slices.Concat(newCluster(), newRequest("a", "1.13.3"), newRequest("b", "1.13.3"), []resource.Resource{withText(t, peer, theirs)})...)
		f.send(state.Created, newExposure(ours))

		assert.Equal(t, resources.FormLegacy, f.ask("a", ours).Plan.Form)
		assert.Zero(t, f.clusterPatch(), "a machine still has the document")
	}
}

func TestAReservedFormHoldsTheClustersPatchBack(t *testing.T) {
	t.Parallel()

	// The operator key has not seen the request yet.
	f := newFixture(newCluster()...)
	f.ask("a", resources.FormLegacy)
	f.send(state.Created, newExposure(resources.FormUnknown), withText(t, labelled(omni.NewConfigPatch("400"), omni.LabelCluster, "prod", omni.LabelMachineSet, "workers"), documentOn))
	assert.Zero(t, f.clusterPatch(), "the machine may still write the legacy form")

	written := hosted("a")
	written.Patch.Form = resources.FormLegacy
	f.reserve(written, resources.FormDocument)
	assert.Zero(t, f.clusterPatch(), "its patch request has the legacy form")

	f.ask("a", resources.FormDocument)
	assert.Equal(t, talosconfig.Patch{Form: resources.FormDocument, Enable: true}, f.clusterPatch())
}

func TestAChoiceGivesWayToAWriteThatBeginsMeanwhile(t *testing.T) {
	t.Parallel()

	f := newFixture(slices.Concat(newCluster(), newRequest("a", "1.13.3"))...)
	chooser := WithOperator(auto)
	chooser.Connect(f.Index)

	// The controller sets its status after the machine has read it, and before the machine's form is in the summary.
	status := NewPatchStatus("prod")
	*status.TypedSpec() = PatchStatusSpec{Replacing: f.published("prod").Revision, Form: resources.FormLegacy}
	f.local = &beforeUpdate{State: f.local, do: func(st state.State) { require.NoError(t, st.Create(t.Context(), status)) }}

	setup, _ := chooser.Choose(hosted("a"))
	assert.Zero(t, setup)
	assert.Zero(t, f.published("prod").Ours)

	f.woken = nil

	require.NoError(t, f.local.Destroy(t.Context(), status.Metadata()))
	f.send(state.Destroyed, status)
	assert.Equal(t, []resource.ID{"a"}, f.woken)

	setup, _ = chooser.Choose(hosted("a"))
	assert.Equal(t, resources.FormDocument, setup.Form)
}

func TestAWriteToTheClustersPatchLeavesNoMachineWithoutAForm(t *testing.T) {
	t.Parallel()

	f := newFixture(slices.Concat(newCluster(), newRequest("a", "1.13.3"), newRequest("b", "1.13.3"))...)

	status := NewPatchStatus("prod")
	*status.TypedSpec() = PatchStatusSpec{Replacing: f.published("prod").Revision, Form: document}
	require.NoError(t, f.local.Create(t.Context(), status))

	setup, _ := f.choose(hosted("a"))
	assert.Equal(t, inProd(document, resources.EnabledByMachine), setup, "a new machine")

	// Its exposure is lost too.
	hidden := hosted("b")
	hidden.HasPatch, hidden.Patch = true, talosconfig.Patch{Endpoints: endpoints, Form: document, HideLocalEndpoints: true}

	for name, chooser := range map[string]Chooser{
		"the write": f.chooser(), "not listed yet": WithOperator(auto), "its set not seen": newFixture().chooser(), "no key": WithoutOperator(auto),
	} {
		setup, _ = chooser.Choose(hidden)
		assert.Equal(t, document, setup.Form, name)
	}
}

func TestAnUpgradeIsNotForgotten(t *testing.T) {
	t.Parallel()

	upgraded := func() (*fixture, []resource.Resource) {
		all := append(newRequest("a", "1.12.4"), newStatus("uuid-a", "v1.13.3"), newExposure(document))

		return newFixture(slices.Concat(newCluster(), all, []resource.Resource{ourClusterPatch(t, documentOn)})...), all
	}

	f, all := upgraded()
	machine := hosted("a")
	machine.TalosVersion, machine.Recorded = "1.12.4", inProd(document, resources.EnabledByCluster)

	f.send(state.Destroyed, all[2])

	setup, _ := f.choose(machine)
	assert.Equal(t, machine.Recorded, setup, "while the machine's status is missing")

	f, all = upgraded()
	all[0].Metadata().SetPhase(resource.PhaseTearingDown)
	f.send(state.Updated, all[0])
	f.send(state.Destroyed, all[1:]...)
	assert.Equal(t, document, f.clusterPatch().Form, "while the request outlasts its machine")
}

func TestOnlyAMachineWithAnEndpointEnablesKubeSpanInItsCluster(t *testing.T) {
	t.Parallel()

	address := func(state resources.LinkState) []resources.Link {
		return []resources.Link{{Name: resources.LinkAddress, State: state}}
	}

	for name, test := range map[string]struct {
		spec    resources.KubeSpanExposureSpec
		enables bool
	}{
		"a full pool, or no Service": {},
		"no address":                 {spec: resources.KubeSpanExposureSpec{Claims: []resource.ID{"udp-52000"}, Links: address(resources.LinkBroken)}},
		"another's endpoint":         {spec: resources.KubeSpanExposureSpec{Links: address(resources.LinkOK)}},
		"being released":             {spec: resources.KubeSpanExposureSpec{Endpoints: endpoints, Phase: resources.PhaseReleasing}},
		"not joined yet":             {spec: *newExposure(none).TypedSpec(), enables: true},
		"its last address stands":    {spec: resources.KubeSpanExposureSpec{Endpoints: endpoints, Links: address(resources.LinkBroken)}, enables: true},
	} {
		f := newFixture(slices.Concat(newCluster(), newRequest("a", "1.13.3"))...)
		setup, _ := f.choose(hosted("a"))

		exposure := resources.NewKubeSpanExposure(provider, "a")
		*exposure.TypedSpec() = test.spec
		exposure.TypedSpec().Form = setup.Form

		f.send(state.Created, exposure)
		assert.Equal(t, test.enables, f.clusterPatch().Enable, name)
	}
}

// beforeUpdate does something before the first change of a resource.
type beforeUpdate struct {
	state.State

	do   func(state.State)
	once sync.Once
}

func (s *beforeUpdate) Modify(ctx context.Context, res resource.Resource, edit func(resource.Resource) error, opts ...state.UpdateOption) error {
	s.once.Do(func() { s.do(s.State) })

	return s.State.Modify(ctx, res, edit, opts...)
}

func TestOnlyADeletionThatFollowsOurPatchHoldsIt(t *testing.T) {
	t.Parallel()

	for name, test := range map[string]struct {
		id, label, value string
		want             resources.Form
	}{
		"earlier in the cluster": {"050", omni.LabelCluster, "prod", resources.FormDocument},
		"later in the cluster":   {"500", omni.LabelCluster, "prod", resources.FormLegacy},
		"in a set":               {"050", omni.LabelMachineSet, "workers", resources.FormLegacy},
		"on a machine":           {"050", omni.LabelMachine, "uuid-a", resources.FormLegacy},
	} {
		users := labelled(omni.NewConfigPatch(test.id), omni.LabelCluster, "prod", test.label, test.value)

		f := withOurPatch(t)
		f.send(state.Created, withText(t, users, "machine: {network: {kubespan: {$patch: delete}}}\n---\n"+documentOn))
		assert.Equal(t, test.want, f.clusterPatch().Form, name)

		f.send(state.Updated, withText(t, users, documentOn))
		assert.Equal(t, resources.FormDocument, f.clusterPatch().Form, "the cure works: %s", name)
	}
}

func TestAMachineReliesOnOurPatchUnlessAnotherSetsEnabled(t *testing.T) {
	t.Parallel()

	for name, test := range map[string]struct {
		patch  resource.Resource
		relied bool
	}{
		"the cluster's":   {withText(t, labelled(omni.NewConfigPatch("500"), omni.LabelCluster, "prod"), documentOn), false},
		"its set's":       {withText(t, labelled(omni.NewConfigPatch("500"), omni.LabelCluster, "prod", omni.LabelMachineSet, "hosted"), documentOff), false},
		"its own":         {withText(t, labelled(omni.NewConfigPatch("500"), omni.LabelMachine, "uuid-a"), legacyOn), false},
		"another set's":   {withText(t, labelled(omni.NewConfigPatch("500"), omni.LabelCluster, "prod", omni.LabelMachineSet, "workers"), legacyOn), true},
		"a patch request": {withText(t, labelled(infra.NewConfigPatchRequest("500"), omni.LabelMachineRequest, "a"), legacyOn), true},
	} {
		f := withOurPatch(t)
		f.send(state.Created, test.patch)
		assert.Equal(t, test.relied, f.published("prod").Relied, name)
	}
}

// withOurPatch returns a cluster with the machine a and our patch in the legacy form.
func withOurPatch(t *testing.T) *fixture {
	t.Helper()

	return newFixture(append(slices.Concat(newCluster(), newRequest("a", "1.13.3")), newStatus("uuid-a", "v1.13.3"), ourClusterPatch(t, legacyOn))...)
}

func ourClusterPatch(t *testing.T, text string) *omni.ConfigPatch {
	t.Helper()

	ours := usersConfigPatch(t, resources.ClusterPatchID("prod"), text)
	require.NoError(t, ours.Metadata().SetOwner(provider.ClusterPatchOwner()))

	return ours
}

// usersConfigPatch is for the whole cluster, unless labels narrow it.
func usersConfigPatch(t *testing.T, id resource.ID, text string, labels ...string) *omni.ConfigPatch {
	t.Helper()

	return withText(t, labelled(labelled(omni.NewConfigPatch(id), omni.LabelCluster, "prod"), labels...), text)
}

func populated(machines int) *fixture {
	f := newFixture(newCluster()...)

	for i := range machines {
		f.send(state.Created, newRequest(fmt.Sprint(i), "1.13.3")...)
		f.ask(fmt.Sprint(i), resources.FormDocument)
	}

	return f
}

// oneLife is all that the index hears of one machine.
func (f *fixture) oneLife(t testing.TB) {
	all := append(newRequest("new", "1.13.3"), newStatus("uuid-new", "v1.13.3"),
		withText(t, labelled(omni.NewConfigPatch("user"), omni.LabelMachine, "uuid-new"), documentOn))

	f.woken = nil

	f.send(state.Created, all[0])
	f.ask("new", resources.FormDocument)
	f.send(state.Created, all[1:]...)
	f.send(state.Destroyed, all...)
}

func TestOneMachineWakesNoOther(t *testing.T) {
	t.Parallel()

	f := populated(50)
	f.oneLife(t)

	assert.Equal(t, []resource.ID{"new"}, slices.Compact(f.woken))
}

// BenchmarkOneMachine shows how a machine's cost grows with the size of its cluster.
func BenchmarkOneMachine(b *testing.B) {
	for _, machines := range []int{10, 1000} {
		b.Run(fmt.Sprint(machines), func(b *testing.B) {
			f := populated(machines)

			for b.Loop() {
				f.oneLife(b)
			}
		})
	}
}
