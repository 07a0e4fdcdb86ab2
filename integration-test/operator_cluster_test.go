// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	opLegacyOn    = "machine:\n  network:\n    kubespan:\n      enabled: true\n"
	opLegacyOff   = "machine:\n  network:\n    kubespan:\n      enabled: false\n"
	opLegacyMTU   = "machine:\n  network:\n    kubespan:\n      mtu: 1300\n"
	opDocumentOn  = "apiVersion: v1alpha1\nkind: KubeSpanConfig\nenabled: true\n"
	opDocumentOff = "apiVersion: v1alpha1\nkind: KubeSpanConfig\nenabled: false\n"
	opDocumentMTU = "apiVersion: v1alpha1\nkind: KubeSpanConfig\nmtu: 1300\n"

	opDiscoveryOff = "cluster:\n  discovery:\n    enabled: false\n"

	opOldTalos = "1.12.4"
	opNewTalos = "1.13.3"
)

// opConfig exposes control planes. It hides their local endpoints, which keeps a form in their patches after the handover.
func opConfig(enable string) string {
	return `
pools:
  public: {type: Static, ports: 52000-52009, advertise: [203.0.113.10], hairpin: true}
expose:
  - machineSet: "*-control-planes"
kubespan: {mtu: 1320, hideLocalEndpoints: true, enable: ` + enable + "}\n"
}

// opConfigAll has the machines announce their own addresses, so that their patches have no form after the handover.
func opConfigAll(enable string) string {
	return strings.Replace(opConfig(enable), "hideLocalEndpoints: true", "endpoints: all", 1)
}

// opCluster is a cluster with hosted control planes, and workers elsewhere.
type opCluster struct {
	*harness.Omni

	t                          *testing.T
	id, controlPlanes, workers string
	machines                   []string
}

func opClusterOf(t *testing.T, o *harness.Omni) *opCluster {
	id := string(o.Provider) + "-prod"

	return &opCluster{Omni: o, t: t, id: id, controlPlanes: omni.ControlPlanesResourceID(id), workers: omni.WorkersResourceID(id)}
}

func opNewCluster(t *testing.T, o *harness.Omni, talos string, machines int) *opCluster {
	t.Helper()

	c := opClusterOf(t, o)

	cluster := omni.NewCluster(c.id)
	cluster.TypedSpec().Value.TalosVersion, cluster.TypedSpec().Value.KubernetesVersion = talos, "1.34.1"
	c.create(cluster)
	harness.WaitResource(o, cluster)

	for id, role := range map[string]string{c.controlPlanes: omni.LabelControlPlaneRole, c.workers: omni.LabelWorkerRole} {
		set := omni.NewMachineSet(id)
		set.Metadata().Labels().Set(omni.LabelCluster, c.id)
		set.Metadata().Labels().Set(role, "")
		c.create(set)
	}

	c.machines = o.RequestMachines(c.controlPlanes, machines, harness.TalosVersion(talos))

	return c
}

// scale adds machines. One that joins while the controller runs hides its addresses, however long that took to start.
func (c *opCluster) scale(machines int) {
	c.t.Helper()

	added, _ := c.Scale(c.controlPlanes, machines)
	c.machines = append(c.machines, added...)
}

// create creates a resource for the time of the test.
func (c *opCluster) create(res resource.Resource) {
	c.t.Helper()

	require.NoError(c.t, c.State.Create(c.t.Context(), res))
	c.t.Cleanup(func() { assert.NoError(c.t, c.destroy(res.Metadata(), "")) })
}

func (c *opCluster) destroy(ptr resource.Pointer, owner string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.t.Context()), harness.Timeout)
	defer cancel()

	if err := c.State.TeardownAndDestroy(ctx, ptr, state.WithTeardownAndDestroyOwner(owner)); !state.IsNotFoundError(err) {
		return err
	}

	return nil
}

// addWorker needs the stand-in: only a machine that has really joined has a status.
func (c *opCluster) addWorker(uuid, talos string) {
	c.t.Helper()

	c.setTalos(uuid, talos)

	set := omni.NewMachineSet(c.workers)
	set.Metadata().Labels().Set(omni.LabelCluster, c.id)
	set.Metadata().Labels().Set(omni.LabelWorkerRole, "")
	c.create(omni.NewMachineSetNode(uuid, set))
}

func (c *opCluster) setTalos(uuid, talos string) {
	c.t.Helper()

	require.NoError(c.t, safe.StateModify(c.t.Context(), c.State, omni.NewMachineStatus(uuid), func(status *omni.MachineStatus) error {
		status.TypedSpec().Value.TalosVersion = "v" + talos

		return nil
	}))
}

// setPatch creates or edits a user's patch: for the whole cluster, unless a label and its value narrow it.
func (c *opCluster) setPatch(name, text string, scope ...string) {
	c.t.Helper()

	require.NoError(c.t, safe.StateModify(c.t.Context(), c.State, omni.NewConfigPatch(name+"-"+c.id), func(patch *omni.ConfigPatch) error {
		if len(scope) > 0 {
			patch.Metadata().Labels().Set(scope[0], scope[1])
		}

		if len(scope) == 0 || scope[0] != omni.LabelMachine {
			patch.Metadata().Labels().Set(omni.LabelCluster, c.id)
		}

		return patch.TypedSpec().Value.SetUncompressedData([]byte(text))
	}))
}

func (c *opCluster) deletePatch(name string) {
	c.t.Helper()

	require.NoError(c.t, c.destroy(omni.NewConfigPatch(name+"-"+c.id).Metadata(), ""))
}

func (c *opCluster) clusterPatch() *omni.ConfigPatch {
	return omni.NewConfigPatch(resources.ClusterPatchID(c.id))
}

// opShape is what our patches say about KubeSpan, such as "legacy on mtu", and what the exposures warn of.
type opShape struct {
	cluster, machine string
	warning          resources.Reason
}

func opHandedOver(form resources.Form) opShape {
	return opShape{cluster: string(form) + " on mtu", machine: string(form) + " hide"}
}

// opUnhidden is what is left once the machines' patches had to do without a form, while the cluster's changed.
func opUnhidden(form resources.Form) opShape {
	return opShape{cluster: string(form) + " on mtu", warning: resources.ReasonSettingNotApplied}
}

func (c *opCluster) describe(id resource.ID) (string, error) {
	patch, err := safe.StateGetByID[*omni.ConfigPatch](c.t.Context(), c.State, id)
	if state.IsNotFoundError(err) || (err == nil && patch.Metadata().Owner() == "") {
		return "", nil
	}

	if err != nil {
		return "", err
	}

	text, err := harness.PatchText(patch)
	if err != nil {
		return "", err
	}

	decoded, err := talosconfig.Parse([]byte(text))
	words := map[string]bool{"on": decoded.Enable, "mtu": decoded.MTU == 1320, "hide": decoded.HideLocalEndpoints}

	maps.DeleteFunc(words, func(_ string, has bool) bool { return !has })

	sorted := slices.Sorted(maps.Keys(words))
	slices.Reverse(sorted)

	return strings.Join(append([]string{string(decoded.Form)}, sorted...), " "), err
}

func (c *opCluster) hasShape(want opShape) error {
	if got, err := c.describe(resources.ClusterPatchID(c.id)); err != nil || got != want.cluster {
		return errors.Join(err, fmt.Errorf("the cluster's patch is %q", got))
	}

	for _, id := range c.machines {
		if got, err := c.describe(c.Provider.PatchID(id)); err != nil || got != want.machine {
			return errors.Join(err, fmt.Errorf("the patch of %s is %q", id, got))
		}

		exposure, err := safe.StateGet[*resources.KubeSpanExposure](c.t.Context(), c.State, resources.NewKubeSpanExposure(c.Provider, id).Metadata())
		if err != nil {
			return err
		}

		spec := exposure.TypedSpec()

		if _, warns := harness.ConditionOf(spec, want.warning); spec.Phase != resources.PhaseAnnounced ||
			(want.warning == "" && len(spec.Warnings) > 0) || (want.warning != "" && !warns) {
			return fmt.Errorf("the exposure of %s is %s, and warns of %v", id, spec.Phase, spec.Warnings)
		}
	}

	return nil
}

func (c *opCluster) waitShape(want opShape) {
	c.t.Helper()

	c.Wait(fmt.Sprintf("the shape %+v", want), func() error { return c.hasShape(want) })
}

func (c *opCluster) uuid(machine int) string {
	return sandbox.MachineUUID(c.machines[machine])
}
