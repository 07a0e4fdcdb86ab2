// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestTheAPIServersFormIsThatOfTheClustersFirstVersionOrOfAUsersPatch(t *testing.T) {
	t.Parallel()

	f, chooser := newFixture(newCluster()...), WithOperator(auto)
	machine := config.Machine{RequestID: "a", MachineSet: "hosted", MachineID: "uuid-a"}

	chooser.Connect(f.Index)
	assert.Zero(t, chooser.APIServerForm(machine), "the cluster's current version is no stand-in")

	after := func(event state.EventType, res resource.Resource) resources.Form {
		f.wokenSets = nil
		f.send(event, res)
		assert.Contains(t, f.wokenSets, "hosted")

		return chooser.APIServerForm(machine)
	}

	createdWith := func(version string) resources.Form {
		initial := omni.NewClusterConfigVersion("prod")
		initial.TypedSpec().Value.Version = version

		return after(state.Updated, initial)
	}

	assert.Equal(t, resources.FormDocument, createdWith("v1.14.0-rc.1"))
	assert.Equal(t, resources.FormLegacy, createdWith("v1.7.6"))
	assert.Equal(t, resources.FormLegacy, createdWith("v1.13.3"))

	for narrowed, want := range map[[2]string]resources.Form{
		{omni.LabelCluster, "prod"}:          resources.FormDocument,
		{omni.LabelMachineSet, "hosted"}:     resources.FormDocument,
		{omni.LabelClusterMachine, "uuid-a"}: resources.FormDocument,
		{omni.LabelMachine, "uuid-b"}:        resources.FormLegacy,
		{omni.LabelCluster, "staging"}:       resources.FormLegacy,
	} {
		moved := labelled(omni.NewConfigPatch("moved"), omni.LabelCluster, "prod", narrowed[0], narrowed[1])

		assert.Equal(t, want, after(state.Created, withText(t, moved, talosconfig.CertSANs{"api.example.net"}.Document())), narrowed)
		assert.Equal(t, resources.FormLegacy, after(state.Destroyed, moved), narrowed)
	}

	assert.Zero(t, chooser.APIServerForm(config.Machine{MachineSet: "in-no-cluster"}))

	chooser.Disconnect()
	assert.Zero(t, chooser.APIServerForm(machine))
	assert.Zero(t, WithoutOperator(auto).APIServerForm(machine))
}
