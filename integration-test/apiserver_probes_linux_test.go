// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// apiIsolated is set in the process that has its own network namespace.
const apiIsolated = "OMNI_KUBESPAN_TEST_ISOLATED"

// TestAPIServerProbes runs again in a user and a network namespace of its own: EndpointSlices refuse loopback addresses, and no probe
// may leave the test. Each subtest has one 172.x.0.0/16 on the loopback device as its pod network.
func TestAPIServerProbes(t *testing.T) {
	t.Parallel()

	if os.Getenv(apiIsolated) == "" {
		rerunIsolated(t)

		return
	}

	interfaces, err := net.Interfaces()
	require.NoError(t, err)
	require.False(t, slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 }), "unset %s", apiIsolated)

	apiLink(t, "lo", true)

	for name, test := range map[string]func(*testing.T){
		"only machines that answer are served":     apiServesThoseThatAnswer,
		"backends stand when the pods are cut off": apiStandsWhenCutOff,
		"backends stand when Omni loses its state": apiStandsWhenOmniForgets,
		"machines of a Static pool":                apiServesStaticMachines,
		"two instances do not fight":               apiDoesNotFight,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func apiServesThoseThatAnswer(t *testing.T) {
	apiPodNetwork(t, "lo:1", "172.21.0.1")

	env := apiEnv{harness.NewStandIn(t), t}
	process := env.Run(apiConfig)
	machines := env.RequestMachines(apiSet, 3)

	env.assign("203.0.113.20")
	env.AddVMPod(machines[0], "172.21.0.10")
	env.AddVMPod(machines[1], "172.21.0.11")
	pod := env.AddVMPod(machines[2], "172.21.0.12")

	env.wait(apiProbes(resources.ProbeRefuses, resources.ProbeRefuses, resources.ProbeRefuses))
	env.waitReason(resources.ReasonNoAPIServer)
	assert.Empty(t, env.served())

	first, second := startAPIBackend(t, "172.21.0.10", "203.0.113.20"), startAPIBackend(t, "172.21.0.11")
	env.wait(apiProbes(resources.ProbeAnswers, resources.ProbeAnswers, resources.ProbeRefuses))
	env.waitServed("172.21.0.10") // the second one's certificate lacks the address
	assert.Contains(t, env.waitReason(resources.ReasonAPIServerDown).Message, machines[2])
	assert.Contains(t, env.waitReason(resources.ReasonCertificatePending).Message, "certificate of "+machines[1]+" does")

	// After a restart it takes several probes to have a verdict on the third machine again.
	process = env.restartQuietly(process, apiConfig, func() { first.waitProbes(env, 3) })

	before := env.writes()

	first.failOnce.Store(true)
	first.waitProbes(env, 3)
	assert.Equal(t, before, env.writes(), "one failed probe changes nothing")

	require.NoError(t, second.Close())

	second = startAPIBackend(t, "172.21.0.11", "203.0.113.20")

	env.waitServed("172.21.0.10", "172.21.0.11")

	require.NoError(t, second.Close())
	env.waitServed("172.21.0.10")

	startAPIBackend(t, "172.21.0.11", "203.0.113.20")
	startAPIBackend(t, "172.21.0.13", "203.0.113.20")
	env.DeletePod(pod)
	env.AddVMPod(machines[2], "172.21.0.13")
	env.waitServed("172.21.0.10", "172.21.0.11", "172.21.0.13")
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return spec.Phase == resources.APIServerServing && spec.Reason == ""
	})

	env.DeleteMachine(machines[0])
	env.waitServed("172.21.0.11", "172.21.0.13")

	env.DeleteSet(apiSet)
	env.WaitGone(env.like().Metadata())
	assert.Empty(t, env.served())

	process.Stop()
	assert.NotContains(t, process.Logs(), `"level":"error"`)
}

func apiStandsWhenCutOff(t *testing.T) {
	apiPodNetwork(t, "lo:2", "172.22.0.1")

	env := apiEnv{harness.NewStandIn(t), t}
	process := env.Run(apiConfig)
	machines := env.RequestMachines(apiSet, 2)

	startAPIBackend(t, "172.22.0.10")
	env.AddVMPod(machines[0], "172.22.0.10")
	env.waitServed("172.22.0.10")

	apiLink(t, "lo:2", false)
	env.AddVMPod(machines[1], "172.22.0.11")
	env.wait(apiProbes(resources.ProbeUnreachable, resources.ProbeUnreachable))
	env.waitReason(resources.ReasonAPIServersUnreachable)
	env.restartQuietly(process, apiConfig, func() {})
	assert.Equal(t, []string{"172.22.0.10"}, env.served(), "the one that answered stays, and the other does not get in")
}

func apiStandsWhenOmniForgets(t *testing.T) {
	apiPodNetwork(t, "lo:3", "172.23.0.1")

	env := apiEnv{harness.NewStandIn(t), t}
	process := env.Run(apiConfig)
	machine := env.RequestMachines(apiSet, 1)[0]

	startAPIBackend(t, "172.23.0.10")
	env.AddVMPod(machine, "172.23.0.10")
	env.waitServed("172.23.0.10")
	env.Settle()
	process.Stop()

	require.NoError(t, env.State.Destroy(t.Context(), env.like().Metadata(), state.WithDestroyOwner(resources.APIServerOwner)))
	require.NoError(t, env.State.Destroy(t.Context(), resources.NewKubeSpanExposure(env.Provider, machine).Metadata(),
		state.WithDestroyOwner(resources.ExposureOwner)))

	// The exposure comes back last.
	rebuilt := make(chan struct{})

	env.KubeProxy.AddHook(func(call harness.KubeCall, next func() error) error {
		if strings.HasSuffix(call.Path, resources.ServiceName(machine)) {
			select {
			case <-rebuilt:
			case <-t.Context().Done():
			}
		}

		return next()
	})

	before := len(env.KubeProxy.Writes())

	env.Run(apiConfig)
	env.waitReason(resources.ReasonWaitingForAddress)
	close(rebuilt)
	env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return apiProbes(resources.ProbeAnswers)(spec) && spec.Backends[0].MachineRequest == machine
	})

	for _, call := range env.KubeProxy.Writes()[before:] {
		assert.Contains(t, call.Path, "/events")
	}
}

func apiServesStaticMachines(t *testing.T) {
	apiPodNetwork(t, "lo:4", "172.24.0.1")
	startAPIBackend(t, "172.24.0.10", "203.0.113.20")

	env := apiEnv{harness.NewStandIn(t), t}
	env.Run(`
pools:
  router: {type: Static, ports: 53000-53009, address: 198.51.100.7}
  api: {annotations: {lb.example.net/tier: api}}
expose:
  - {machineSet: prod-control-planes, pool: router, apiServer: {pool: api, port: 443, sourceRanges: [192.0.2.0/24]}}
backend: {addresses: [172.24.0.10]}
`)
	env.RequestMachines(apiSet, 1, harness.TalosVersion("1.14.0"))
	env.assign("203.0.113.20")
	env.waitServed("172.24.0.10")

	// Somebody has added the name by hand, so there is nothing to warn of.
	spec := env.wait(func(spec *resources.APIServerEndpointSpec) bool {
		return spec.Phase == resources.APIServerServing && spec.Reason == ""
	})
	assert.Equal(t, []string{"203.0.113.20:443"}, spec.Endpoints)
	assert.Empty(t, spec.ManualPatch)
	assert.Equal(t, "api", env.service().Annotations["lb.example.net/tier"])
}

func apiDoesNotFight(t *testing.T) {
	apiPodNetwork(t, "lo:5", "172.25.0.1")

	server := startAPIBackend(t, "172.25.0.10")
	env := apiEnv{harness.NewStandIn(t), t}

	env.Run(apiConfig)
	env.AddVMPod(env.RequestMachines(apiSet, 1)[0], "172.25.0.10")
	env.wait(apiProbes(resources.ProbeAnswers))
	env.Settle()

	// This is what an instance on another network would write.
	_, err := safe.StateUpdateWithConflicts(t.Context(), env.State, env.like().Metadata(), func(res *resources.APIServerEndpoint) error {
		res.TypedSpec().Backends[0].Probe = resources.ProbeUnreachable

		return nil
	}, state.WithUpdateOwner(resources.APIServerOwner))
	require.NoError(t, err)

	env.waitReason(resources.ReasonAPIServersUnreachable)
	server.waitProbes(env, 1)
	assert.Equal(t, []string{"172.25.0.10"}, env.served())
}

func apiProbes(want ...resources.ProbeResult) func(*resources.APIServerEndpointSpec) bool {
	return func(spec *resources.APIServerEndpointSpec) bool {
		return slices.EqualFunc(spec.Backends, want, func(backend resources.APIServerBackend, probe resources.ProbeResult) bool {
			return backend.Probe == probe
		})
	}
}

func rerunIsolated(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)

	// The parent-death signal follows the thread that started the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	cmd := exec.CommandContext(t.Context(), self, "-test.v", "-test.timeout=10m", "-test.parallel=5", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), apiIsolated+"=1", harness.EnvBinary+"="+harness.Binary(t))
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

	for _, ip := range append(certified, address) {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(ip))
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
