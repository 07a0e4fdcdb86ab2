// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

const (
	othersPatches   = 40
	othersPatchSize = 500_000

	talosVersion = "1.13.3"
)

// operatorResult is the peak memory of a run with the operator key, and of a restart after it.
type operatorResult struct {
	peakUp, peakRestart mebibytes
	// labelled counts the machines that the operator key has served.
	labelled int
}

func (b *bench) measureOperator(ctx context.Context, at *site) error {
	if err := at.addOperator(ctx); err != nil {
		return err
	}

	p, err := at.start(b.binary)
	if err != nil {
		return err
	}

	defer p.Stop()

	if _, err = await(ctx, p, at.journal.lastPatch); err != nil {
		return err
	}

	if err = at.bringUp(ctx); err != nil {
		return err
	}

	if b.operator.peakUp, err = p.settle(ctx); err != nil {
		return err
	}

	p.Stop()

	if b.operator.peakRestart, err = at.restart(ctx, b.binary); err != nil {
		return err
	}

	labels, err := at.omni.State().List(ctx, omni.NewMachineLabels("").Metadata())
	b.operator.labelled = len(labels.Items)
	b.progress("with the operator key: %.0f MiB with all up, %.0f MiB in a restart", b.operator.peakUp, b.operator.peakRestart)

	return err
}

// addOperator puts the machines in clusters, adds the patches of others, and has the binary start with an operator key.
func (s *site) addOperator(ctx context.Context) error {
	var all []resource.Resource

	for i, machine := range s.machines {
		cluster := omni.NewCluster(clusterOf(i))
		cluster.TypedSpec().Value.TalosVersion = talosVersion

		set := omni.NewMachineSet(omni.ControlPlanesResourceID(clusterOf(i)))
		set.Metadata().Labels().Set(omni.LabelCluster, clusterOf(i))

		if i%machinesPerSet == 0 {
			all = append(all, cluster, set)
		}

		status := omni.NewMachineStatus(sandbox.MachineUUID(machine))
		status.TypedSpec().Value.TalosVersion = "v" + talosVersion

		all = append(all, status, omni.NewMachineSetNode(status.Metadata().ID(), set))
	}

	for i := range othersPatches {
		patch := omni.NewConfigPatch(fmt.Sprintf("500-manifests-%02d", i))
		patch.Metadata().Labels().Set(omni.LabelCluster, clusterOf(0))

		if err := patch.TypedSpec().Value.SetUncompressedData(inlineManifest()); err != nil {
			return err
		}

		all = append(all, patch)
	}

	for _, res := range all {
		if err := s.omni.State().Create(ctx, res); err != nil {
			return err
		}
	}

	key, err := s.omni.NewKey(ctx, "operator", sandbox.RoleOperator, 0)
	if err != nil {
		return err
	}

	s.flags = []string{"--omni-operator-key-file", s.path("operator.key")}

	return os.WriteFile(s.path("operator.key"), []byte(key.Encoded), 0o600)
}

// inlineManifest is random, so that compression gains little.
func inlineManifest() []byte {
	var text strings.Builder

	text.WriteString("cluster:\n  inlineManifests:\n    - name: large\n      contents: |\n")

	for text.Len() < othersPatchSize {
		fmt.Fprintf(&text, "        # %s%s%s\n", rand.Text(), rand.Text(), rand.Text())
	}

	return []byte(text.String())
}
