// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubeserver

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
)

// Ports come from below the kernel's ephemeral range, so that no outgoing connection and no listener on port 0 can take one
// while its server is down.
const (
	firstPort    = 12000
	portCount    = 16000
	portAttempts = 100
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// reservePort finds a free TCP port on loopback, and keeps other Servers off it, in any process, until Stop.
// The lock is the UDP port of the same number, which the kernel releases however this process ends.
func (s *Server) reservePort() (netip.AddrPort, error) {
	var lastErr error

	for range portAttempts {
		address := netip.AddrPortFrom(loopback, uint16(firstPort+rand.IntN(portCount)))

		lock, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address))
		if err != nil {
			lastErr = err

			continue
		}

		s.portLocks = append(s.portLocks, lock)

		probe, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
		if err != nil {
			lastErr = err

			continue
		}

		return address, probe.Close()
	}

	return netip.AddrPort{}, fmt.Errorf("no free port on loopback in %d attempts: %w", portAttempts, lastErr)
}
