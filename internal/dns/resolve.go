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
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/wake"
)

const (
	// A new or changed name is looked up again soon, as a cloud load balancer's records take a while to settle.
	firstInterval = time.Second
	maxInterval   = 30 * time.Second
	lookupTimeout = 10 * time.Second
	// A name that nobody has asked for in this long is forgotten, and its users, if any, are told to ask again.
	idleLimit = time.Hour
)

// The failures of a lookup. They leave out the server and the source port, which differ from one try to the next.
const (
	NoSuchHost    = "no such host"
	ServerFailure = "the DNS server failed or did not answer"
)

// Answer is what is known of a host name.
type Answer struct {
	// Addresses are those of the last lookup that succeeded.
	Addresses []netip.Addr
	// Failure says why the last lookup failed, if it did.
	Failure string
	// IPv6Unknown means that only the A query has been answered, so the name may have IPv6 addresses too.
	IPv6Unknown bool
	// Pending is true until the first lookup has ended.
	Pending bool
}

// Waker tells those who have asked for a name that they should ask again.
type Waker interface {
	Await(wake.Topic, resource.ID)
	Notify(wake.Topic)
}

// Resolver resolves the names that it is asked for, until its context ends.
type Resolver struct {
	ctx   context.Context //nolint:containedctx // lookups outlive the reconcile that asks for them
	dns   *net.Resolver
	waker Waker
	names map[string]*entry
	mu    sync.Mutex
}

type entry struct {
	asked  time.Time
	answer Answer
}

// New returns a resolver.
func New(ctx context.Context, dns *net.Resolver, waker Waker) *Resolver {
	return &Resolver{ctx: ctx, dns: dns, waker: waker, names: map[string]*entry{}}
}

// For returns a function that tells what is known of a name, without waiting. The ID is woken when that changes.
func (r *Resolver) For(id resource.ID) func(name string) Answer {
	return func(name string) Answer {
		r.waker.Await(topicOf(name), id)

		return r.lookup(name)
	}
}

func topicOf(name string) wake.Topic {
	return wake.Topic("host " + name)
}

func (r *Resolver) lookup(name string) Answer {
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
		answer := r.query(name)
		if r.ctx.Err() != nil {
			return
		}

		changed, forgotten := r.record(name, known, answer)
		if changed || forgotten {
			interval = firstInterval

			r.waker.Notify(topicOf(name))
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

func (r *Resolver) record(name string, known *entry, answer Answer) (changed, forgotten bool) {
	r.mu.Lock()
	defer r.mu.Unlock()

	if time.Since(known.asked) > idleLimit {
		delete(r.names, name)

		return false, true
	}

	last := known.answer

	// A name works behind a DNS server that fails all AAAA queries, but one that has had such addresses does not lose them to it.
	if answer.IPv6Unknown && slices.ContainsFunc(last.Addresses, netip.Addr.Is6) {
		answer = Answer{Failure: ServerFailure}
	}

	if answer.Failure != "" {
		answer.Addresses, answer.IPv6Unknown = last.Addresses, last.IPv6Unknown
	}

	known.answer = answer

	return !reflect.DeepEqual(last, answer), false
}

// query asks for one family at a time: asked for both, Go reports success when one of them has failed, which would withdraw its addresses.
func (r *Resolver) query(name string) Answer {
	ctx, cancel := context.WithTimeout(r.ctx, lookupTimeout)
	defer cancel()

	var answer Answer

	for _, network := range []string{"ip4", "ip6"} {
		found, err := r.dns.LookupNetIP(ctx, network, name)

		if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && !dnsErr.IsNotFound {
			if len(answer.Addresses) == 0 {
				return Answer{Failure: ServerFailure}
			}

			answer.IPv6Unknown = true
		}

		answer.Addresses = append(answer.Addresses, xslices.Map(found, netip.Addr.Unmap)...)
	}

	if len(answer.Addresses) == 0 {
		return Answer{Failure: NoSuchHost}
	}

	slices.SortFunc(answer.Addresses, netip.Addr.Compare)
	answer.Addresses = slices.Compact(answer.Addresses)

	return answer
}
