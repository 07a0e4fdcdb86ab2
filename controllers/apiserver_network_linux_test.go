// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build netns

package controllers_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func rerunIsolated(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)

	// The parent-death signal follows the thread that started the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	cmd := exec.CommandContext(t.Context(), self, "-test.v", "-test.timeout=10m", "-test.parallel=10", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), apiIsolated+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}

	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "this test needs unprivileged user namespaces, or root\n%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name()+"/")
}

// apiPodNetwork makes all of the address's /16 local, as an alias of the loopback device.
func apiPodNetwork(t *testing.T, alias, address string) {
	apiIoctl(t, alias, unix.SIOCSIFADDR, func(request *unix.Ifreq) {
		require.NoError(t, request.SetInet4Addr(netip.MustParseAddr(address).AsSlice()))
	})
}

func apiLink(t *testing.T, name string, up bool) {
	apiIoctl(t, name, unix.SIOCSIFFLAGS, func(request *unix.Ifreq) {
		if up {
			request.SetUint16(unix.IFF_UP)
		}
	})
}

func apiIoctl(t *testing.T, name string, call uint, fill func(*unix.Ifreq)) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)

	request, err := unix.NewIfreq(name)
	require.NoError(t, err)

	fill(request)
	require.NoError(t, unix.IoctlIfreq(socket, call, request))
	require.NoError(t, unix.Close(socket))
}

// apiBackend is the TLS side of an API server.
type apiBackend struct {
	net.Listener

	probes   atomic.Int32
	failOnce atomic.Bool
}

func startAPIBackend(t *testing.T, address string, certified ...string) *apiBackend {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)

	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}

	for _, name := range append(certified, address) {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}

	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)

	config := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
	server := &apiBackend{}

	server.Listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", address+":6443")
	require.NoError(t, err)
	t.Cleanup(func() { server.Close() }) //nolint:errcheck // the test may have closed it

	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			if !server.failOnce.Swap(false) {
				tls.Server(conn, config).HandshakeContext(t.Context()) //nolint:errcheck // the prober judges
			}

			conn.Close() //nolint:errcheck // the prober judges
			server.probes.Add(1)
		}
	}()

	return server
}

func (s *apiBackend) waitProbes(env apiEnv, count int32) {
	goal := s.probes.Load() + count

	env.WaitTrue("further probes", func() bool { return s.probes.Load() >= goal })
}

// served returns the addresses in the Service's EndpointSlices.
func (env apiEnv) served() []string {
	env.t.Helper()

	ofService := metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=" + apiService}

	list, err := env.Kube.DiscoveryV1().EndpointSlices(env.Namespace).List(env.t.Context(), ofService)
	require.NoError(env.t, err)

	var addrs []string

	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			addrs = append(addrs, endpoint.Addresses...)
		}
	}

	return addrs
}

func (env apiEnv) waitServed(want ...string) {
	env.t.Helper()

	env.Wait("the backends", func() error {
		if got := env.served(); !slices.Equal(got, want) {
			return fmt.Errorf("got %v, want %v", got, want)
		}

		return nil
	})
}
