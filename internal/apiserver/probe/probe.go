// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package probe finds out in the background which addresses have a TLS server, so that a dead one holds up nobody.
package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	steadyInterval = 3 * time.Second
	// confirmInterval follows a failure that is no verdict yet.
	confirmInterval = time.Second
	timeout         = 2 * time.Second
	// failuresToCount in a row make a verdict: one lost packet or one busy moment must not take a server out.
	failuresToCount = 3
	maxInFlight     = 128
)

// Result is what is known of a target.
type Result struct {
	// Certificate is the last one that the target showed, or nil. It is not verified.
	Certificate *x509.Certificate
	Verdict     resources.ProbeResult
}

// Prober probes groups of targets until its context ends.
type Prober struct {
	ctx      context.Context //nolint:containedctx // probes outlive the reconcile that asks for them
	onChange func(group string)
	groups   map[string]map[netip.AddrPort]*target
	slots    chan struct{}
	mu       sync.Mutex
}

type target struct {
	stop     context.CancelFunc
	result   Result
	failures int
}

// New returns a prober that calls onChange when Follow would return something else for a group.
func New(ctx context.Context, onChange func(group string)) *Prober {
	return &Prober{ctx: ctx, onChange: onChange, groups: map[string]map[netip.AddrPort]*target{}, slots: make(chan struct{}, maxInFlight)}
}

// Follow makes these the targets of a group, and returns what is known of them without waiting.
func (p *Prober) Follow(group string, addrs []netip.AddrPort) map[netip.AddrPort]Result {
	p.mu.Lock()
	defer p.mu.Unlock()

	targets := p.groups[group]
	if targets == nil {
		targets = map[netip.AddrPort]*target{}
	}

	for addr, old := range targets {
		if !slices.Contains(addrs, addr) {
			old.stop()
			delete(targets, addr)
		}
	}

	results := make(map[netip.AddrPort]Result, len(addrs))

	for _, addr := range addrs {
		if targets[addr] == nil {
			ctx, stop := context.WithCancel(p.ctx)
			targets[addr] = &target{stop: stop}

			go p.follow(ctx, group, addr, targets[addr])
		}

		results[addr] = targets[addr].result
	}

	if p.groups[group] = targets; len(targets) == 0 {
		delete(p.groups, group)
	}

	return results
}

func (p *Prober) follow(ctx context.Context, group string, addr netip.AddrPort, t *target) {
	for {
		select {
		case <-ctx.Done():
			return
		case p.slots <- struct{}{}:
		}

		seen := handshake(ctx, addr)

		<-p.slots

		if ctx.Err() != nil {
			return
		}

		p.mu.Lock()
		changed, next := t.record(seen)
		p.mu.Unlock()

		if changed {
			p.onChange(group)
		}

		select {
		case <-ctx.Done():
			return
		case <-time.After(next):
		}
	}
}

// record takes in one probe, and says when the next is due.
func (t *target) record(seen Result) (changed bool, next time.Duration) {
	before := t.result

	switch {
	case seen.Verdict == resources.ProbeAnswers:
		t.result, t.failures = seen, 0
	case seen.Verdict == before.Verdict:
		t.failures = 0
	case t.failures+1 < failuresToCount:
		t.failures++

		return false, confirmInterval
	default:
		t.result.Verdict, t.failures = seen.Verdict, 0
	}

	return before.Verdict != t.result.Verdict || !before.Certificate.Equal(t.result.Certificate), steadyInterval
}

// handshake goes further than a TCP connection, which a VM's user-space network stack may accept in the name of a dead guest.
// It goes no further, as Talos's API servers answer no request without credentials.
func handshake(ctx context.Context, addr netip.AddrPort) Result {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr.String())
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) {
		return Result{Verdict: resources.ProbeRefuses}
	} else if err != nil {
		return Result{Verdict: resources.ProbeUnreachable}
	}

	client := tls.Client(conn, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // nothing is sent, and we do not have the cluster's CA

	defer client.Close() //nolint:errcheck // the verdict is in

	if client.HandshakeContext(ctx) != nil {
		return Result{Verdict: resources.ProbeRefuses}
	}

	return Result{Verdict: resources.ProbeAnswers, Certificate: client.ConnectionState().PeerCertificates[0]}
}
