// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package ui

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"
	"net/url"
	"strings"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
)

const cookieName = "omni-kubespan"

var headers = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	"Cache-Control":                "no-store",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "no-referrer",
	"X-Content-Type-Options":       "nosniff",
}

// guard lets in only who has been given the token.
type guard struct {
	token string
	// root is the path of all pages, and of the cookie. A browser sends a cookie to every port of a host, but not to a path that a server there cannot guess.
	root string
}

func newGuard() guard {
	return guard{token: rand.Text(), root: "/" + strings.ToLower(rand.Text()[:10])}
}

func (g guard) accepts(token string) bool {
	return subtle.ConstantTimeCompare([]byte(token), []byte(g.token)) == 1
}

func (g guard) protect(pages http.Handler) http.Handler {
	pages = http.StripPrefix(g.root, pages)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}

		query := r.URL.Query()
		cookie, err := r.Cookie(cookieName)

		switch {
		case !omniconn.IsLoopback((&url.URL{Host: r.Host}).Hostname()):
			// Another site's name may resolve to loopback. The port is free, for tunnels.
			http.Error(w, "This is served only as localhost or a loopback address.", http.StatusMisdirectedRequest)
		case r.Method != http.MethodGet:
			w.Header().Set("Allow", http.MethodGet)
			http.Error(w, "These pages only read.", http.StatusMethodNotAllowed)
		case g.accepts(query.Get("token")):
			query.Del("token")

			page := url.URL{Path: g.root + "/" + r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:], RawQuery: query.Encode()}

			http.SetCookie(w, &http.Cookie{Name: cookieName, Value: g.token, Path: g.root, HttpOnly: true, SameSite: http.SameSiteStrictMode})
			http.Redirect(w, r, page.String(), http.StatusSeeOther)
		case err == nil && g.accepts(cookie.Value):
			pages.ServeHTTP(w, r)
		default:
			http.Error(w, "Open the URL that `omni-kubespan ui` printed. Each start has a new one.", http.StatusForbidden)
		}
	})
}
