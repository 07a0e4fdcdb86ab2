// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"golang.org/x/sync/semaphore"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// poller asks machines for their peers in the background, so that a dead one holds up no report.
type poller struct {
	ctx   context.Context
	ask   func(ctx context.Context, cluster, machine string) (Peers, error)
	calls *semaphore.Weighted
	// answered signals that a machine has answered, or has failed to.
	answered chan struct{}
	answers  map[resource.ID]peerAnswer
	asking   map[resource.ID]bool
	mu       sync.Mutex
}

func newPoller(ctx context.Context, ask func(context.Context, string, string) (Peers, error)) *poller {
	return &poller{
		ctx: ctx, ask: ask, calls: semaphore.NewWeighted(peerCalls), answered: make(chan struct{}, 1),
		answers: map[resource.ID]peerAnswer{}, asking: map[resource.ID]bool{},
	}
}

// last returns a machine's last answer at once, and asks again if that is older than the interval.
func (p *poller) last(cluster, machine string, interval time.Duration) peerAnswer {
	p.mu.Lock()
	defer p.mu.Unlock()

	if !p.asking[machine] && time.Since(p.answers[machine].at) >= interval {
		p.asking[machine] = true

		go p.poll(cluster, machine)
	}

	return p.answers[machine]
}

func (p *poller) poll(cluster, machine string) {
	if p.calls.Acquire(p.ctx, 1) != nil {
		return
	}

	defer p.calls.Release(1)

	peers, err := p.ask(p.ctx, cluster, machine)
	if p.ctx.Err() != nil {
		return
	}

	p.mu.Lock()
	defer p.mu.Unlock()

	peers.AskedAt = time.Now()
	p.answers[machine] = peerAnswer{at: peers.AskedAt, peers: peers, err: err}

	delete(p.asking, machine)

	select {
	case p.answered <- struct{}{}:
	default:
	}
}

// forget drops the answers that nobody has wanted renewed.
func (p *poller) forget(olderThan time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()

	maps.DeleteFunc(p.answers, func(machine resource.ID, answer peerAnswer) bool {
		return !p.asking[machine] && time.Since(answer.at) > olderThan
	})
}

// addPolledPeers is addPeers with the answers that are at hand.
func (r *Reader) addPolledPeers(machines []*subject) {
	interval := peerInterval(len(machines))
	r.peers = make(map[resource.ID]peerAnswer, len(machines))

	for _, s := range machines {
		r.peers[s.UUID] = r.poller.last(s.Cluster, s.UUID, interval)
		s.judgePeers(r.peers[s.UUID])

		if link := s.LinkNamed(resources.LinkPeersUp); link.Reason == ReasonPeersNotAsked {
			link.Message, link.Cure = "the machine has not yet answered for its peers", "Wait a moment."
		}
	}

	r.poller.forget(interval + time.Minute)
}
