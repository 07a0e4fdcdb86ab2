// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package ui is the command that serves the report of `status` to a browser, as pages that are rendered here.
package ui

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/pkg/browser"
	"github.com/spf13/cobra"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
)

type options struct {
	omni      flags.Omni
	context   flags.Context
	listen    string
	noBrowser bool
}

// Command returns `ui`.
func Command() *cobra.Command {
	var f options

	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Show clusters, machines, tunnels and our resources in a browser, live",
		Long: `Serve live, read-only views of what status reports, and open them in a browser.

Like status, ui needs only Omni, with a service account key or else your omnictl context.
It listens on loopback only, and lets in only who has the URL that it prints.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context()) },
	}

	set := cmd.Flags()

	f.omni.Register(set)
	f.context.Register(set)
	set.StringVar(&f.listen, "listen", "127.0.0.1:8071", "loopback `host:port` to serve on; port 0 takes a free one")
	set.BoolVar(&f.noBrowser, "no-browser", false, "only print the URL")

	set.Lookup("id").Usage = "infra provider `ID` (default: from the key's name, else all that have machine requests)"

	return cmd
}

func (f *options) run(ctx context.Context) error {
	if host, _, err := net.SplitHostPort(f.listen); err != nil || !omniconn.IsLoopback(host) {
		return fmt.Errorf("--listen: %q is no host:port on loopback: write it as 127.0.0.1:8071, and come from elsewhere with `ssh -L`", f.listen)
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.listen)
	if err != nil {
		return fmt.Errorf("%w; give --listen another port, or 127.0.0.1:0 for a free one", err)
	}

	defer listener.Close() //nolint:errcheck // Serve may have closed it

	omni, provider, err := f.omni.Connect(ctx, f.context)
	if err != nil {
		return err
	}

	defer omni.Close() //nolint:errcheck // nothing was written

	var following sync.WaitGroup

	defer following.Wait()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	reports, guard := newSource(omni), newGuard()
	following.Go(func() { reports.follow(ctx, provider) })

	server := &http.Server{Handler: guard.protect(routes(reports)), ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { server.Close() }) //nolint:errcheck // Serve tells

	address := "http://" + listener.Addr().String() + "/?token=" + guard.token
	output.Line(os.Stdout, "Serving until Ctrl-C at %s", address)

	if !f.noBrowser {
		// Some openers return only when the browser ends.
		go func() {
			if err := browser.OpenURL(address); err != nil {
				output.Line(os.Stderr, "No browser could be started, so open that URL yourself: %v", err)
			}
		}()
	}

	if err = server.Serve(listener); errors.Is(err, http.ErrServerClosed) {
		return nil
	}

	return err
}
