// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package move

import (
	"cmp"
	"context"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
)

// Guest is what the operator key shows of a machine that moves.
type Guest struct {
	// Err says why its peers are not known.
	Err error
	// Unconfigurable says why a patch does not reach it now.
	Unconfigurable string
	Peers          []Peer
	// Visible means that there is a key with which to ask for its peers.
	Visible bool
}

// Peer is another machine of its cluster.
type Peer struct {
	LastHandshake time.Time
	Key, Name     string
	Up            bool
}

// Operator is the operator key's way into Omni. Each part is nil if there is none.
type Operator struct {
	State  state.State
	Client *client.Client
}

// Guest asks for the state of the machine that has the UUID.
func (o Operator) Guest(ctx context.Context, machine string) Guest {
	if o.State == nil || machine == "" {
		return Guest{}
	}

	status, err := omnistate.Find(ctx, o.State, omni.NewClusterMachineStatus(machine))
	if status == nil {
		return Guest{Err: err, Visible: err != nil && o.Client != nil}
	}

	guest := Guest{Visible: o.Client != nil}

	if _, locked := status.Metadata().Annotations().Get(omni.MachineLocked); locked {
		guest.Unconfigurable = "the machine or its cluster is locked, so it gets no new config"
	} else if !status.TypedSpec().Value.GetConfigUpToDate() {
		guest.Unconfigurable = "Omni has not applied the machine's latest config"
	}

	if !guest.Visible {
		return guest
	}

	cluster, _ := status.Metadata().Labels().Get(omni.LabelCluster)
	peers, err := omnistate.ReadPeers(ctx, o.Client, cluster, machine)

	for peer := range peers.All() {
		key, spec := peer.Metadata().ID(), peer.TypedSpec()
		guest.Peers = append(guest.Peers, Peer{
			Key: key, Name: cmp.Or(spec.Label, key), Up: spec.State == kubespan.PeerStateUp, LastHandshake: spec.LastHandshakeTime,
		})
	}

	guest.Err = err

	return guest
}

// Baseline returns whether any peer is up, and the keys of those that are not.
func (g Guest) Baseline() (anyUp bool, down []string) {
	for _, peer := range g.Peers {
		if !peer.Up {
			down = append(down, peer.Key)
		}
	}

	return len(down) < len(g.Peers), down
}
