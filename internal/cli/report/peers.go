// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"golang.org/x/sync/errgroup"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/tunnel"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// peerCalls is how many machines are asked at once.
	peerCalls = 64
	// peerBudget is how long a report goes on asking further machines, so that many dead ones cannot hold it up.
	peerBudget = 15 * time.Second
)

// peerInterval is how long an answer stands. It grows with the machines, as each call is a line in Omni's audit log.
//
// Machines are asked and not watched, since a watch on one that has died stays silent, and would go on saying "up".
func peerInterval(machines int) time.Duration {
	return max(5*time.Second, time.Duration(machines)*60*time.Millisecond)
}

type peerAnswer struct {
	// at is zero for a machine that was not asked.
	at    time.Time
	err   error
	peers Peers
}

// addPeers asks the machines for their peers, unless their last answer still stands.
func (r *Reader) addPeers(ctx context.Context, machines []*subject) {
	if r.query.Live {
		r.addPolledPeers(machines)

		return
	}

	var calls errgroup.Group

	calls.SetLimit(peerCalls)

	start := time.Now()
	answers := make([]peerAnswer, len(machines))

	for i, s := range machines {
		if answers[i] = r.peers[s.UUID]; r.query.SkipPeers || start.Sub(answers[i].at) < peerInterval(len(machines)) {
			continue
		}

		calls.Go(func() error {
			answers[i] = peerAnswer{}

			if time.Since(start) < peerBudget {
				answers[i].at = start
				answers[i].peers, answers[i].err = r.askPeers(ctx, s.Cluster, s.UUID)
			}

			return nil
		})
	}

	calls.Wait() //nolint:errcheck // each answer keeps its own error

	r.peers = make(map[resource.ID]peerAnswer, len(machines))

	for i, s := range machines {
		r.peers[s.UUID] = answers[i]
		s.judgePeers(answers[i])
	}
}

func (r *Reader) askPeers(ctx context.Context, cluster, machine string) (Peers, error) {
	statuses, err := omnistate.ReadPeers(ctx, r.client, cluster, machine)
	if err != nil {
		return Peers{}, err
	}

	peers := Peers{Total: statuses.Len(), NotUp: []Peer{}}

	for status := range statuses.All() {
		spec := status.TypedSpec()
		peer := Peer{
			Name:     output.Printable(cmp.Or(spec.Label, status.Metadata().ID())),
			State:    spec.State.String(),
			Endpoint: cmp.Or(spec.Endpoint, spec.LastUsedEndpoint),
		}

		if spec.LastHandshakeTime.Unix() > 0 {
			peer.LastHandshake = spec.LastHandshakeTime.UTC().Truncate(time.Second)
		}

		if r.query.Live {
			peers.All = append(peers.All, peer)
		}

		if spec.State == kubespan.PeerStateUp {
			peers.Up++
		} else {
			peers.NotUp = append(peers.NotUp, peer)
		}
	}

	slices.SortStableFunc(peers.NotUp, func(a, b Peer) int { return cmp.Compare(a.Name, b.Name) })

	return peers, nil
}

// judgePeers decides whether the machine has a tunnel to every other machine of its cluster.
func (s *subject) judgePeers(answer peerAnswer) {
	var seen *tunnel.Peers

	if peers := answer.peers; !answer.at.IsZero() && answer.err == nil {
		s.Peers, seen = &peers, &tunnel.Peers{Total: peers.Total, NotUp: xslices.Map(peers.NotUp, func(peer Peer) string { return peer.Name })}
	}

	link := s.LinkNamed(resources.LinkPeersUp)

	switch link.State, link.Condition = s.cluster.JudgePeers(seen); {
	case link.State != resources.LinkUnknown:
	case answer.at.IsZero():
		link.hide(because(ReasonPeersNotAsked, "the machine was not asked for its peers"))
	case isDenied(answer.err):
		link.hide(because(ReasonAccessDenied, "this key may not read from the machine: %s", cause(answer.err)))
	default:
		link.hide(because(resources.ReasonMachineUnreachable, "the machine did not answer through Omni: %s", cause(answer.err)))
	}
}

// cause is an error's text without gRPC's wrapping.
func cause(err error) string {
	return grpcstatus.Convert(err).Message()
}
