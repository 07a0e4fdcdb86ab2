// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan //nolint:testpackage // it checks that nothing is left in memory

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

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

type fixture struct {
	*View

	woken []resource.ID
}

func newFixture(all ...resource.Resource) *fixture {
	f := &fixture{}
	f.View = New(provider, config.KubeSpan{Enable: config.EnableAuto}, func(id resource.ID) { f.woken = append(f.woken, id) }, func(resource.ID) {})
	f.send(state.Created, all...)

	return f
}

func (f *fixture) send(event state.EventType, all ...resource.Resource) {
	for _, res := range all {
		f.Observe(state.Event{Type: event, Resource: res})
	}
}

// ask has a machine take the form.
func (f *fixture) ask(id string, form resources.Form) (seen Sight) {
	f.Machine(allocator.Machine{Machine: config.Machine{RequestID: id, MachineSet: "hosted", MachineID: "uuid-" + id}}, func(sight Sight) resources.Form {
		seen = sight

		return form
	})

	return seen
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
	request, status := labelled(infra.NewMachineRequest(id), omni.LabelMachineRequestSet, "hosted"), infra.NewMachineRequestStatus(id)
	request.TypedSpec().Value.TalosVersion, status.TypedSpec().Value.Id = talos, "uuid-"+id

	return []resource.Resource{request, status}
}

func newStatus(uuid, talos string) resource.Resource {
	status := omni.NewMachineStatus(uuid)
	status.TypedSpec().Value.TalosVersion = talos

	return status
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

	for range 300 {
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

		require.Empty(t, f.tree.nodes)
		require.Empty(t, f.tree.bySource)
		require.Empty(t, f.clusters)
		require.Empty(t, f.requested)
	}
}

func TestAPendingRequestsVersionCounts(t *testing.T) {
	t.Parallel()

	f := newFixture(slices.Concat(newCluster(), newRequest("a", "1.13.3"))...)
	assert.Equal(t, resources.FormDocument, f.ask("a", resources.FormDocument).Plan.Form)

	f.send(state.Created, newRequest("old", "1.12.4")[0])
	assert.Equal(t, []resource.ID{"a"}, f.woken)
	assert.Equal(t, resources.FormLegacy, f.ask("a", resources.FormDocument).Plan.Form)
}

func TestProvidersInDifferentFormsAgreeOnLegacy(t *testing.T) {
	t.Parallel()

	for ours, theirs := range map[resources.Form]string{resources.FormLegacy: documentOn, resources.FormDocument: legacyOn} {
		peer := labelled(infra.NewConfigPatchRequest(resources.Provider("second").PatchID("b")),
			omni.LabelInfraProviderID, "second", omni.LabelMachineRequest, "b", resources.LabelMachineRequest, "b")
		require.NoError(t, peer.Metadata().SetOwner(resources.Provider("second").PatchRequestOwner()))

		f := newFixture(slices.Concat(newCluster(), newRequest("a", "1.13.3"), newRequest("b", "1.13.3"), []resource.Resource{withText(t, peer, theirs)})...)
		f.ask("a", ours)

		assert.Equal(t, resources.FormLegacy, f.ask("a", ours).Plan.Form)

		_, needed := f.BeginChange("prod")
		assert.False(t, needed, "a machine still has the document")
	}
}

func TestNeitherControllerOverlooksAWriteUnderWay(t *testing.T) {
	t.Parallel()

	f := newFixture(slices.Concat(newCluster(), newRequest("a", "1.13.3"))...)
	f.ask("a", resources.FormLegacy)
	f.send(state.Created, withText(t, labelled(omni.NewConfigPatch("400"), omni.LabelCluster, "prod", omni.LabelMachineSet, "workers"), documentOn))

	_, needed := f.BeginChange("prod")
	require.False(t, needed, "the machine may still write the legacy form")

	f.ask("a", resources.FormDocument)

	change, needed := f.BeginChange("prod")
	require.True(t, needed)
	assert.Equal(t, talosconfig.Patch{Form: resources.FormDocument, Enable: true}, change.Desired)
	assert.True(t, f.ask("a", resources.FormDocument).Changing)

	f.woken = nil
	f.EndChange("prod", nil)

	assert.Equal(t, []resource.ID{"a"}, f.woken)
	assert.False(t, f.ask("a", resources.FormDocument).Changing)
}

func populated(machines int) *fixture {
	f := newFixture(newCluster()...)

	for i := range machines {
		f.send(state.Created, newRequest(fmt.Sprint(i), "1.13.3")...)
		f.ask(fmt.Sprint(i), resources.FormDocument)
	}

	return f
}

// oneLife is all that the view hears of one machine.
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

// BenchmarkOneMachine should take as long among many machines as among few.
func BenchmarkOneMachine(b *testing.B) {
	for _, machines := range []int{10, 10000} {
		b.Run(fmt.Sprint(machines), func(b *testing.B) {
			f := populated(machines)

			for b.Loop() {
				f.oneLife(b)
			}
		})
	}
}
