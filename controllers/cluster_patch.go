// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/gen/optional"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// clusterPatchController keeps the one patch that enables KubeSpan in a whole cluster: workers outside need it as much as our machines.
// The patch is owned, so that a template sync leaves it alone. So does the cluster's deletion, after which we remove it.
type clusterPatchController struct {
	provider resources.Provider
	cfg      config.KubeSpan
	logger   *zap.Logger
	// clusters is asked whether a cluster is really gone.
	clusters omnistate.Reader
	// patches writes ConfigPatches, through limiter. Their owner names the provider, so they are no output of the runtime's.
	patches omnistate.Writer
	// unowned writes to a patch that has no owner.
	unowned omnistate.Writer
	limiter *throttle.Limiter
}

func (c *clusterPatchController) Name() string {
	return "omni-kubespan.ClusterPatchController"
}

func (c *clusterPatchController) Settings() controller.QSettings {
	return controller.QSettings{
		Inputs:      []controller.Input{input(kubespan.NewClusterSummary(""), controller.InputQPrimary)},
		Outputs:     []controller.Output{{Type: kubespan.PatchStatusType, Kind: controller.OutputExclusive}},
		Concurrency: optional.Some[uint](operatorWorkers),
	}
}

// No input is mapped.
func (c *clusterPatchController) MapInput(context.Context, *zap.Logger, controller.QRuntime, controller.ReducedResourceMetadata) ([]resource.Pointer, error) {
	return nil, nil
}

func (c *clusterPatchController) Reconcile(ctx context.Context, _ *zap.Logger, r controller.QRuntime, ptr resource.Pointer) error {
	cluster, err := kubespan.SpecOf(ctx, r, kubespan.NewClusterSummary(ptr.ID()))
	if err != nil {
		return err
	}

	status, err := kubespan.SpecOf(ctx, r, kubespan.NewPatchStatus(ptr.ID()))
	if err != nil || status.Changing(cluster) {
		return err
	}

	write, err := kubespan.ClusterPatchWrite(c.provider, cluster, c.cfg)
	if err == nil && write.Resource != nil {
		// After a write the status stands until the summary shows it, and that brings us back.
		if err = c.write(ctx, r, cluster, status, write); err == nil {
			return nil
		}
	}

	failure, result := c.outcome(ptr.ID(), status.Failure, err)

	return cmp.Or(setPatchStatus(ctx, r, ptr.ID(), kubespan.PatchStatusSpec{Failure: failure}), result)
}

// write makes the cluster's machines stand still, and then writes, unless one of them has moved first.
// In that case it returns a requeue.
func (c *clusterPatchController) write(
	ctx context.Context, r controller.QRuntime, cluster kubespan.Cluster, status kubespan.PatchStatusSpec, write kubespan.Write,
) error {
	// Our watch of clusters may be behind that of patches, if another replica has just served a new cluster.
	if cluster.Phase == kubespan.ClusterAbsent {
		if found, err := omnistate.Find(ctx, c.clusters, omni.NewCluster(cluster.ID)); err != nil || found != nil {
			return cmp.Or[error](err, controller.NewRequeueInterval(time.Second))
		}
	}

	desired := kubespan.ClusterPatch(cluster, c.cfg)
	status.Replacing, status.Form = cluster.Revision, desired.Form

	if err := setPatchStatus(ctx, r, cluster.ID, status); err != nil {
		return err
	}

	if now, err := kubespan.SpecOf(ctx, r, kubespan.NewClusterSummary(cluster.ID)); err != nil || now != cluster {
		return cmp.Or[error](err, controller.NewRequeueInterval(time.Second))
	}

	writer, what := c.patches, []zap.Field{zap.Bool("exists", !desired.IsEmpty()), zap.String("form", string(desired.Form))}
	if write.Unowned {
		writer, what = c.unowned, []zap.Field{zap.Bool("taken_back", true)}
	}

	if err := apply(ctx, writer, write); err != nil {
		return err
	}

	c.logger.With(zap.String("cluster", cluster.ID)).Info("cluster patch changed", what...)

	return nil
}

// outcome returns what the cluster's machines are told of an attempt that wrote nothing, and what the runtime is.
func (c *clusterPatchController) outcome(cluster resource.ID, before resources.Condition, err error) (resources.Condition, error) {
	refusal, throttled := errors.AsType[*throttle.Error](err)
	if err == nil {
		// The reason stays between two rounds of a fight, or every exposure would be rewritten in each.
		refusal = c.limiter.Engaged(omnistate.Describe(omni.NewConfigPatch(resources.ClusterPatchID(cluster)).Metadata()))
		throttled = refusal != nil
	}

	switch {
	case throttled:
		failure := resources.ReasonClusterPatchFailed.Because("%v", refusal)
		failure.Cure = resources.ReasonBackingOff.Because("").Cure

		return failure, controller.NewRequeueInterval(refusal.Wait)
	case err == nil:
		return resources.Condition{}, nil
	case errors.As(err, new(*controller.RequeueError)) || omnistate.IsRace(err):
		return before, controller.NewRequeueInterval(time.Second)
	default: // the text may differ on each try
		return cmp.Or(before, resources.ReasonClusterPatchFailed.Because("%v", err)), err
	}
}

// setPatchStatus works after a reconcile's time is up too: the machines must not stand still for a write that has failed.
func setPatchStatus(ctx context.Context, r controller.QRuntime, cluster resource.ID, spec kubespan.PatchStatusSpec) error {
	ctx = context.WithoutCancel(ctx)

	if spec == (kubespan.PatchStatusSpec{}) {
		return omnistate.Destroy(ctx, r, kubespan.NewPatchStatus(cluster).Metadata())
	}

	return safe.WriterModify(ctx, r, kubespan.NewPatchStatus(cluster), func(status *kubespan.PatchStatus) error {
		*status.TypedSpec() = spec

		return nil
	})
}
