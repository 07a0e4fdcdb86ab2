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
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
)

type notices chan wake.Topic

func (notices) Await(wake.Topic, string)  {}
func (n notices) Notify(topic wake.Topic) { n <- topic }

func TestTheLastAnswerStandsWhenOneFamilyFails(t *testing.T) {
	t.Parallel()

	server, err := dnsserver.Start()
	require.NoError(t, err)
	t.Cleanup(server.Close)

	const name = "lb.example.net"

	both := []netip.Addr{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("2001:db8::1")}
	changed := make(notices, 10)
	lookup := dns.New(t.Context(), server.Resolver(), changed).For("machine")

	next := func() dns.Answer {
		select {
		case <-changed:
		case <-time.After(time.Minute):
			require.Fail(t, "the answer did not change")
		}

		return lookup(name)
	}

	server.Set(name, dnsserver.Record{Addresses: both[:1], FailIPv6: true})
	assert.True(t, lookup(name).Pending)
	assert.Equal(t, dns.Answer{Addresses: both[:1], IPv6Unknown: true}, next(), "a server that never answers AAAA")

	server.Set(name, dnsserver.Record{Addresses: both})
	assert.Equal(t, dns.Answer{Addresses: both}, next())

	server.Set(name, dnsserver.Record{Addresses: both, FailIPv6: true})
	assert.Equal(t, dns.Answer{Addresses: both, Failure: "the DNS server failed or did not answer"}, next())

	server.Set(name, dnsserver.Record{})
	assert.Equal(t, dns.Answer{Addresses: both, Failure: "no such host"}, next())
}
