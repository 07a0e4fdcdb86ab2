// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

// gatewayStart runs a gateway on a free port, and returns its URL.
func gatewayStart(env *harness.Env, flags ...string) (*harness.Process, string) {
	gateway := env.Start(append([]string{"gateway", "--listen", "127.0.0.1:0", "--log-level", "debug"}, flags...)...)
	gateway.WaitLog(`"omni":`)

	return gateway, regexp.MustCompile(`"url":"([^"]+)"`).FindStringSubmatch(gateway.Logs())[1]
}

// gatewayOmnictl runs the stock omnictl by itself.
func gatewayOmnictl(t *testing.T, endpoint string, key sandbox.Key, args ...string) (string, error) {
	t.Helper()

	path, err := process.Find("omnictl")
	require.NoError(t, err)

	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Env = append(omnictlKeyEnviron(t, endpoint, key), "HOME="+t.TempDir())

	output, err := cmd.CombinedOutput()

	return string(output), err
}

func TestGatewayServesTheStockOmnictlUnderEachCallersKey(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Run(tenPorts)

	id := env.RequestMachines("prod-control-planes", 1)[0]
	env.WaitExposure(id)

	reader := env.NewKey(sandbox.RoleReader, 0)
	gateway, url := gatewayStart(env, "--omni-api-endpoint", env.Endpoint)
	exposures := "kubespanexposures." + string(env.Provider)

	output, err := gatewayOmnictl(t, env.Endpoint, reader, "get", exposures)
	require.Error(t, err)
	assert.Contains(t, output, "not registered", "without the gateway")

	output, err = gatewayOmnictl(t, url, reader, "get", exposures)
	require.NoError(t, err, output)
	assert.Contains(t, output, id)

	output, err = gatewayOmnictl(t, url, reader, "get", "machinerequestsets")
	require.NoError(t, err, output)
	assert.Contains(t, output, "prod-control-planes")

	output, err = gatewayOmnictl(t, url, env.ProviderKey, "get", "machinerequestsets")
	require.Error(t, err)
	assert.Contains(t, output, "PermissionDenied")

	gateway.Stop()
	assert.Contains(t, gateway.Logs(), "State/List")
	assert.NotContains(t, gateway.Logs(), "siderov1", "the start of a signature")
}

func TestGatewayWithTLS(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)

	// Only its certificate for 127.0.0.1 is of use.
	server := httptest.NewTLSServer(nil)
	server.Close()

	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)

	certFile := env.WriteFile("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	keyFile := env.WriteFile("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))

	for want, flags := range map[string][]string{
		"give --tls-cert-file and --tls-key-file": {"--listen", "0.0.0.0:0"},
		"give both":      {"--tls-cert-file", certFile},
		"failed to load": {"--tls-cert-file", certFile, "--tls-key-file", certFile},
	} {
		result := env.Exec(append([]string{"gateway", "--omni-api-endpoint", env.Endpoint, "--listen", "127.0.0.1:0"}, flags...)...)
		assert.Equal(t, 1, result.ExitCode)
		assert.Contains(t, result.Stderr, want)
	}

	env.Environ = omnictlLogin(t, env)
	_, url := gatewayStart(env, "--context", "prod", "--tls-cert-file", certFile, "--tls-key-file", keyFile)
	require.Contains(t, url, "https://")

	// To `omni-kubespan omnictl`, that gateway is an Omni with a certificate of its own.
	env.Environ = omnictlKeyEnviron(t, url, env.OperatorKey)

	untrusted := env.Exec("omnictl", "get", "exposures")
	assert.Equal(t, 1, untrusted.ExitCode)
	assert.Contains(t, untrusted.Stderr, "certificate")
	assert.Contains(t, omnictlOutput(t, env, "get", "exposures", "--insecure-skip-tls-verify"), "PHASE")
}
