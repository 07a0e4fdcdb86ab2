// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package dns keeps host names resolved in the background, so that a slow name holds up nobody.
package dns

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/siderolabs/gen/xslices"
)

const (
	// A new or changed name is looked up again soon, as a cloud load balancer's records take a while to settle.
	firstInterval = time.Second
	maxInterval   = 30 * time.Second
	lookupTimeout = 10 * time.Second
	// A name that nobody has asked for in this long is forgotten, and its users, if any, are told to ask again.
	idleLimit = time.Hour
)

// Resolver resolves the names that it is asked for, until its context ends.
type Resolver struct {
	ctx      context.Context //nolint:containedctx // lookups outlive the reconcile that asks for them
	dns      *net.Resolver
	onChange func(name string)
	names    map[string]*entry
	mu       sync.Mutex
}

type entry struct {
	asked  time.Time
	answer Answer
}

// New returns a resolver that calls onChange when Lookup should be called again for a name.
func New(ctx context.Context, dns *net.Resolver, onChange func(name string)) *Resolver {
	return &Resolver{ctx: ctx, dns: dns, onChange: onChange, names: map[string]*entry{}}
}

// Lookup returns what is known of a name, without waiting.
func (r *Resolver) Lookup(name string) Answer {
	r.mu.Lock()
	defer r.mu.Unlock()

	known, ok := r.names[name]
	if !ok {
		known = &entry{answer: Answer{Pending: true}}
		r.names[name] = known

		go r.follow(name, known)
	}

	known.asked = time.Now()

	return known.answer
}

func (r *Resolver) follow(name string, known *entry) {
	for interval := firstInterval; ; interval = min(2*interval, maxInterval) {
		addrs, failure := r.query(name)
		if r.ctx.Err() != nil {
			return
		}

		changed, forgotten := r.record(name, known, addrs, failure)
		if changed || forgotten {
			interval = firstInterval

			r.onChange(name)
		}

		if forgotten {
			return
		}

		select {
		case <-r.ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}

func (r *Resolver) record(name string, known *entry, addrs []netip.Addr, failure string) (changed, forgotten bool) {
	r.mu.Lock()
	defer r.mu.Unlock()

	if time.Since(known.asked) > idleLimit {
		delete(r.names, name)

		return false, true
	}

	last := known.answer
	if failure != "" {
		addrs = last.Addresses
	}

	known.answer = Answer{Addresses: addrs, Failure: failure}

	return last.Pending || last.Failure != failure || !slices.Equal(last.Addresses, addrs), false
}

// query words a failure without the server and the source port, which differ from one try to the next.
func (r *Resolver) query(name string) ([]netip.Addr, string) {
	ctx, cancel := context.WithTimeout(r.ctx, lookupTimeout)
	defer cancel()

	// One family at a time: asked for both, Go reports success when one of them has failed, which would withdraw its addresses.
	var addrs []netip.Addr

	for _, network := range []string{"ip4", "ip6"} {
		found, err := r.dns.LookupNetIP(ctx, network, name)

		dnsErr, isDNS := errors.AsType[*net.DNSError](err)
		if isDNS && !dnsErr.IsNotFound && (network == "ip4" || len(addrs) == 0 || r.hadIPv6(name)) {
			return nil, "the DNS server failed or did not answer"
		}

		addrs = append(addrs, xslices.Map(found, netip.Addr.Unmap)...)
	}

	if len(addrs) == 0 {
		return nil, NoSuchHost
	}

	slices.SortFunc(addrs, netip.Addr.Compare)

	return slices.Compact(addrs), ""
}

// hadIPv6 lets a name work behind a DNS server that fails all AAAA queries.
func (r *Resolver) hadIPv6(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()

	return slices.ContainsFunc(r.names[name].answer.Addresses, netip.Addr.Is6)
}

// NoSuchHost is the Failure of a name that DNS says does not exist.
const NoSuchHost = "no such host"

// Answer is what is known of a host name.
type Answer struct {
	// Addresses are those of the last lookup that succeeded.
	Addresses []netip.Addr
	// Failure says why the last lookup failed, if it did.
	Failure string
	// Pending is true until the first lookup has ended.
	Pending bool
}
