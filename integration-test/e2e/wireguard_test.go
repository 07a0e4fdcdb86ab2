// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build e2e && linux

package e2e_test

import (
	"crypto/ecdh"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/siderolabs/gen/xslices"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
)

// talosKubeSpanPort is fixed by Talos. It is not taken from the product, so that a wrong port there fails the tests.
const talosKubeSpanPort = 51820

var meshRange = netip.MustParsePrefix("100.64.0.0/24")

// peer stands in for a Talos machine's KubeSpan: wireguard-go on a host.
type peer struct {
	*host

	key    *ecdh.PrivateKey
	daemon *process.Process
	// meshAddress is its address inside the tunnels.
	meshAddress netip.Addr
}

func newPeer(t *testing.T, on lan) *peer {
	t.Helper()

	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	require.NoError(t, err)

	p := &peer{host: on.addHost(t), key: key}
	p.meshAddress = ranges{meshRange}.addresses(p.number)[0]
	p.start(t)

	return p
}

// newWorker returns a machine outside the host cluster that has never sent a packet.
func newWorker(t *testing.T) *peer {
	t.Helper()

	return newPeer(t, outsideLAN)
}

func (p *peer) start(t *testing.T) {
	t.Helper()

	dir := t.TempDir()

	daemon, err := process.Start(p.command("wireguard-go", "--foreground", p.device()), filepath.Join(dir, "log"))
	require.NoError(t, err)

	t.Cleanup(daemon.Stop)

	p.daemon = daemon

	keyFile := filepath.Join(dir, "key")
	require.NoError(t, os.WriteFile(keyFile, []byte(base64.StdEncoding.EncodeToString(p.key.Bytes())), 0o600))

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		require.NoError(t, daemon.Err())
		require.FileExists(t, "/run/wireguard/"+p.device()+".sock")

		_, err := output(p.command("wg", "set", p.device(), "private-key", keyFile, "listen-port", strconv.Itoa(talosKubeSpanPort)))
		require.NoError(t, err)
	}, patience, interval/10)

	p.ip(t, fmt.Sprintf("address add %s/%d dev %s", p.meshAddress, meshRange.Bits(), p.device()), "link set "+p.device()+" up")
}

// restart brings the peer back on a new host, with the same identity and no memory of other peers.
func (p *peer) restart(t *testing.T, on lan) {
	t.Helper()

	p.daemon.Stop()
	p.ip(t, "link set eth0 down")
	p.host = on.addHost(t)
	p.start(t)
}

// dial makes two peers known to each other, as discovery would. Only p learns an endpoint, so a tunnel proves that it works.
func (p *peer) dial(t *testing.T, other *peer, endpoint netip.AddrPort) {
	t.Helper()

	other.allow(t, p)
	p.allow(t, other, "endpoint", endpoint.String())
}

func (p *peer) allow(t *testing.T, other *peer, settings ...string) {
	t.Helper()

	allowed := xslices.Map(append([]netip.Addr{other.meshAddress}, other.addresses...), netip.Addr.String)
	args := []string{"wg", "set", p.device(), "peer", other.publicKey(), "allowed-ips", strings.Join(allowed, ",")}

	_, err := output(p.command(append(args, settings...)...))
	require.NoError(t, err)
}

// requireTunnel waits for a ping's reply through the tunnel, and checks that the tunnel runs through the endpoint.
func (p *peer) requireTunnel(t *testing.T, other *peer, endpoint netip.AddrPort) {
	t.Helper()

	p.awaitReply(t, other.meshAddress)

	require.NotEqual(t, "0", p.show(t, other, "latest-handshakes"))

	// WireGuard follows a peer that answers from elsewhere.
	require.Equal(t, endpoint.String(), p.show(t, other, "endpoints"))
}

// requireNoHandshake pings for long enough that WireGuard sends a second initiation, which it does after five seconds.
func (p *peer) requireNoHandshake(t *testing.T, other *peer) {
	t.Helper()

	_, err := p.ping(other.meshAddress, 8)
	require.ErrorContains(t, err, " 0 received")

	require.Equal(t, "0", p.show(t, other, "latest-handshakes"))
	require.Regexp(t, `^0\t[1-9]`, p.show(t, other, "transfer"), "the peer must have sent bytes, and received none")
	require.Equal(t, "(none)", other.show(t, p, "endpoints"), "an initiation reached the VM")
}

// show returns one field of `wg show` for another peer.
func (p *peer) show(t *testing.T, other *peer, field string) string {
	t.Helper()

	out, err := output(p.command("wg", "show", p.device(), field))
	require.NoError(t, err)

	_, rest, found := strings.Cut(out, other.publicKey()+"\t")
	require.True(t, found, "%s does not know %s", p.name, other.name)

	value, _, _ := strings.Cut(rest, "\n")

	return value
}

func (p *peer) device() string { return "wg" + strconv.Itoa(p.number) }

func (p *peer) publicKey() string {
	return base64.StdEncoding.EncodeToString(p.key.PublicKey().Bytes())
}
