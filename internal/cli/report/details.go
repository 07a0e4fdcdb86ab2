// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"context"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/internal/installation"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Details are what a report was made from. Their text has not been made printable, and they must not be changed.
type Details struct {
	// Members are the machines of all clusters, by UUID, unless the key is Denied them.
	Members       map[resource.ID]*snapshot.Member
	Denied        bool
	Installations []Installation
	// PeerInterval is how often the report's machines are asked.
	PeerInterval time.Duration

	poller *poller
}

// Installation is all that one provider's controller holds.
type Installation struct {
	*snapshot.Snapshot

	// Controller is nil if none has recorded itself. Heartbeat is its last, by this clock.
	Controller *resources.ControllerStatus
	Heartbeat  time.Time
	// Down is zero while the heartbeat lasts.
	Down resources.Condition
}

// PeersOf returns what any member last said, which is zero before its first answer. It may be called from any goroutine.
// The member is asked for as long as calls go on, as often as suits a cluster of that size.
func (d *Details) PeersOf(member *snapshot.Member, clusterSize int) (Peers, error) {
	answer := d.poller.last(member.Cluster(), member.Status.Metadata().ID(), peerInterval(clusterSize))

	return answer.peers, answer.err
}

func (r *Reader) details(ctx context.Context, from *snapshot.Mirror, snapshots []*snapshot.Snapshot) (*Details, error) {
	if !r.query.Live {
		return nil, nil //nolint:nilnil // they are optional
	}

	members, err := snapshot.ReadMembers(ctx, from)
	if err != nil && !isDenied(err) {
		return nil, err
	}

	details := &Details{Members: members, Denied: err != nil, PeerInterval: peerInterval(len(r.peers)), poller: r.poller}

	for _, taken := range snapshots {
		one, err := r.installation(ctx, from, taken)
		if err != nil {
			return nil, err
		}

		details.Installations = append(details.Installations, one)
	}

	return details, nil
}

func (r *Reader) installation(ctx context.Context, from *snapshot.Mirror, taken *snapshot.Snapshot) (one Installation, err error) {
	one.Snapshot = taken

	if one.Controller, err = snapshot.ReadController(ctx, from, taken.Provider); one.Controller == nil {
		return one, err
	}

	one.Down, err = r.judgeHeartbeat(ctx, one.Controller)

	if one.Heartbeat = installation.LastHeartbeat(one.Controller); r.clockAhead != nil {
		one.Heartbeat = one.Heartbeat.Add(-*r.clockAhead)
	}

	return one, err
}
