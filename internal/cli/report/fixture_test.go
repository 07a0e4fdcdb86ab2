// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report_test

import (
	"fmt"
	"net/netip"
	"sync"
	"testing"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/guests"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	legacyOn   = "machine:\n  network:\n    kubespan:\n      enabled: true\n"
	documentOn = "apiVersion: v1alpha1\nkind: KubeSpanConfig\nenabled: true\n"
)

// fixture is an Omni in which the test plays the controller.
type fixture struct {
	*harness.Omni

	t      testing.TB
	guests *guests.Guests
	reader sandbox.Key
	port   uint16
}

func newFixture(t testing.TB) *fixture {
	t.Helper()

	f := &fixture{t: t, Omni: harness.NewStandInOmni(t, harness.WithStandInOptions(sandbox.Options{NoControllers: true})), port: 52000}
	f.reader = f.NewKey(sandbox.RoleReader, 0)

	return f
}

// expose records a machine as announced, with its ConfigPatch, and returns it as a guest that has yet to join.
func (f *fixture) expose(cluster, id string, edits ...func(*resources.KubeSpanExposureSpec)) guests.Machine {
	f.t.Helper()

	f.port++

	set := sandbox.RequestSet{ID: cluster + "-control-planes", ProviderID: string(f.Provider)}
	exposure := resources.NewKubeSpanExposure(f.Provider, id)
	spec := exposure.TypedSpec()
	*spec = resources.KubeSpanExposureSpec{
		MachineSet: set.ID, Pool: "public", Phase: resources.PhaseAnnounced, MachineID: sandbox.MachineUUID(id), Service: "vms/kubespan-" + id,
		Endpoints: []netip.AddrPort{netip.AddrPortFrom(netip.MustParseAddr("203.0.113.10"), f.port)},
		Backends:  []netip.Addr{netip.MustParseAddr("10.42.0.7")},
		Form:      resources.FormLegacy, EnabledBy: resources.EnabledByMachine,
	}

	for _, name := range resources.Chain()[:6] {
		spec.Links = append(spec.Links, resources.Link{Name: name, State: resources.LinkOK})
	}

	for _, edit := range edits {
		edit(spec)
	}

	patch := fmt.Sprintf("apiVersion: v1alpha1\nkind: KubeSpanEndpointsConfig\nextraAnnouncedEndpoints: [%q]\n", spec.Endpoints[0])
	if spec.EnabledBy == resources.EnabledByMachine {
		patch = legacyOn + "---\n" + patch
	}

	require.NoError(f.t, f.Provider.Register())
	require.NoError(f.t, f.StandIn.SeedMachine(f.t.Context(), set, id, spec.MachineID))
	require.NoError(f.t, f.State.Create(f.t.Context(), exposure))
	f.patch(f.Provider.PatchID(id), patch, omni.LabelMachine, spec.MachineID, omni.LabelMachineRequest, id)

	return guests.Machine{UUID: spec.MachineID, Hostname: id, Cluster: cluster, TalosVersion: "1.13.3"}
}

func onlyAnnounces(spec *resources.KubeSpanExposureSpec) {
	spec.Form, spec.EnabledBy = resources.FormUnknown, resources.EnabledByUser
	spec.Warnings = []resources.Condition{resources.ReasonKubeSpanNotEnabled.Because("the patch only announces")}
}

func worker(cluster, name string) guests.Machine {
	return guests.Machine{UUID: sandbox.MachineUUID(name), Hostname: name, Cluster: cluster, TalosVersion: "1.13.3"}
}

func (f *fixture) patch(id, text string, labels ...string) {
	f.t.Helper()

	require.NoError(f.t, omni.ValidateConfigPatch([]byte(text)))
	require.NoError(f.t, safe.StateModify(f.t.Context(), f.State, omni.NewConfigPatch(id), func(patch *omni.ConfigPatch) error {
		for i := 0; i < len(labels); i += 2 {
			patch.Metadata().Labels().Set(labels[i], labels[i+1])
		}

		return patch.TypedSpec().Value.SetUncompressedData([]byte(text))
	}))
}

func (f *fixture) join(machines ...guests.Machine) {
	f.t.Helper()

	if f.guests == nil {
		var err error

		f.guests, err = guests.Start(f.t.Context(), f.StandIn)
		require.NoError(f.t, err)
		f.t.Cleanup(func() { assert.NoError(f.t, f.guests.Close()) })
	}

	require.NoError(f.t, f.guests.Set(f.t.Context(), machines...))
}

func (f *fixture) read(query report.Query) report.Report {
	f.t.Helper()

	got, err := report.NewReader(f.ClientAs(f.reader), query).Read(f.t.Context())
	require.NoError(f.t, err)

	return got
}

func (f *fixture) machine(id string) report.Machine {
	f.t.Helper()

	got := f.read(report.Query{Machine: id})
	require.Len(f.t, got.Machines, 1)

	return got.Machines[0]
}

// follow returns the reports and the outages of a watch that lasts as long as the test.
func (f *fixture) follow(query report.Query) (reports <-chan report.Report, outages <-chan error) {
	var following sync.WaitGroup

	reportCh, outageCh := make(chan report.Report, 1000), make(chan error, 1000)
	reader := report.NewReader(f.ClientAs(f.reader), query)

	following.Go(func() {
		for got, err := range reader.Follow(f.t.Context()) {
			if err != nil {
				outageCh <- err
			} else {
				reportCh <- got
			}
		}
	})
	f.t.Cleanup(following.Wait)

	return reportCh, outageCh
}
