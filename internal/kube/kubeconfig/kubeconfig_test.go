// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubeconfig_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/kube/kubeconfig"
)

const twoContexts = `
clusters:
  - {name: a, cluster: {server: "https://127.0.0.1:1"}}
  - {name: b, cluster: {server: "https://127.0.0.1:2"}}
contexts:
  - {name: a, context: {cluster: a}}
  - {name: b, context: {cluster: b}}
`

func withUser(server, user string) string {
	return fmt.Sprintf(`
current-context: a
clusters: [{name: a, cluster: {server: %q, insecure-skip-tls-verify: true}}]
contexts: [{name: a, context: {cluster: a, user: a}}]
users: [{name: a, user: %s}]
`, server, user)
}

func withPlugin(command string) string {
	return withUser("https://127.0.0.1:1", "{exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: "+command+"}}")
}

func file(t *testing.T, text string) string {
	t.Helper()

	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))

	return path
}

// pipe is what a shell makes of <(command).
func pipe(t *testing.T, text string) string {
	t.Helper()

	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, reader.Close()) })

	go func() {
		writer.WriteString(text) //nolint:errcheck // the reader may stop early
		writer.Close()           //nolint:errcheck
	}()

	return fmt.Sprintf("/dev/fd/%d", reader.Fd())
}

func load(contextName string, paths ...string) (*rest.Config, error) {
	return kubeconfig.Load(&clientcmd.ClientConfigLoadingRules{Precedence: paths}, contextName)
}

func TestTheContextIsChosen(t *testing.T) {
	for name, test := range map[string]struct {
		context, server string
		paths           []string
	}{
		"the current one":     {"", "https://127.0.0.1:1", []string{file(t, twoContexts+"current-context: a")}},
		"by name":             {"b", "https://127.0.0.1:2", []string{file(t, twoContexts+"current-context: a")}},
		"with no current one": {"b", "https://127.0.0.1:2", []string{file(t, twoContexts)}},
		"from merged files":   {"", "https://127.0.0.1:2", []string{os.DevNull, file(t, "current-context: b"), file(t, twoContexts)}},
		"from a pipe":         {"b", "https://127.0.0.1:2", []string{pipe(t, twoContexts)}},
	} {
		config, err := load(test.context, test.paths...)
		require.NoError(t, err, name)
		assert.Equal(t, test.server, config.Host, name)
	}
}

func TestTheCauseIsNamed(t *testing.T) {
	huge := file(t, "")
	require.NoError(t, os.Truncate(huge, 1<<30))

	for _, test := range []struct{ path, context, cause string }{
		{file(t, ""), "", "is missing or has no current context"},
		{file(t, twoContexts), "", `no current context: give --kube-context one of ["a" "b"]`},
		{file(t, twoContexts), "c", `no context "c": give --kube-context one of ["a" "b"]`},
		{file(t, "contexts: [{name: a, context: {cluster: gone}}]"), "a", "names no cluster that has a server"},
		{file(t, withPlugin("no-such-plugin")), "", `plugin that cannot be run: exec: "no-such-plugin"`},
		{file(t, withPlugin("no-such-plugin, installHint: Ask the platform team.")), "", "Ask the platform team."},
		{huge, "", "limit of 16 MiB"},
		{"/dev/zero", "", "is a device"},
		{pipe(t, strings.Repeat("#", 17<<20)), "", "limit of 16 MiB"},
	} {
		_, err := load(test.context, test.path)
		assert.ErrorContains(t, err, test.cause)
	}
}

func TestAFailedLoginIsNotBlamedOnTheServer(t *testing.T) {
	for text, cause := range map[string]string{
		withPlugin(`"false"`): "failed with exit code 1",
		withUser("https://127.0.0.1:1", oidcUser("https://127.0.0.1:1", "")): "cannot refresh without refresh-token",
	} {
		config, err := load("", file(t, text))
		require.NoError(t, err)

		err = kube.CheckCredentials(config)
		require.ErrorContains(t, err, "the kubeconfig's user cannot log in")
		assert.ErrorContains(t, err, cause)
	}
}

func oidcUser(issuer, refreshToken string) string {
	return fmt.Sprintf("{auth-provider: {name: oidc, config: {client-id: test, idp-issuer-url: %q, refresh-token: %q}}}", issuer, refreshToken)
}

func TestOIDC(t *testing.T) {
	idToken := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp": 99999999999}`)) + ".c2ln"

	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := fmt.Sprintf(`{"token_endpoint": "http://%s/token"}`, r.Host)
		if r.FormValue("refresh_token") == "first" {
			answer = fmt.Sprintf(`{"access_token": "unused", "id_token": %q, "refresh_token": "second"}`, idToken)
		}

		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, answer) //nolint:errcheck
	}))
	defer issuer.Close()

	// signIn returns the kubeconfig's path, once the cluster has been shown the refreshed token.
	signIn := func(t *testing.T, store func(*testing.T, string) string) string {
		cluster := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer "+idToken {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}))
		defer cluster.Close()

		path := store(t, withUser(cluster.URL, oidcUser(issuer.URL, "first")))

		config, err := load("", path)
		require.NoError(t, err)

		client, err := rest.HTTPClientFor(config)
		require.NoError(t, err)

		response, err := client.Get(cluster.URL) //nolint:noctx // the server is the test's own
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusOK, response.StatusCode)

		return path
	}

	t.Run("a rotated token is saved for kubectl", func(t *testing.T) {
		saved, err := clientcmd.LoadFromFile(signIn(t, file))
		require.NoError(t, err)
		assert.Equal(t, "second", saved.AuthInfos["a"].AuthProvider.Config["refresh-token"])
	})

	t.Run("from a pipe", func(t *testing.T) { signIn(t, pipe) })

	t.Run("from a file that cannot be written", func(t *testing.T) {
		signIn(t, func(t *testing.T, text string) string {
			path := file(t, text)
			require.NoError(t, os.WriteFile(path+".lock", nil, 0o600))

			return path
		})
	})
}
