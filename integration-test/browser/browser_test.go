// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build browser

// Package browser_test drives the pages of `ui` in a real Chromium.
package browser_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
)

var screenshots = flag.String("screenshots", "", "write screenshots to this `directory`")

func TestMain(m *testing.M) { harness.Main(m) }

// tab is a browser with one page. The test fails if the page asks for anything elsewhere, breaks its content security policy, or throws.
type tab struct {
	ctx context.Context
	t   *testing.T
	env *harness.Env
	ui  *harness.UI
}

func newTab(t *testing.T, env *harness.Env, ui *harness.UI) *tab {
	t.Helper()

	// It resolves no name, so that nothing can leave loopback.
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WindowSize(1360, 900), chromedp.StartTimeout(harness.Timeout),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)

	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)

	var (
		faults []string
		mu     sync.Mutex
	)

	origin, _, _ := strings.Cut(ui.URL(""), "?")

	ctx, cancel = chromedp.NewContext(ctx, chromedp.WithListener(func(event any) {
		mu.Lock()
		defer mu.Unlock()

		switch event := event.(type) {
		case *network.EventRequestWillBeSent:
			if !strings.HasPrefix(event.Request.URL, origin) && !strings.HasPrefix(event.Request.URL, "data:") {
				faults = append(faults, "a request for "+event.Request.URL)
			}
		case *log.EventEntryAdded:
			if event.Entry.Source == log.EntrySourceSecurity {
				faults = append(faults, event.Entry.Text)
			}
		case *runtime.EventExceptionThrown:
			faults = append(faults, fmt.Sprint(event.ExceptionDetails.Text, event.ExceptionDetails.Exception))
		}
	}))

	t.Cleanup(func() {
		cancel()
		mu.Lock()
		defer mu.Unlock()

		assert.Empty(t, faults)
	})

	b := &tab{ctx: ctx, t: t, env: env, ui: ui}
	require.NoError(t, chromedp.Do(ctx), "install chromium")
	b.prefer("dark")

	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()

	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

func (b *tab) open(page string) {
	b.t.Helper()

	b.do(chromedp.Navigate(b.ui.URL(page)))
}

func (b *tab) press(keys string) {
	b.t.Helper()

	// As on a keyboard, the text goes with the key's way down, where a page can hold it back. The library would send it apart.
	for _, key := range keys {
		events := kb.Encode(key)
		down, up := events[0], events[len(events)-1]
		down.Text = events[1].Text

		for _, event := range []*input.DispatchKeyEventParams{down, up} {
			_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, *event)
			require.NoError(b.t, err)
		}
	}
}

func (b *tab) prefer(scheme string) {
	b.t.Helper()

	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	require.NoError(b.t, err)
}

func evaluate[T any](b *tab, expression string) T {
	b.t.Helper()

	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	require.NoError(b.t, err, expression)

	return value
}

// until waits for an expression to have a value. It cannot be evaluated while the tab goes to another page.
func (b *tab) until(expression, what string, holds func(string) bool) {
	b.t.Helper()

	b.env.Wait(expression+" to "+what, func() error {
		value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
		if err == nil && !holds(value) {
			return fmt.Errorf("it is %q", value)
		}

		return err
	})
}

func (b *tab) is(expression, want string) {
	b.t.Helper()

	b.until(expression, "be "+want, func(value string) bool { return value == want })
}

// shown is an expression for the visible text of all that a selector finds, with a bar between them.
func shown(selector string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.textContent.trim().replace(/\s+/g, " ")).join("|")`, selector)
}

func (b *tab) sees(selector string, texts ...string) {
	b.t.Helper()

	b.until(shown(selector), fmt.Sprintf("contain %q", texts), func(value string) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(value, text) })
	})
}

// tabTo presses Tab until the focus is on what the selector finds.
func (b *tab) tabTo(selector string) {
	b.t.Helper()

	for presses := 0; !evaluate[bool](b, fmt.Sprintf("document.activeElement.matches(%q)", selector)); presses++ {
		require.Less(b.t, presses, 60, "Tab does not lead to %s", selector)
		b.press("\t")
	}

	assert.Equal(b.t, "solid", evaluate[string](b, "getComputedStyle(document.activeElement).outlineStyle"), "the focus shows")
}

func (b *tab) screenshot(name string) {
	b.t.Helper()

	if *screenshots == "" {
		return
	}

	image, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	require.NoError(b.t, err)
	require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), image, 0o644))
}
