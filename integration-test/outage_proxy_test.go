// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
)

// outageProxy is a TCP load balancer on loopback, before the test's API server.
type outageProxy struct {
	kubeconfig string
	open       []net.Conn
	mu         sync.Mutex
	down       bool
}

func newOutageProxy(t *testing.T, env *harness.Env) *outageProxy {
	t.Helper()

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)

	config, err := clientcmd.LoadFromFile(env.KubeServer.Kubeconfig())
	require.NoError(t, err)

	for _, cluster := range config.Clusters {
		cluster.Server = "https://" + listener.Addr().String()
	}

	text, err := clientcmd.Write(*config)
	require.NoError(t, err)

	f := &outageProxy{kubeconfig: env.WriteFile("proxy.kubeconfig", string(text))}

	t.Cleanup(func() {
		f.hangUp(true)
		require.NoError(t, listener.Close())
	})

	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}

			go f.serve(conn, strings.TrimPrefix(env.KubeServer.RESTConfig().Host, "https://"))
		}
	}()

	return f
}

//nolint:errcheck // A connection ends with an error as often as without.
func (f *outageProxy) serve(conn net.Conn, backend string) {
	defer conn.Close()

	f.mu.Lock()
	f.open = append(f.open, conn)
	down := f.down
	f.mu.Unlock()

	if down {
		conn.Read(make([]byte, 4096))

		return
	}

	upstream, err := net.Dial("tcp", backend)
	if err != nil {
		return
	}

	defer upstream.Close()

	go io.Copy(conn, upstream)

	io.Copy(upstream, conn)
}

func (f *outageProxy) hangUp(down bool) {
	f.mu.Lock()
	defer f.mu.Unlock()

	if f.down = down; down {
		for _, conn := range f.open {
			conn.Close() //nolint:errcheck // It may be closed already.
		}
	}
}
