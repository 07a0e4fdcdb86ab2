// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package dns_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/dns"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/dnsserver"
)

func TestTheLastAnswerStandsWhenOneFamilyFails(t *testing.T) {
	t.Parallel()

	server, err := dnsserver.Start()
	require.NoError(t, err)
	t.Cleanup(server.Close)

	const name = "lb.example.net"

	both := []netip.Addr{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("2001:db8::1")}
	changed := make(chan string, 10)
	resolver := dns.New(t.Context(), server.Resolver(), func(name string) { changed <- name })

	next := func() dns.Answer {
		select {
		case <-changed:
		case <-time.After(time.Minute):
			require.Fail(t, "the answer did not change")
		}

		return resolver.Lookup(name)
	}

	server.Set(name, dnsserver.Record{Addresses: both[:1], FailIPv6: true})
	assert.True(t, resolver.Lookup(name).Pending)
	assert.Equal(t, dns.Answer{Addresses: both[:1]}, next(), "a server that never answers AAAA")

	server.Set(name, dnsserver.Record{Addresses: both})
	assert.Equal(t, dns.Answer{Addresses: both}, next())

	server.Set(name, dnsserver.Record{Addresses: both, FailIPv6: true})
	assert.Equal(t, dns.Answer{Addresses: both, Failure: "the DNS server failed or did not answer"}, next())

	server.Set(name, dnsserver.Record{})
	assert.Equal(t, dns.Answer{Addresses: both, Failure: "no such host"}, next())
}
