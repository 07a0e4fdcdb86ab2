// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package ui

import (
	"bytes"
	"embed"
	"html/template"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
)

//go:embed assets templates
var files embed.FS

// page is what a template gets. Body is nil while there is no report, or if it has nothing of that ID.
type page struct {
	*view

	Name, Title, ID string
	Body            any
}

// routes has all pages in one folder, so that their links are relative and need not know the guard's root.
func routes(reports *source) http.Handler {
	layout := template.Must(template.New("layout.html").Funcs(template.FuncMap{
		"link": link, "ago": ago, "clock": clock, "expiry": expiry, "printable": output.Printable,
		"list": func(items ...any) []any { return items },
	}).ParseFS(files, "templates/layout.html"))

	mux := http.NewServeMux()
	mux.Handle("/assets/{file}", http.FileServerFS(files))

	for _, route := range []struct {
		path, template, title string
		body                  func(*view, url.Values) any
	}{
		{"{$}", "overview", "Overview", overviewOf},
		{kindExposures, "resources", "KubeSpanExposures", exposuresOf},
		{kindClaims, "resources", "AllocatedEndpoints", claimsOf},
		{kindAPIServers, "resources", "APIServerEndpoints", apiServersOf},
		{"resource", "resource", "Resource", resourceOf},
		{"machine", "machine", "Machine", machineOf},
		{"cluster", "cluster", "Cluster", clusterOf},
	} {
		html := template.Must(template.Must(layout.Clone()).ParseFS(files, "templates/"+route.template+".html"))

		mux.HandleFunc("/"+route.path, func(w http.ResponseWriter, r *http.Request) {
			query := r.URL.Query()
			shown := page{view: reports.view.Load(), Name: r.URL.Path[1:], Title: route.title, ID: output.Printable(query.Get("id"))}

			if shown.Details != nil {
				shown.Body = route.body(shown.view, query)
			}

			var text bytes.Buffer

			if err := html.Execute(&text, shown); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)

				return
			}

			w.Header().Set("Content-Type", "text/html; charset=utf-8")
			text.WriteTo(w) //nolint:errcheck // the browser has left
		})
	}

	return mux
}

// link returns the address of a page, with a query of keys and values.
func link(name string, query ...string) string {
	values := url.Values{}
	for i := 0; i < len(query); i += 2 {
		values.Set(query[i], query[i+1])
	}

	return "./" + name + "?" + values.Encode()
}

// InOmni returns the address of a page of Omni's own UI.
func (v *view) InOmni(path ...string) string {
	for i := range path {
		path[i] = url.PathEscape(path[i])
	}

	return v.Omni.String() + "/" + strings.Join(path, "/")
}

// OldestAnswer is zero if no machine has told its peers.
func (v *view) OldestAnswer() (oldest time.Time) {
	for _, m := range v.Machines {
		if m.Peers != nil && (oldest.IsZero() || m.Peers.AskedAt.Before(oldest)) {
			oldest = m.Peers.AskedAt
		}
	}

	return oldest
}

func ago(at time.Time) string {
	if at.IsZero() {
		return "never"
	}

	return humanize.Time(at)
}

func clock(at time.Time) string {
	return at.Local().Format("2006-01-02 15:04:05 MST")
}
