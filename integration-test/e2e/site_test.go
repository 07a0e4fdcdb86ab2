// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build e2e && linux

package e2e_test

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"testing"
	"time"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	talosconfig "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
)

const machineSet = "prod-control-planes"

// site is a new host cluster with omni-kubespan beside it. Sites share the one node, so tests do not run in parallel.
type site struct {
	*harness.Env

	t          *testing.T
	controller *harness.Process
}

// newSite starts omni-kubespan with one pool, given as YAML in flow style, from which machineSet is exposed.
func newSite(t *testing.T, pool string) *site {
	t.Helper()

	return newSiteWithConfig(t, "pools: {public: "+pool+"}\nexpose: [{machineSet: "+machineSet+"}]\n")
}

func newSiteWithConfig(t *testing.T, config string) *site {
	t.Helper()

	s := &site{Env: harness.NewStandIn(t, harness.WithKube(startCluster(t))), t: t}
	s.controller = s.Run(config)

	t.Cleanup(func() {
		if t.Failed() {
			s.logDataPath()
		}
	})

	return s
}

// logDataPath shows each step from a Service to its pod, as the daemons' own output says nothing of a packet that is lost.
func (s *site) logDataPath() {
	// The test's own context has ended by now.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()

	list, err := s.Kube.DiscoveryV1().EndpointSlices(s.Namespace).List(ctx, metav1.ListOptions{})
	if assert.NoError(s.t, err) {
		for _, slice := range list.Items {
			s.t.Logf("EndpointSlice %s: %v", slice.Name, slice.Endpoints)
		}
	}

	for _, cmd := range []*exec.Cmd{exec.Command("nft", "list", "ruleset"), exec.Command("conntrack", "--dump", "--proto", "udp")} {
		out, err := output(cmd)
		assert.NoError(s.t, err)
		s.t.Logf("%s:\n%s", cmd, out)
	}
}

// vm is a requested machine that runs: a peer on the pod network, and the launcher pod that has its addresses.
type vm struct {
	*peer

	request string
	pod     string
}

func (s *site) startVMs(count int, options ...harness.SetOption) []*vm {
	s.t.Helper()

	return xslices.Map(s.RequestMachines(machineSet, count, options...), s.startVM)
}

func (s *site) startVM(request string) *vm {
	s.t.Helper()

	v := &vm{peer: newPeer(s.t, podLAN), request: request}
	s.addPod(v)

	return v
}

func (s *site) addPod(v *vm) {
	s.t.Helper()

	v.pod = s.AddPod(map[string]string{"vm.kubevirt.io/name": v.request}, xslices.Map(v.addresses, netip.Addr.String)...)
}

// patch reads a machine's ConfigPatch as Talos does. It is all that Talos would know.
func (s *site) patch(request string) talosconfig.Config {
	s.t.Helper()

	patch, err := configloader.NewFromBytes([]byte(s.WaitPatch(request)))
	require.NoError(s.t, err)

	return patch
}

// announced waits until a machine announces so many outside endpoints, then as many cluster IPs, and none of its own addresses.
func (s *site) announced(v *vm, families int) (outside, cluster []netip.AddrPort) {
	s.t.Helper()

	s.Wait("the endpoints of "+v.request, func() error {
		endpoints := s.patch(v.request).KubespanConfig().ExtraAnnouncedEndpoints()
		if len(endpoints) != 2*families {
			return fmt.Errorf("it announces %v", endpoints)
		}

		outside, cluster = endpoints[:families], endpoints[families:]

		return nil
	})

	for i := range families {
		require.True(s.t, !serviceRanges.contain(outside[i].Addr()) && serviceRanges.contain(cluster[i].Addr()), "it announces %v, then %v", outside, cluster)
	}

	require.Equal(s.t, []string{"!0.0.0.0/0", "!::/0"}, s.patch(v.request).NetworkKubeSpanConfig().Filters().Endpoints())

	return outside, cluster
}

// endpoint returns a machine's only outside endpoint.
func (s *site) endpoint(v *vm) netip.AddrPort {
	s.t.Helper()

	outside, _ := s.announced(v, 1)

	return outside[0]
}

// clusterEndpoint returns the only endpoint that a machine announces for its neighbours.
func (s *site) clusterEndpoint(v *vm) netip.AddrPort {
	s.t.Helper()

	_, cluster := s.announced(v, 1)

	return cluster[0]
}

// requireReachable has a peer dial each VM at its outside endpoint.
func (s *site) requireReachable(from *peer, vms ...*vm) {
	s.t.Helper()

	for _, v := range vms {
		s.requireReachableAt(from, v, s.endpoint(v))
	}
}

// requireReachableAt has a peer dial a VM, and ping it through the tunnel.
func (s *site) requireReachableAt(from *peer, v *vm, endpoint netip.AddrPort) {
	s.t.Helper()

	awaitForwarding(s.t, endpoint)
	from.dial(s.t, v.peer, endpoint)
	from.requireTunnel(s.t, v.peer, endpoint)
	s.t.Logf("%s pinged %s through %s", from.name, v.request, endpoint)
}

// watchPatch returns a check that a machine's ConfigPatch has been neither written nor made again since this call.
func (s *site) watchPatch(v *vm) (requireUntouched func()) {
	s.t.Helper()

	read := func() []any {
		metadata := harness.WaitResource(s.Omni, omni.NewConfigPatch(s.Provider.PatchID(v.request))).Metadata()

		return []any{metadata.Version().String(), metadata.Created()}
	}

	before := read()

	return func() {
		s.t.Helper()
		s.waitQuiet()
		require.Equal(s.t, before, read(), "the patch of %s was written", v.request)
	}
}

// waitQuiet waits for a second without a write, as neither the binary nor MetalLB can be asked whether it is done.
func (s *site) waitQuiet() {
	s.t.Helper()

	writes, since := s.Writes(), time.Now()

	s.WaitTrue("the writes to end", func() bool {
		if now := s.Writes(); now != writes {
			writes, since = now, time.Now()
		}

		return time.Since(since) > time.Second
	})
}
