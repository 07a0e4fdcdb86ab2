// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package dns

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/dnsserver"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
)

func TestAForgottenNameDoesNotPassForOneWithoutIPv6(t *testing.T) {
	t.Parallel()

	server, err := dnsserver.Start()
	require.NoError(t, err)
	t.Cleanup(server.Close)

	const name = "lb.example.net"

	both := []netip.Addr{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("2001:db8::1")}
	r := New(t.Context(), server.Resolver(), wake.New("test"))

	server.Set(name, dnsserver.Record{Addresses: both})
	require.Eventually(t, func() bool { return len(r.lookup(name).Addresses) == 2 }, time.Minute, 10*time.Millisecond)

	server.Set(name, dnsserver.Record{Addresses: both, FailIPv6: true})

	r.mu.Lock()
	r.names[name].asked = time.Now().Add(-idleLimit - time.Second)
	r.mu.Unlock()

	require.Eventually(t, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()

		return r.names[name] == nil
	}, time.Minute, 10*time.Millisecond)

	require.Eventually(t, func() bool { return !r.lookup(name).Pending }, time.Minute, 10*time.Millisecond)
	assert.Equal(t, Answer{Addresses: both[:1], IPv6Unknown: true}, r.lookup(name), "which lets a held IPv6 endpoint stand")
}
