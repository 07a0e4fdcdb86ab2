// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"bytes"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// KubeCall is one request to Kubernetes.
type KubeCall struct {
	Query  url.Values
	Method string
	Path   string
}

// IsWrite reports whether the request asks for a change. Dry runs and access reviews do not.
func (c KubeCall) IsWrite() bool {
	return c.Method != http.MethodGet && !c.Query.Has("dryRun") && !strings.HasSuffix(c.Path, "reviews")
}

// IsEvent reports whether the request is about Events.
func (c KubeCall) IsEvent() bool {
	return strings.Contains(c.Path, "/events")
}

func (c KubeCall) String() string {
	return c.Method + " " + c.Path
}

// KubeHook wraps each request, as sandbox.Hook does: the request takes effect in next, which for a watch returns when its
// stream begins. An error from the hook reaches the client as status 502, whether or not next was called.
type KubeHook func(call KubeCall, next func() error) error

// KubeProxy passes requests on to the API server under the caller's own token. Its methods may be called from any goroutine.
type KubeProxy struct {
	t        testing.TB
	server   *httptest.Server
	upstream http.RoundTripper
	hooks    []*KubeHook
	calls    []KubeCall
	mu       sync.Mutex
	down     bool
}

func newKubeProxy(t testing.TB, config *rest.Config) *KubeProxy {
	t.Helper()

	target, err := url.Parse(config.Host)
	require.NoError(t, err)

	p := &KubeProxy{t: t}

	p.upstream, err = rest.TransportFor(rest.AnonymousClientConfig(config))
	require.NoError(t, err)

	silent := log.New(io.Discard, "", 0)

	// TLS, because client-go sends no token without it.
	p.server = httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:     roundTripper(p.roundTrip),
		FlushInterval: -1,
		ErrorLog:      silent,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	})
	p.server.EnableHTTP2 = true
	p.server.Config.ErrorLog = silent
	p.server.StartTLS()

	t.Cleanup(func() {
		p.Stop()
		p.server.Close()
	})

	return p
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (p *KubeProxy) roundTrip(r *http.Request) (*http.Response, error) {
	// A hook may freeze the caller, which could then never send the rest of its request.
	if r.Body != nil {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return nil, err
		}

		r.Body = io.NopCloser(bytes.NewReader(body))
	}

	call := KubeCall{Method: r.Method, Path: r.URL.Path, Query: r.URL.Query()}

	p.mu.Lock()

	hooks, down := p.hooks, p.down
	if !down {
		p.calls = append(p.calls, call)
	}

	p.mu.Unlock()

	if down {
		panic(http.ErrAbortHandler) // net/http's way to break a request off without an answer
	}

	var response *http.Response

	next := func() (err error) {
		response, err = p.upstream.RoundTrip(r) //nolint:bodyclose // The reverse proxy closes it.

		return err
	}

	for _, hook := range slices.Backward(hooks) {
		inner := next
		next = func() error { return (*hook)(call, inner) }
	}

	if err := next(); err != nil {
		if response != nil {
			response.Body.Close() //nolint:errcheck // The answer is being withheld.
		}

		return nil, err
	}

	return response, nil
}

// Kubeconfig returns the path of a copy of a kubeconfig file that leads through the proxy. Call it from the test's goroutine.
func (p *KubeProxy) Kubeconfig(original string) string {
	p.t.Helper()

	config, err := clientcmd.LoadFromFile(original)
	require.NoError(p.t, err)

	for _, cluster := range config.Clusters {
		cluster.Server = p.server.URL
		cluster.CertificateAuthorityData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	}

	path := filepath.Join(p.t.TempDir(), "kubeconfig")
	require.NoError(p.t, clientcmd.WriteToFile(*config, path))

	return path
}

// AddHook adds a hook inside those already there.
func (p *KubeProxy) AddHook(hook KubeHook) (remove func()) {
	p.mu.Lock()
	defer p.mu.Unlock()

	p.hooks = append(slices.Clip(p.hooks), &hook)

	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()

		p.hooks = slices.DeleteFunc(slices.Clone(p.hooks), func(other *KubeHook) bool { return other == &hook })
	}
}

// Stop cuts Kubernetes off: connections drop, and new requests are broken off.
func (p *KubeProxy) Stop() {
	p.setDown(true)
	p.CutStreams()
}

// Resume undoes Stop.
func (p *KubeProxy) Resume() {
	p.setDown(false)
}

func (p *KubeProxy) setDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()

	p.down = down
}

// CutStreams drops all connections, and with them the watches.
func (p *KubeProxy) CutStreams() {
	p.server.CloseClientConnections()
}

// Calls returns all requests so far, in order of arrival.
func (p *KubeProxy) Calls() []KubeCall {
	p.mu.Lock()
	defer p.mu.Unlock()

	return slices.Clone(p.calls)
}

// Writes is Calls without the reads. Refused writes count; those to Leases do not, since a leader renews its own at rest.
func (p *KubeProxy) Writes() []KubeCall {
	return slices.DeleteFunc(p.Calls(), func(call KubeCall) bool {
		return !call.IsWrite() || strings.HasPrefix(call.Path, "/apis/coordination.k8s.io/")
	})
}
