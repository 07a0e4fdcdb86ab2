// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package snapshot

import (
	"context"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Operator is what we write with the operator key, and the clusters that it is for. Each map is by ID.
type Operator struct {
	MachineSets map[resource.ID]*omni.MachineSet
	// Patches are those whose IDs start as our clusters' patches do, whoever wrote them.
	Patches  map[resource.ID]*omni.ConfigPatch
	Clusters map[resource.ID]*omni.Cluster
	Labels   map[resource.ID]*omni.MachineLabels
}

// ReadOperator takes a Reader's key.
func ReadOperator(ctx context.Context, from *Mirror) (o Operator, err error) {
	if o.MachineSets, err = load(ctx, from, omni.NewMachineSet(""), filter{}); err != nil {
		return o, err
	}

	if o.Patches, err = load(ctx, from, omni.NewConfigPatch(""), withIDPrefix(resources.ClusterPatchID(""))); err != nil {
		return o, err
	}

	// After the patches, so that one whose cluster is not among these has outlived it.
	if o.Clusters, err = load(ctx, from, omni.NewCluster(""), filter{}); err != nil {
		return o, err
	}

	o.Labels, err = load(ctx, from, omni.NewMachineLabels(""), filter{})

	return o, err
}

// ClusterOf returns the cluster of a MachineSet, or nothing.
func (o Operator) ClusterOf(machineSet string) string {
	if set := o.MachineSets[machineSet]; set != nil {
		return Label(set, omni.LabelCluster)
	}

	return ""
}
