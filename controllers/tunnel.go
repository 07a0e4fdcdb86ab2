// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/gen/containers"
	"github.com/siderolabs/gen/optional"
	talos "github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/tunnel"
)

// tunnelWorkers keep to the schedule while four in five calls time out.
const tunnelWorkers = 16

type (
	peerStatuses = safe.List[*talos.PeerStatus]
	peerReader   func(ctx context.Context, cluster, machine string) (peerStatuses, error)
)

// tunnelController follows whether each machine runs with its patch, and asks it for its peers in its turn. It writes nothing to Omni.
// Machines are asked and not watched, since a watch on one that has died stays silent.
type tunnelController struct {
	// machines has what Omni says, and machinesInput brings those for which that has changed.
	machines      *kubespan.TunnelIndex
	machinesInput controller.Input
	// readPeers is nil if no machine is to be asked.
	readPeers peerReader
	schedule  tunnel.Schedule
	turns     containers.ConcurrentMap[resource.ID, time.Time]
}

func (c *tunnelController) Name() string {
	return "omni-kubespan.TunnelController"
}

// The primary input finds the statuses of machines that went while the watches were down.
func (c *tunnelController) Settings() controller.QSettings {
	return controller.QSettings{
		Inputs:      []controller.Input{input(kubespan.NewTunnelStatus(""), controller.InputQPrimary), c.machinesInput},
		Outputs:     []controller.Output{{Type: kubespan.TunnelStatusType, Kind: controller.OutputExclusive}},
		Concurrency: optional.Some[uint](tunnelWorkers),
	}
}

func (c *tunnelController) MapInput(
	_ context.Context, _ *zap.Logger, _ controller.QRuntime, md controller.ReducedResourceMetadata,
) ([]resource.Pointer, error) {
	return []resource.Pointer{kubespan.NewTunnelStatus(md.ID()).Metadata()}, nil
}

func (c *tunnelController) Reconcile(ctx context.Context, logger *zap.Logger, r controller.QRuntime, ptr resource.Pointer) error {
	machine, count := c.machines.Of(ptr.ID())
	if count == 0 {
		c.turns.Remove(ptr.ID())

		return omnistate.Destroy(ctx, r, kubespan.NewTunnelStatus(ptr.ID()).Metadata())
	}

	now, answer := time.Now(), tunnel.Answer{Never: c.readPeers == nil}

	turn, scheduled := c.turns.Get(ptr.ID())
	due := scheduled && !now.Before(turn)

	if due || !scheduled {
		turn = c.schedule.Next(ptr.ID(), count, now, due)
		c.turns.Set(ptr.ID(), turn)
	}

	if due && !answer.Never && machine.RunsKubeSpan() {
		peers, err := c.readPeers(ctx, machine.Cluster.ID, ptr.ID())
		if err != nil {
			logger.Debug("the machine did not answer for its peers", zap.Error(err))
		}

		answer = machine.Cluster.AnswerOf(peers, err)
	}

	if err := safe.WriterModify(ctx, r, kubespan.NewTunnelStatus(ptr.ID()), func(status *kubespan.TunnelStatus) error {
		*status.TypedSpec() = status.TypedSpec().After(machine, answer, now, c.schedule.Grace())

		return nil
	}); err != nil {
		return err
	}

	// An interval of zero would ask for no requeue.
	return controller.NewRequeueInterval(max(time.Until(turn), time.Millisecond))
}
