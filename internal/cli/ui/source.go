// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package ui

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/omni/resources/system"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	probeInterval = 2 * time.Second
	probeTimeout  = 5 * time.Second
)

// view is all that pages show. It is never changed once it is stored.
type view struct {
	// Report has no Details before the first has come.
	report.Report

	// Omni is the address of Omni's own UI.
	Omni *url.URL
	// Lost is why the report has not been current since LostAt. Refused means that it will not be again.
	Lost    error
	LostAt  time.Time
	Refused bool
}

// source keeps the view current.
type source struct {
	omni *client.Client
	view atomic.Pointer[view]
}

func newSource(omni *client.Client) *source {
	address, _ := url.Parse(omni.Endpoint()) //nolint:errcheck // the client has parsed it
	s := &source{omni: omni}

	s.view.Store(&view{Omni: &url.URL{Scheme: strings.Replace(address.Scheme, "grpc", "http", 1), Host: strings.TrimSuffix(address.Host, ":443")}})

	return s
}

// follow ends when Omni refuses the key, as each further try might open a browser for the login.
func (s *source) follow(ctx context.Context, provider resources.Provider) {
	reader := report.NewReader(s.omni, report.Query{Provider: provider, Live: true})

	for {
		err := s.followUntilBreak(ctx, reader)
		if ctx.Err() != nil {
			return
		}

		next := *s.view.Load()
		if next.Lost == nil {
			next.LostAt = time.Now()
		}

		next.Lost, next.Refused = err, report.IsRefusal(err)
		s.view.Store(&next)

		if next.Refused {
			output.Line(os.Stderr, "Omni does not take the key, so start again with one that it does: %v", err)

			return
		}

		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

func (s *source) followUntilBreak(ctx context.Context, reader *report.Reader) error {
	var probing sync.WaitGroup

	defer probing.Wait()

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	// Not before the first report, for which the user may have to log in.
	probe := sync.OnceFunc(func() { probing.Go(func() { stop(s.probe(ctx)) }) })

	for current, err := range reader.Follow(ctx) {
		if err != nil {
			return err
		}

		s.view.Store(&view{Report: current, Omni: s.view.Load().Omni})
		probe()
	}

	return context.Cause(ctx)
}

// probe returns once Omni has failed to answer. Watches alone stay silent for over a minute when packets are dropped, and for ever when the key expires.
func (s *source) probe(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(probeInterval):
		}

		bounded, cancel := context.WithTimeout(ctx, probeTimeout)
		_, err := s.omni.Omni().State().List(bounded, system.NewSysVersion(system.SysVersionID).Metadata())

		cancel()

		if err != nil {
			return fmt.Errorf("no answer from Omni: %v", err) //nolint:errorlint // whether it is a refusal, the next sign-in tells
		}
	}
}
