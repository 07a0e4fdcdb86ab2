// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// UI is a running `ui`.
type UI struct {
	*Process

	printed *url.URL
}

// StartUI starts `ui` on a free port, with a key unless that is zero, and returns once it listens.
func (e *Env) StartUI(key sandbox.Key, flags ...string) *UI {
	e.t.Helper()

	if key.Encoded != "" {
		flags = append(flags, "--omni-api-endpoint", e.Endpoint, "--omni-service-account-key-file", e.WriteFile("ui-"+randomName()+".key", key.Encoded))
	}

	u := &UI{Process: e.Start(append([]string{"ui", "--no-browser", "--listen", "127.0.0.1:0"}, flags...)...)}
	u.WaitLog("token=")

	var err error

	u.printed, err = url.Parse(regexp.MustCompile(`http://\S+`).FindString(u.Logs()))
	require.NoError(e.t, err)

	return u
}

// URL returns the address of a page, such as "machine?id=cp-1", with the token.
func (u *UI) URL(page string) string {
	name, query, _ := strings.Cut(page, "?")

	return u.printed.JoinPath(name).String() + "&" + query
}

// Page returns a page's HTML.
func (u *UI) Page(page string) string {
	u.t.Helper()

	jar, err := cookiejar.New(nil)
	require.NoError(u.t, err)

	request, err := http.NewRequestWithContext(u.t.Context(), http.MethodGet, u.URL(page), nil)
	require.NoError(u.t, err)

	response, err := (&http.Client{Jar: jar}).Do(request)
	require.NoError(u.t, err)

	defer response.Body.Close() //nolint:errcheck // it was only read

	body, err := io.ReadAll(response.Body)
	require.NoError(u.t, err)
	require.Equal(u.t, http.StatusOK, response.StatusCode, "%s", body)

	return string(body)
}

// FirstLink returns the link that a machine's page names now: the first broken one, else the first unknown one. It is zero if there is none.
func (u *UI) FirstLink(machine string) resources.Link {
	u.t.Helper()

	page := u.Page("machine?id=" + url.QueryEscape(machine))
	field := func(name string) string {
		_, rest, _ := strings.Cut(page, ` id="first-`+name+`">`)
		text, _, _ := strings.Cut(rest, "<")

		return html.UnescapeString(text)
	}

	return resources.Link{
		Name: resources.LinkName(field("name")), State: resources.LinkState(field("state")),
		Condition: resources.Condition{Reason: resources.Reason(field("reason")), Message: field("cause"), Cure: field("cure")},
	}
}
