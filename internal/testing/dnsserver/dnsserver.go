// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package dnsserver is a DNS server on loopback, so that tests of host names ask no other.
package dnsserver

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
)

// Record says how a name is answered. The zero value is "no such host".
type Record struct {
	Addresses []netip.Addr
	// FailIPv4 and FailIPv6 answer queries of that family with a server failure.
	FailIPv4, FailIPv6 bool
	// Silent answers nothing at all.
	Silent bool
}

// Server answers until Close.
type Server struct {
	conn    *net.UDPConn
	records map[string]Record
	mu      sync.Mutex
}

// Start starts a server that knows no name.
func Start() (*Server, error) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}

	s := &Server{conn: conn, records: map[string]Record{}}

	go s.serve()

	return s, nil
}

// Close stops the server.
func (s *Server) Close() {
	s.conn.Close() //nolint:errcheck // nothing depends on it
}

// Set changes the answer for a name.
func (s *Server) Set(name string, record Record) {
	s.mu.Lock()
	defer s.mu.Unlock()

	s.records[name] = record
}

// Resolver returns a resolver that sends every query here.
func (s *Server) Resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "udp", s.conn.LocalAddr().String())
	}}
}

func (s *Server) serve() {
	buf := make([]byte, 1500)

	for {
		n, from, err := s.conn.ReadFromUDPAddrPort(buf)
		if err != nil {
			return
		}

		var message dnsmessage.Message

		if message.Unpack(buf[:n]) != nil || len(message.Questions) != 1 || !s.answer(&message) {
			continue
		}

		if reply, err := message.Pack(); err == nil {
			s.conn.WriteToUDPAddrPort(reply, from) //nolint:errcheck // the client asks again
		}
	}
}

func (s *Server) answer(message *dnsmessage.Message) bool {
	s.mu.Lock()
	defer s.mu.Unlock()

	question := message.Questions[0]
	record := s.records[strings.TrimSuffix(question.Name.String(), ".")]
	header := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET}
	wantsIPv4 := question.Type == dnsmessage.TypeA

	message.Response, message.Authoritative, message.Additionals = true, true, nil

	switch {
	case (wantsIPv4 && record.FailIPv4) || (!wantsIPv4 && record.FailIPv6):
		message.RCode = dnsmessage.RCodeServerFailure

		return true
	case len(record.Addresses) == 0:
		message.RCode = dnsmessage.RCodeNameError
	}

	for _, addr := range record.Addresses {
		if addr.Is4() && wantsIPv4 {
			message.Answers = append(message.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: addr.As4()}})
		} else if addr.Is6() && !wantsIPv4 {
			message.Answers = append(message.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: addr.As16()}})
		}
	}

	return !record.Silent
}
