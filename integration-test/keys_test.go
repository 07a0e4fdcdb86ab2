// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"context"
	"encoding/base64"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/metadata"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

const (
	keysExpiry   = `key_expiry_timestamp_seconds{key="provider"}`
	keysFileFlag = "--omni-service-account-key-file"
	keysDay      = 24 * time.Hour
)

// waitKey goes by the expiry, which may differ by the time that it took to make the key.
func (p *probedProcess) waitKey(series string, key sandbox.Key) {
	p.t.Helper()

	p.env.WaitTrue("the expiry of the key in the metrics", func() bool {
		return time.Unix(int64(p.scrape()[series]), 0).Sub(key.Expires).Abs() < time.Minute
	})
}

func TestAKeyThatExpiresFreezesAllUntilItIsReplaced(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	ageing := env.NewKey(sandbox.RoleInfraProvider, 10*keysDay)
	process := runProbed(t, env, tenPorts, keysFileFlag, env.WriteFile("ageing.key", ageing.Encoded))
	machines := env.RequestMachines("prod", 2)
	untouched := outageWitness(t, env, machines[0])

	env.WaitEndpoints(machines[1])
	process.WaitLog("the key expires soon: have an Admin run `omnictl serviceaccount renew infra-provider:" + string(env.Provider))
	process.waitKey(keysExpiry, ageing)
	process.waitReady()

	// A key that has expired by the time that it is read is refused.
	withGrowingLimit(env, func(lifetime time.Duration) bool {
		before := len(process.Logs())
		says := func(text string) bool { return strings.Contains(process.Logs()[before:], text) }

		env.WriteFile("ageing.key", env.NewKey(sandbox.RoleInfraProvider, lifetime).Encoded)
		env.WaitTrue("a verdict on the key", func() bool { return says("key reloaded") || says("the key in use stays") })

		return says("key reloaded")
	})
	process.waitNotReady("expired on")
	process.WaitLog("the key has expired")

	writes := env.Writes()

	env.DeleteMachine(machines[1])

	late := env.RequestMachines("late", 1)[0]

	process.waitNotReady("expired on")
	assert.Equal(t, writes, env.Writes())
	assert.Len(t, env.Services(), 2)

	env.WriteFile("ageing.key", env.ProviderKey.Encoded)

	process.waitReady()
	process.waitKey(keysExpiry, env.ProviderKey)
	env.WaitReleased(machines[1])
	env.WaitEndpoints(late)
	untouched()
}

func TestAKeyFileIsReloadedHoweverItIsReplaced(t *testing.T) {
	t.Parallel()

	for name, write := range map[string]func(t *testing.T, path, text string){
		"renamed into place": func(t *testing.T, path, text string) {
			require.NoError(t, os.WriteFile(path+".new", []byte(text), 0o600))
			require.NoError(t, os.Rename(path+".new", path))
		},
		"rewritten in place": func(t *testing.T, path, text string) {
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		},
		"swapped as in a Secret": keysWriteAsKubelet,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			env := harness.NewStandIn(t)
			path, old := filepath.Join(t.TempDir(), "key"), env.ProviderKey

			write(t, path, old.Encoded)

			process := runProbed(t, env, tenPorts, keysFileFlag, path)
			process.waitReady()

			// Twice, as a watch on the file itself would end with the first replacement.
			for i := 1; i <= 2; i++ {
				key, written := env.NewKey(sandbox.RoleInfraProvider, time.Duration(100*i)*keysDay), time.Now()

				write(t, path, key.Encoded)
				process.waitKey(keysExpiry, key)
				assert.Less(t, time.Since(written), 45*time.Second, "it was found only by the read once a minute")

				env.StandIn.RevokeKey(old)
				env.WaitEndpoints(env.RequestMachines("set"+strconv.Itoa(i), 1)[0])

				old = key
			}
		})
	}
}

// keysWriteAsKubelet leaves path a link to ..data/key, and points ..data to a new folder.
func keysWriteAsKubelet(t *testing.T, path, text string) {
	dir, name := filepath.Split(path)
	data := filepath.Join(dir, "..data")

	version, err := os.MkdirTemp(dir, "..version")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(version, name), []byte(text), 0o600))

	previous, notYet := os.Readlink(data)

	require.NoError(t, os.Symlink(filepath.Base(version), data+"_tmp"))
	require.NoError(t, os.Rename(data+"_tmp", data))

	if notYet != nil {
		require.NoError(t, os.Symlink(filepath.Join("..data", name), path))
	} else {
		require.NoError(t, os.RemoveAll(filepath.Join(dir, previous)))
	}
}

func TestTheOperatorKeyIsReloadedToo(t *testing.T) {
	t.Parallel()

	const expiry = `key_expiry_timestamp_seconds{key="operator"}`

	env := harness.NewStandIn(t)
	process := runProbed(t, env, tenPorts, "--omni-operator-key-file", env.OperatorKeyFile)
	process.waitKey(expiry, env.OperatorKey)

	key := env.NewKey(sandbox.RoleOperator, 100*keysDay)

	env.WriteFile(filepath.Base(env.OperatorKeyFile), key.Encoded)
	process.waitKey(expiry, key)
}

func TestABadReplacementLeavesTheKeyInUse(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	expired, unknown := env.NewKey(sandbox.RoleInfraProvider, time.Second), env.NewKey(sandbox.RoleInfraProvider, 100*keysDay)

	env.StandIn.RevokeKey(unknown)

	others, err := env.StandIn.NewKey(t.Context(), "other", sandbox.RoleInfraProvider, 100*keysDay)
	require.NoError(t, err)

	process := runProbed(t, env, tenPorts)
	process.waitReady()
	env.WaitTrue("the short key to expire", func() bool { return time.Since(expired.Expires) > time.Second })

	refusals := 0
	refused := func(cause string) {
		t.Helper()

		refusals++

		env.WaitTrue("a refusal in the log", func() bool { return strings.Count(process.Logs(), "the key in use stays") >= refusals })
		assert.Contains(t, process.Logs(), cause)
	}

	for _, bad := range []struct{ text, cause string }{
		{"", "empty"},
		{env.ProviderKey.Encoded[:len(env.ProviderKey.Encoded)/2], env.ProviderKeyFile},
		{others.Encoded, "it holds a key of infra-provider:other"},
		{env.OperatorKey.Encoded, "it holds a key of " + env.OperatorKey.Name},
		{expired.Encoded, "its key has expired"},
		{unknown.Encoded, "Omni does not accept its key"},
	} {
		env.WriteFile(filepath.Base(env.ProviderKeyFile), bad.text)
		refused(bad.cause)
	}

	require.NoError(t, os.Remove(env.ProviderKeyFile))
	refused("no such file")

	env.WaitEndpoints(env.RequestMachines("prod", 1)[0])
	process.waitKey(keysExpiry, env.ProviderKey)
	assert.Zero(t, process.wait(map[string]float64{metricsOmni: 1})[metricsRestarts], "the watches were never given up")
}

// Omni checks a key when a call begins, so the watches of a revoked one live on.
func TestAKeyThatOmniRefusesIsNotReady(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	process := runProbed(t, env, tenPorts)
	process.waitReady()

	env.StandIn.RevokeKey(env.ProviderKey)

	id := env.RequestMachines("prod", 1)[0]

	process.waitNotReady("Omni does not accept the key")
	process.waitMetric("ready", 0)

	env.WriteFile(filepath.Base(env.ProviderKeyFile), env.NewKey(sandbox.RoleInfraProvider, 0).Encoded)
	process.waitReady()
	process.waitMetric("ready", 1)
	env.WaitEndpoints(id)
}

func TestNoSecretReachesALog(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	var signatures sync.Map

	env.StandIn.AddHook(func(ctx context.Context, _ sandbox.Call, next func() error) error {
		for _, signature := range metadata.ValueFromIncomingContext(ctx, "x-sidero-signature") {
			signatures.Store(signature[strings.LastIndex(signature, " ")+1:], nil)
		}

		return next()
	})

	process := runProbed(t, env, tenPorts, "--log-level", "debug", "--leader-elect", "--omni-operator-key-file", env.OperatorKeyFile)
	id := env.RequestMachines("prod", 1)[0]
	env.WaitEndpoints(id)

	// Errors are where requests and files get quoted.
	renewed := env.NewKey(sandbox.RoleInfraProvider, 0)

	env.KubeProxy.CutStreams()
	env.WriteFile(filepath.Base(env.ProviderKeyFile), renewed.Encoded[:len(renewed.Encoded)-100])
	process.WaitLog("the key in use stays")
	env.StandIn.RevokeKey(env.ProviderKey)
	env.StandIn.CutStreams()
	process.WaitLog("invalid signature")
	env.WriteFile(filepath.Base(env.ProviderKeyFile), renewed.Encoded)
	env.DeleteMachine(id)
	env.WaitReleased(id)

	_, metrics := process.get("/metrics")

	process.Stop()

	output := process.Logs() + metrics
	require.Contains(t, output, `"level":"debug"`)
	assert.NotContains(t, strings.ToLower(output), "x-sidero-payload")

	secrets := []string{env.KubeServer.RESTConfig().BearerToken}

	for signature := range signatures.Range {
		secrets = append(secrets, signature.(string)) //nolint:errcheck,forcetypeassert // Only strings are stored.
	}

	require.Greater(t, len(secrets), 1, "no signed header was seen")

	for _, key := range []sandbox.Key{env.ProviderKey, env.OperatorKey, renewed} {
		decoded, err := base64.StdEncoding.DecodeString(key.Encoded)
		require.NoError(t, err)

		_, armored, found := strings.Cut(string(decoded), "BEGIN PGP")
		require.True(t, found)

		secrets = append(secrets, key.Encoded, armored)
	}

	const piece = 20

	for _, secret := range secrets {
		require.GreaterOrEqual(t, len(secret), piece)

		for at := 0; at+piece <= len(secret); at += piece {
			require.NotContains(t, output, secret[at:at+piece])
		}
	}
}
