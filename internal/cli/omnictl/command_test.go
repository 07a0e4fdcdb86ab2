// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnictl

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestWhichOmnictlCallsNeedAGateway(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(path, []byte("context: a\ncontexts: {a: {url: 'https://a.example'}, get: {url: 'https://get.example'}}"), 0o600))

	t.Setenv("OMNICONFIG", path)

	for _, variable := range []string{flags.EnvEndpoint, flags.EnvKey, "SIDERO_SERVICE_ACCOUNT_KEY"} {
		t.Setenv(variable, "")
		require.NoError(t, os.Unsetenv(variable))
	}

	upstream := func(args string) omniconn.Options {
		if upstream, needed := omnictlUpstream(strings.Fields(args)); needed {
			return upstream
		}

		return omniconn.Options{}
	}

	for _, args := range []string{
		"get kubespanexposures", "g KSE x", "get -w exposures.kubevirt", "get -oyaml claims", "get -wo json ae", "-l a=b get claims", "get rd",
		"get --id-match-regexp x claims", "--siderov1-keys-dir keys get claims", "delete --all claims", "edit --dry-run claim x", "get -- claims",
	} {
		assert.Equal(t, omniconn.Options{Endpoint: "https://a.example"}, upstream(args), args)
	}

	for _, args := range []string{
		"", "get", "get clusters", "get cluster claims", "get claims --help", "config info", "config context get", "--context get kubeconfig claims",
		"serviceaccount create claims", "--context missing get claims", "get -n claims machines",
	} {
		assert.Zero(t, upstream(args), args)
	}

	assert.Equal(t, omniconn.Options{Endpoint: "https://get.example", InsecureSkipVerify: true}, upstream("--context get get --insecure-skip-tls-verify claims"))

	t.Setenv(flags.EnvKey, "key")
	assert.Zero(t, upstream("get claims"), "with a key omnictl reads no context")

	t.Setenv(flags.EnvEndpoint, "https://env.example")
	assert.Equal(t, "https://env.example", upstream("get claims").Endpoint)
}

func TestOnlyALeadingIDIsOurs(t *testing.T) {
	t.Parallel()

	providers, rest, err := cutProviderFlags(strings.Fields("--id a --id=b,a get claims --id c"))
	require.NoError(t, err)
	assert.Equal(t, []resources.Provider{"a", "b"}, providers)
	assert.Equal(t, strings.Fields("get claims --id c"), rest)

	_, _, err = cutProviderFlags([]string{"--id"})
	require.ErrorContains(t, err, "needs an infra provider's ID")
}
