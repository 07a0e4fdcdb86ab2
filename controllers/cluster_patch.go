// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"fmt"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"github.com/siderolabs/gen/optional"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// clusterPatchController keeps the one patch that enables KubeSpan in a whole cluster: workers outside need it as much as our machines.
// The patch is owned, so that a template sync leaves it alone. So does the cluster's deletion, after which we remove it.
type clusterPatchController struct {
	*environment

	view  *kubespan.View
	waker *wake.Waker
}

// Name implements controller.QController.
func (c *clusterPatchController) Name() string {
	return "omni-kubespan.ClusterPatchController"
}

// Settings implements controller.QController. The patch's owner names the provider, so it is not written through the runtime.
func (c *clusterPatchController) Settings() controller.QSettings {
	kind := omni.NewCluster("").Metadata()

	return controller.QSettings{
		Inputs:      []controller.Input{{Namespace: kind.Namespace(), Type: kind.Type(), Kind: controller.InputQPrimary}, c.waker.Input()},
		Concurrency: optional.Some[uint](operatorWorkers),
	}
}

// MapInput implements controller.QController.
func (c *clusterPatchController) MapInput(
	_ context.Context, _ *zap.Logger, _ controller.QRuntime, md controller.ReducedResourceMetadata,
) ([]resource.Pointer, error) {
	return []resource.Pointer{omni.NewCluster(md.ID()).Metadata()}, nil
}

// Reconcile implements controller.QController.
func (c *clusterPatchController) Reconcile(ctx context.Context, _ *zap.Logger, _ controller.QRuntime, ptr resource.Pointer) error {
	change, needed := c.view.BeginChange(ptr.ID())
	if !needed {
		c.view.EndChange(ptr.ID(), nil)

		return nil
	}

	written, err := c.write(ctx, ptr.ID(), change)

	if omnistate.IsRace(err) || (err == nil && !written) {
		c.view.EndChange(ptr.ID(), nil)

		return controller.NewRequeueInterval(time.Second)
	}

	// Until the view has seen the write, machines would decide on a patch that is no more.
	if err == nil {
		c.logger.Info("cluster patch changed", zap.String("cluster", ptr.ID()),
			zap.Bool("exists", !change.Desired.IsEmpty()), zap.String("form", string(change.Desired.Form)))

		select {
		case <-change.Seen:
		case <-ctx.Done():
		}
	}

	c.view.EndChange(ptr.ID(), err)

	return err
}

// write reports false if it has to wait for Omni.
func (c *clusterPatchController) write(ctx context.Context, cluster resource.ID, change kubespan.Change) (bool, error) {
	if change.Stored != nil && (change.Desired.IsEmpty() || change.Stored.Metadata().Phase() == resource.PhaseTearingDown) {
		return c.remove(ctx, cluster, change)
	}

	data, err := change.Desired.Encode(change.Lowest)
	if err != nil {
		return false, err
	}

	patch := omni.NewConfigPatch(resources.ClusterPatchID(cluster))
	if change.Stored != nil {
		*patch.Metadata() = change.Stored.Metadata().Copy()
	}

	patch.Metadata().Labels().Set(omni.LabelCluster, cluster)
	patch.Metadata().Labels().Set(resources.LabelOwner, resources.LabelValue(string(c.provider)))
	patch.Metadata().Annotations().Set(omni.ConfigPatchName, "KubeSpan")
	patch.Metadata().Annotations().Set(omni.ConfigPatchDescription,
		fmt.Sprintf("Managed by omni-kubespan, read-only. Enables KubeSpan for the machines of %s and their peers; your own patches win.", c.provider))

	if err = patch.TypedSpec().Value.SetUncompressedData(data); err != nil {
		return false, err
	}

	if change.Stored == nil {
		err = c.writer().Create(ctx, patch)
	} else {
		err = c.writer().Update(ctx, patch)
	}

	if err != nil {
		return false, fmt.Errorf("failed to write the patch %s: %w", patch.Metadata().ID(), err)
	}

	return true, nil
}

func (c *clusterPatchController) remove(ctx context.Context, cluster resource.ID, change kubespan.Change) (bool, error) {
	// Our watch of clusters may be behind that of patches, if another replica has just served a new cluster.
	if change.ClusterAbsent {
		if found, err := omnistate.Find(ctx, c.operator, omni.NewCluster(cluster)); err != nil || found != nil {
			return false, err
		}
	}

	var err error

	switch md := change.Stored.Metadata(); {
	case md.Finalizers().Empty():
		err = c.writer().Destroy(ctx, md)
	case md.Phase() == resource.PhaseRunning:
		err = startTeardown(ctx, c.operator, change.Stored, state.WithUpdateOwner(md.Owner()))
	default:
		return false, nil
	}

	if err != nil {
		return false, fmt.Errorf("failed to remove the patch %s: %w", change.Stored.Metadata().ID(), err)
	}

	return true, nil
}

func (c *clusterPatchController) writer() *owned.State {
	return owned.New(c.operator, c.provider.ClusterPatchOwner())
}

// startTeardown tears down exactly this version of a resource. COSI's Teardown would take whichever Omni's lagging cache has.
func startTeardown(ctx context.Context, st state.State, res resource.Resource, opts ...state.UpdateOption) error {
	res = res.DeepCopy()
	res.Metadata().SetPhase(resource.PhaseTearingDown)

	return st.Update(ctx, res, opts...)
}
