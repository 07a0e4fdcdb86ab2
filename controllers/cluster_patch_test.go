// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers //nolint:testpackage // the controllers are not exported

import (
	"errors"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const usersLegacyPatch = "machine: {network: {kubespan: {mtu: 1300}}}"

// startWithCluster returns the one machine of the cluster prod, which has not chosen its setup yet.
func (r *operatorRig) startWithCluster() kubespan.Machine {
	cluster := omni.NewCluster("prod")
	cluster.TypedSpec().Value.TalosVersion = "1.13.3"
	r.save(cluster)

	for _, id := range []resource.ID{"hosted", "workers"} {
		set := omni.NewMachineSet(id)
		set.Metadata().Labels().Set(omni.LabelCluster, "prod")
		r.save(set)
	}

	request := infra.NewMachineRequest("hosted-1")
	request.TypedSpec().Value.TalosVersion = "1.13.3"
	request.Metadata().Labels().Set(omni.LabelMachineRequestSet, "hosted")
	request.Metadata().Labels().Set(omni.LabelInfraProviderID, string(operatorProvider))
	r.save(request)

	r.start()

	return kubespan.Machine{Machine: allocator.MachineOf(request, nil)}
}

func (r *operatorRig) choose(machine kubespan.Machine) (kubespan.Setup, []resources.Condition) {
	defer synctest.Wait()

	r.locked(func() { clear(r.woken) })

	setup, warnings := r.chooser.Choose(machine)

	// The machine gets its endpoint after its first choice.
	if exposure := resources.NewKubeSpanExposure(operatorProvider, machine.RequestID); findInRig(r, exposure) == nil {
		exposure.TypedSpec().Endpoints = []netip.AddrPort{netip.MustParseAddrPort("203.0.113.10:52000")}
		r.save(exposure)
	}

	return setup, warnings
}

func (r *operatorRig) saveUsersPatch(id, set, text string) *omni.ConfigPatch {
	patch := omni.NewConfigPatch(id)
	patch.Metadata().Labels().Set(omni.LabelCluster, "prod")

	if set != "" {
		patch.Metadata().Labels().Set(omni.LabelMachineSet, set)
	}

	require.NoError(r.t, patch.TypedSpec().Value.SetUncompressedData([]byte(text)))
	r.save(patch)

	return patch
}

func (r *operatorRig) clusterPatch() *omni.ConfigPatch {
	return findInRig(r, omni.NewConfigPatch(resources.ClusterPatchID("prod")))
}

func (r *operatorRig) clusterForm() resources.Form {
	return talosconfig.Summarize(omnistate.PatchData(r.clusterPatch())).Forms.Only()
}

func TestClusterPatchFromFirstChoiceToDeletion(t *testing.T) {
	withOperatorRig(t, func(t *testing.T, r *operatorRig) {
		machine := r.startWithCluster()
		require.Nil(t, r.clusterPatch(), "no machine is exposed")

		setup, _ := r.choose(machine)
		assert.Equal(t, kubespan.Setup{Cluster: "prod", Form: resources.FormDocument, EnabledBy: resources.EnabledByMachine}, setup)
		assert.Equal(t, resources.FormDocument, r.clusterForm())
		assert.True(t, r.woken[machine.RequestID])

		patch := r.clusterPatch()
		md := patch.Metadata()
		assert.Equal(t, operatorProvider.ClusterPatchOwner(), md.Owner())
		assert.Equal(t, map[string]string{omni.LabelCluster: "prod", resources.LabelOwner: string(operatorProvider)}, md.Labels().Raw())
		assert.Equal(t, "KubeSpan", md.Annotations().Raw()[omni.ConfigPatchName])
		assert.Regexp(t, "^Managed by omni-kubespan, read-only", md.Annotations().Raw()[omni.ConfigPatchDescription])
		assert.LessOrEqual(t, len(md.Annotations().Raw()[omni.ConfigPatchDescription]), 88, "what Omni's list shows")

		setup, _ = r.choose(machine)
		assert.Equal(t, resources.EnabledByCluster, setup.EnabledBy)

		md.Finalizers().Add("omni")
		r.save(patch)
		r.destroy(infra.NewMachineRequest(machine.RequestID))
		r.pass(time.Hour)
		assert.Equal(t, 1, r.writes, "the workers keep KubeSpan")

		r.destroy(omni.NewCluster("prod"))

		patch = r.clusterPatch()
		require.Equal(t, resource.PhaseTearingDown, patch.Metadata().Phase())

		patch.Metadata().Finalizers().Remove("omni")
		r.save(patch)
		assert.Nil(t, r.clusterPatch())
	})
}

func TestClusterPatchAndMachineNeverHaveBothForms(t *testing.T) {
	withOperatorRig(t, func(t *testing.T, r *operatorRig) {
		machine := r.startWithCluster()
		r.choose(machine)

		machine.HasPatch, machine.Patch = true, talosconfig.Patch{Form: resources.FormDocument, HideLocalEndpoints: true}
		users := r.saveUsersPatch("400", "workers", usersLegacyPatch)

		machine.Recorded, _ = r.choose(machine)
		assert.Equal(t, resources.FormUnknown, machine.Recorded.Form)
		assert.Equal(t, resources.FormDocument, r.clusterForm(), "the machine's patch still has the document")

		// The move to the legacy form is held up on its way, and the user's patch goes meanwhile.
		arrive := make(chan error)
		r.intercept(func() error { return <-arrive })

		machine.Patch = talosconfig.Patch{}
		r.choose(machine)
		r.destroy(users)

		setup, _ := r.choose(machine)
		assert.Equal(t, resources.FormUnknown, setup.Form, "the stored patch has the document, but not for long")

		close(arrive)
		synctest.Wait()
		require.True(t, r.woken[machine.RequestID])

		setup, _ = r.choose(machine)
		assert.Equal(t, resources.FormLegacy, setup.Form)
		assert.Equal(t, resources.FormLegacy, r.clusterForm())
	})
}

func TestClusterPatchFailureIsReportedAndRetried(t *testing.T) {
	withOperatorRig(t, func(t *testing.T, r *operatorRig) {
		r.intercept(func() error { return errors.New("permission denied") })

		machine := r.startWithCluster()
		r.choose(machine)
		require.True(t, r.woken[machine.RequestID])

		setup, warnings := r.choose(machine)
		assert.Equal(t, resources.EnabledByMachine, setup.EnabledBy)
		require.Len(t, warnings, 1)
		assert.Equal(t, resources.ReasonClusterPatchFailed, warnings[0].Reason)
		assert.Contains(t, warnings[0].Message, "permission denied")

		r.intercept(nil)
		r.pass(time.Minute)

		setup, warnings = r.choose(machine)
		assert.Equal(t, resources.EnabledByCluster, setup.EnabledBy)
		assert.Empty(t, warnings)
	})
}

func TestClusterPatchOfAUserIsLeftAlone(t *testing.T) {
	withOperatorRig(t, func(t *testing.T, r *operatorRig) {
		users := r.saveUsersPatch(resources.ClusterPatchID("prod"), "", usersLegacyPatch)
		machine := r.startWithCluster()

		setup, warnings := r.choose(machine)
		assert.Equal(t, kubespan.Setup{Cluster: "prod", Form: resources.FormLegacy, EnabledBy: resources.EnabledByMachine}, setup)
		require.Len(t, warnings, 1)
		assert.Equal(t, resources.ReasonClusterPatchFailed, warnings[0].Reason)
		assert.Zero(t, r.writes)

		r.destroy(users)
		assert.Equal(t, operatorProvider.ClusterPatchOwner(), r.clusterPatch().Metadata().Owner())
	})
}

func TestClusterPatchBacksOffInAFight(t *testing.T) {
	withOperatorRig(t, func(t *testing.T, r *operatorRig) {
		machine := r.startWithCluster()
		r.choose(machine)

		for i := range 300 {
			if patch := r.clusterPatch(); patch != nil {
				r.destroy(patch)
			}

			r.pass(time.Second)

			if _, warnings := r.choose(machine); i > 30 {
				require.Len(t, warnings, 1)
				require.Contains(t, warnings[0].Message, "ConfigPatches/100-kubespan-prod keeps changing")
			}
		}

		r.locked(func() { assert.Less(t, r.writes, 25) })

		r.pass(3 * time.Minute)

		_, warnings := r.choose(machine)
		assert.Empty(t, warnings)
		assert.NotNil(t, r.clusterPatch())
	})
}
