// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build e2e && linux

package e2e_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	kubernetesPort = 6443

	// kube-proxy picks a backend at random. So many connections are as good as sure to meet each of three.
	connections = 60
)

func TestTLSThroughTheAPIServerEndpoint(t *testing.T) {
	client, stranger := outsideLAN.addHost(t), outsideLAN.addHost(t)

	s := newSiteWithConfig(t, fmt.Sprintf(`
pools: {public: %s}
expose:
  - machineSet: %s
    apiServer: {sourceRanges: [%s/32]}
`, loadBalancerPool, machineSet, client.addresses[0]))

	vms := s.startVMs(3)
	api := &apiClient{roots: x509.NewCertPool()}

	// The address comes from the patch, and so does the only name in each certificate.
	var servers []net.Listener

	for _, v := range vms {
		api.address = s.certificateName(v)
		servers = append(servers, api.serve(t, v))
	}

	awaitBackends := func(want ...*vm) {
		t.Helper()

		s.Wait(fmt.Sprintf("%d backends to take all connections", len(want)), func() error { return api.check(client, want) })
		t.Logf("%d connections to %s reached %d backends, and none failed", connections, api.address, len(want))
	}

	awaitBackends(vms...)

	_, err := api.connect(stranger)
	require.True(t, os.IsTimeout(err), "a source outside sourceRanges got %v", err)

	// Its pod stays ready, so only a probe can tell that this API server is down.
	require.NoError(t, servers[0].Close())
	awaitBackends(vms[1:]...)

	api.serve(t, vms[0])
	awaitBackends(vms...)

	s.DeleteSet(machineSet)
	s.WaitGone(resources.NewAPIServerEndpoint(s.Provider, machineSet).Metadata())
	awaitRules(t, resources.APIServerServiceName(machineSet), false)

	_, err = api.connect(client)
	require.Error(t, err)
}

// certificateName reads the address that a machine's ConfigPatch adds to its API server's certificate.
func (s *site) certificateName(v *vm) netip.Addr {
	s.t.Helper()

	text, err := harness.PatchText(harness.WaitResource(s.Omni, omni.NewConfigPatch(s.Provider.APIServerPatchID(v.request))))
	require.NoError(s.t, err)

	patch, err := configloader.NewFromBytes([]byte(text))
	require.NoError(s.t, err)

	names := patch.Cluster().CertSANs()
	require.Len(s.t, names, 1)

	address, err := netip.ParseAddr(names[0])
	require.NoError(s.t, err)

	return address
}

// apiClient is what a client knows of a cluster's API: where it is, and whom to trust.
type apiClient struct {
	roots   *x509.CertPool
	address netip.Addr
}

// serve stands in for a VM's API server. It answers each connection with the VM's name.
func (c *apiClient) serve(t *testing.T, v *vm) net.Listener {
	t.Helper()

	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(c.address.String(), nil, nil)
	require.NoError(t, err)
	require.True(t, c.roots.AppendCertsFromPEM(certPEM))

	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	require.NoError(t, err)

	listener, err := inside(v.host, func() (net.Listener, error) {
		return tls.Listen("tcp4", fmt.Sprintf(":%d", kubernetesPort), &tls.Config{Certificates: []tls.Certificate{pair}})
	})
	require.NoError(t, err)

	t.Cleanup(func() { listener.Close() }) //nolint:errcheck // the test may have closed it

	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}

			go func() {
				defer conn.Close() //nolint:errcheck // the client reports any failure

				fmt.Fprint(conn, v.request)
			}()
		}
	}()

	return listener
}

// connect makes one verified connection, and returns the name of the VM that answered.
func (c *apiClient) connect(from *host) (string, error) {
	const timeout = 5 * time.Second

	conn, err := inside(from, func() (*tls.Conn, error) {
		return tls.DialWithDialer(&net.Dialer{Timeout: timeout}, "tcp", netip.AddrPortFrom(c.address, kubernetesPort).String(), &tls.Config{RootCAs: c.roots})
	})
	if err != nil {
		return "", err
	}

	defer conn.Close() //nolint:errcheck // nothing was written to it

	if err = conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return "", err
	}

	name, err := io.ReadAll(conn)

	return string(name), err
}

// check fails unless a run of connections all succeed, and between them reach exactly these VMs.
func (c *apiClient) check(from *host, want []*vm) error {
	reached := map[string]bool{}

	for range connections {
		name, err := c.connect(from)
		if err != nil {
			return err
		}

		reached[name] = true
	}

	if len(reached) != len(want) || slices.ContainsFunc(want, func(v *vm) bool { return !reached[v.request] }) {
		return fmt.Errorf("they reached %v", slices.Sorted(maps.Keys(reached)))
	}

	return nil
}
