// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build e2e && linux

package e2e_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
)

// These timers run 30 times as fast as the real ones.
const (
	speedUp = 30

	// Talos takes a peer for up until it has been silent for so long, and then gives each endpoint a turn.
	peerDownAfter = 275 * time.Second / speedUp
	endpointTurn  = 30 * time.Second / speedUp

	// The kernel forgets an unanswered UDP flow after so long, and with it a translation that was wrong.
	unansweredFlowTimeout = 30 * time.Second / speedUp
)

func speedUpConntrack(t *testing.T) {
	t.Helper()

	const setting = "/proc/sys/net/netfilter/nf_conntrack_udp_timeout"

	old, err := os.ReadFile(setting)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(setting, fmt.Append(nil, unansweredFlowTimeout.Seconds()), 0o644))

	t.Cleanup(func() { assert.NoError(t, os.WriteFile(setting, old, 0o644)) })
}

// tunnel is a worker's side of its tunnel to a VM. It pings without a break, and looks for the VM as Talos does.
type tunnel struct {
	worker *peer
	vm     *vm

	// endpoints are in the order in which discovery first saw them. It does not forget one for half an hour.
	endpoints []netip.AddrPort
	current   int
	dialedAt  time.Time

	pingLog string
}

func (s *site) startTunnel(worker *peer, v *vm) *tunnel {
	s.t.Helper()

	s.requireReachable(worker, v)

	tun := &tunnel{worker: worker, vm: v, pingLog: filepath.Join(s.t.TempDir(), "log")}

	ping, err := process.Start(worker.command("ping", "-n", "-D", "-i", "0.1", v.meshAddress.String()), tun.pingLog)
	require.NoError(s.t, err)

	s.t.Cleanup(ping.Stop)
	s.WaitTrue("the first reply", func() bool { return len(tun.replies(s.t)) > 0 })
	s.discover(tun)

	return tun
}

func (s *site) discover(tun *tunnel) {
	s.t.Helper()

	announced, err := harness.Announced(s.WaitPatch(tun.vm.request))
	require.NoError(s.t, err)

	for _, endpoint := range announced {
		if !slices.Contains(tun.endpoints, endpoint) {
			tun.endpoints = append(tun.endpoints, endpoint)
		}
	}
}

// rotate tries the next endpoint if the VM counts as down. A new endpoint alone is no reason to.
func (tun *tunnel) rotate(t *testing.T) {
	t.Helper()

	if tun.silence(t) > peerDownAfter && time.Since(tun.dialedAt) > endpointTurn {
		tun.current, tun.dialedAt = (tun.current+1)%len(tun.endpoints), time.Now()
		tun.worker.allow(t, tun.vm.peer, "endpoint", tun.endpoints[tun.current].String())
	}
}

type reply struct {
	at       time.Time
	sequence int
}

var replyLine = regexp.MustCompile(`(?m)^\[(\d+)\.(\d{6})\] \d+ bytes from .* icmp_seq=(\d+) `)

func (tun *tunnel) replies(t *testing.T) []reply {
	t.Helper()

	log, err := os.ReadFile(tun.pingLog)
	require.NoError(t, err)

	var replies []reply

	for _, match := range replyLine.FindAllStringSubmatch(string(log), -1) {
		microseconds, err := strconv.ParseInt(match[1]+match[2], 10, 64)
		require.NoError(t, err)

		sequence, err := strconv.Atoi(match[3])
		require.NoError(t, err)

		replies = append(replies, reply{at: time.UnixMicro(microseconds), sequence: sequence})
	}

	return replies
}

func (tun *tunnel) silence(t *testing.T) time.Duration {
	t.Helper()

	replies := tun.replies(t)

	return time.Since(replies[len(replies)-1].at)
}

// outage is the time between two replies with lost pings between them. A reply that is only late makes none.
type outage struct {
	from, to time.Time
	machine  string
}

func (o outage) String() string {
	const layout = "15:04:05.0"

	return fmt.Sprintf("%s from %s to %s", o.machine, o.from.Format(layout), o.to.Format(layout))
}

// outages returns those that have ended.
func (tun *tunnel) outages(t *testing.T) []outage {
	t.Helper()

	var outages []outage

	replies := tun.replies(t)

	for i, next := range replies[1:] {
		if last := replies[i]; next.sequence > last.sequence+1 {
			outages = append(outages, outage{machine: tun.vm.request, from: last.at, to: next.at})
		}
	}

	return outages
}
