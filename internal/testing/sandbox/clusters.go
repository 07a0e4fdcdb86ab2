// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"context"
	"slices"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/cosi/helpers"
	"github.com/siderolabs/omni/client/pkg/omni/resources"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"
)

// ClusterFinalizer is Omni's finalizer on a Cluster.
const ClusterFinalizer = "ClusterController"

// clusterController finishes a cluster's deletion: first its unowned machine sets and patches go, then the cluster.
type clusterController struct{}

func (clusterController) Name() string { return ClusterFinalizer }

func (clusterController) Settings() controller.QSettings {
	return controller.QSettings{
		Inputs: []controller.Input{
			{Namespace: resources.DefaultNamespace, Type: omni.ClusterType, Kind: controller.InputQPrimary},
			{Namespace: resources.DefaultNamespace, Type: omni.MachineSetType, Kind: controller.InputQMappedDestroyReady},
			{Namespace: resources.DefaultNamespace, Type: omni.ConfigPatchType, Kind: controller.InputQMappedDestroyReady},
		},
		Outputs: []controller.Output{
			{Type: omni.ClusterType, Kind: controller.OutputShared},
			{Type: omni.MachineSetType, Kind: controller.OutputShared},
			{Type: omni.ConfigPatchType, Kind: controller.OutputShared},
		},
	}
}

func (clusterController) MapInput(_ context.Context, _ *zap.Logger, _ controller.QRuntime, md controller.ReducedResourceMetadata) ([]resource.Pointer, error) {
	cluster, _ := md.Labels().Get(omni.LabelCluster)

	return []resource.Pointer{omni.NewCluster(cluster).Metadata()}, nil
}

func (clusterController) Reconcile(ctx context.Context, _ *zap.Logger, r controller.QRuntime, ptr resource.Pointer) error {
	cluster, err := safe.ReaderGetByID[*omni.Cluster](ctx, r, ptr.ID())
	if err != nil {
		return ignoreNotFound(err)
	}

	if cluster.Metadata().Phase() == resource.PhaseRunning {
		return r.AddFinalizer(ctx, ptr, ClusterFinalizer)
	}

	if cluster.Metadata().Finalizers().Empty() {
		return ignoreNotFound(r.Destroy(ctx, ptr, controller.WithOwner("")))
	}

	var unowned []resource.Pointer

	for _, kind := range []resource.Kind{omni.NewMachineSet("").Metadata(), omni.NewConfigPatch("").Metadata()} {
		list, listErr := r.List(ctx, kind, state.WithLabelQuery(resource.LabelEqual(omni.LabelCluster, ptr.ID())))
		if listErr != nil {
			return listErr
		}

		for _, part := range list.Items {
			if part.Metadata().Owner() == "" {
				unowned = append(unowned, part.Metadata())
			}
		}
	}

	if gone, err := helpers.TeardownAndDestroyAll(ctx, r, slices.Values(unowned), controller.WithOwner("")); err != nil || !gone {
		return err
	}

	return r.RemoveFinalizer(ctx, ptr, ClusterFinalizer)
}
