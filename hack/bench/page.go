// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/guests"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

const maxFirstPage = 2 * time.Second

// pageResult has the times from the start of `ui` to an overview with all machines, and to one that has the peers of all too.
type pageResult struct {
	first, peers time.Duration
}

// measurePage has each machine run its patch in a cluster, so that all configs are read and all machines asked.
func (b *bench) measurePage(ctx context.Context, at *site) (err error) {
	p, _, err := b.expose(ctx, at)
	if p != nil {
		defer p.Stop()
	}

	if err != nil {
		return err
	}

	if err = at.bringUp(ctx); err != nil {
		return err
	}

	if _, err = p.settle(ctx); err != nil {
		return err
	}

	talos, err := guests.Start(ctx, at.omni)
	if err != nil {
		return err
	}

	defer func() { err = errors.Join(err, talos.Close()) }()

	machines := make([]guests.Machine, len(at.machines))
	for i, id := range at.machines {
		machines[i] = guests.Machine{UUID: sandbox.MachineUUID(id), Hostname: id, Cluster: clusterOf(i)}
	}

	if err = talos.Set(ctx, machines...); err != nil {
		return err
	}

	for run := range b.runs {
		result, err := at.openPage(ctx, b.binary)
		if err != nil {
			return err
		}

		b.pages = append(b.pages, result)
		b.progress("ui, run %d: the first page after %.2f s, all peers after %.2f s", run+1, result.first.Seconds(), result.peers.Seconds())
	}

	return nil
}

var printedURL = regexp.MustCompile(`(http://\S+)\n`)

// openPage asks for the overview as often as the page's own script does while it is loading.
func (s *site) openPage(ctx context.Context, binary string) (result pageResult, err error) {
	const pause = 175 * time.Millisecond

	key, err := s.omni.NewKey(ctx, "reader", sandbox.RoleReader, 0)
	if err != nil {
		return result, err
	}

	ui, err := s.startWith(key, binary, "ui", "--no-browser", "--listen", "127.0.0.1:0")
	if err != nil {
		return result, err
	}

	defer ui.Stop()

	for {
		if _, err = await(ctx, ui, time.After(pause)); err != nil {
			return result, err
		}

		page, err := overview(ctx, ui)
		if err != nil {
			return result, err
		}

		if !strings.Contains(page, `id="sets"`) {
			continue
		}

		if result.peers = time.Since(ui.started); result.first == 0 {
			result.first = result.peers
		}

		if strings.Contains(page, "<b>0</b> unknown") {
			if strings.Contains(page, "<b>0</b> ready") {
				return result, errors.New("no machine is ready, so the page did not do all its work")
			}

			return result, nil
		}
	}
}

// overview returns nothing until `ui` has printed its URL.
func overview(ctx context.Context, ui *product) (string, error) {
	log, err := os.ReadFile(ui.logFile)

	printed := printedURL.FindSubmatch(log)
	if printed == nil {
		return "", err
	}

	jar, _ := cookiejar.New(nil) //nolint:errcheck // it has no options to refuse

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, string(printed[1]), nil)
	if err != nil {
		return "", err
	}

	response, err := (&http.Client{Jar: jar}).Do(request)
	if err != nil {
		return "", err
	}

	page, err := io.ReadAll(response.Body)

	return string(page), errors.Join(err, response.Body.Close())
}

func pageRow(machines int, runs []pageResult) row {
	first := median(xslices.Map(runs, func(r pageResult) time.Duration { return r.first }))
	peers := median(xslices.Map(runs, func(r pageResult) time.Duration { return r.peers }))

	return row{
		fmt.Sprintf("%s machines in clusters: start of `ui` to the HTML of its overview", number(machines)),
		fmt.Sprintf("%.1f s; with the peers of all, %.1f s", first.Seconds(), peers.Seconds()),
		fmt.Sprintf("under %v s", maxFirstPage.Seconds()), first < maxFirstPage, first.Seconds(),
	}
}
