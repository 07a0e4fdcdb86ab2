// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"net"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var errStreamCut = status.Error(codes.Unavailable, "the stream was cut")

// Stop takes the server down: connections drop and new ones are turned away. The state and the address are kept.
func (o *Omni) Stop() {
	o.listener.setDown(true)
	o.listener.dropConnections()
}

// Resume brings the server back after Stop.
func (o *Omni) Resume() {
	o.listener.setDown(false)
}

// CutStreams ends every open stream with an error, as a proxy's timeout does. Connections stay.
func (o *Omni) CutStreams() {
	for _, cancel := range o.streams.all() {
		(*cancel)(errStreamCut)
	}
}

// gate is a listener that can play dead without giving up its port, which another test might take.
type gate struct {
	net.Listener

	accepted []net.Conn
	mu       sync.Mutex
	down     bool
}

func (g *gate) Accept() (net.Conn, error) {
	for {
		conn, err := g.Listener.Accept()
		if err != nil {
			return nil, err
		}

		if g.admit(conn) {
			return conn, nil
		}

		conn.Close() //nolint:errcheck // The peer is being turned away.
	}
}

func (g *gate) admit(conn net.Conn) bool {
	g.mu.Lock()
	defer g.mu.Unlock()

	if !g.down {
		g.accepted = append(g.accepted, conn)
	}

	return !g.down
}

func (g *gate) setDown(down bool) {
	g.mu.Lock()
	defer g.mu.Unlock()

	g.down = down
}

func (g *gate) dropConnections() {
	g.mu.Lock()
	defer g.mu.Unlock()

	for _, conn := range g.accepted {
		conn.Close() //nolint:errcheck // It may have been closed already.
	}

	g.accepted = nil
}
