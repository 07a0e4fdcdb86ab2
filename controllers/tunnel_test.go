// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers //nolint:testpackage // the controllers are not exported

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	talos "github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/telemetry/metrics"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	announcing    = "apiVersion: v1alpha1\nkind: KubeSpanEndpointsConfig\nextraAnnouncedEndpoints: [203.0.113.10:52000]\n"
	enabling      = "machine: {network: {kubespan: {enabled: true}}}\n"
	patchedConfig = enabling + "---\n" + announcing
	// lasting is the first turn and the grace period.
	lasting = 5 * time.Minute
)

// tunnelRig has the cluster prod. Its machines "uuid" and "neighbour" are the provider's, and the first is an exposed control plane.
type tunnelRig struct {
	*operatorRig

	// peers are what a machine answers: names, with a minus before those that are down. A machine with nil does not answer.
	peers []string
	calls []time.Time
}

func withTunnelRig(t *testing.T, test func(*testing.T, *tunnelRig)) {
	withOperatorRig(t, func(t *testing.T, operator *operatorRig) {
		r := &tunnelRig{operatorRig: operator, peers: []string{"neighbour", "worker"}}
		r.readPeers = r.answer

		r.host("uuid", true)
		r.host("neighbour", false)
		r.runs("worker", enabling)
		test(t, r)
	})
}

func (r *tunnelRig) answer(context.Context, string, string) (peerStatuses, error) {
	var (
		names []string
		list  resource.List
	)

	r.locked(func() { names, r.calls = r.peers, append(r.calls, time.Now()) })

	if names == nil {
		return peerStatuses{}, context.DeadlineExceeded
	}

	for _, name := range names {
		peer, state := talos.NewPeerStatus(talos.NamespaceName, name), talos.PeerStateUp
		if strings.HasPrefix(name, "-") {
			state = talos.PeerStateDown
		}

		peer.TypedSpec().Label, peer.TypedSpec().State = strings.TrimPrefix(name, "-"), state
		list.Items = append(list.Items, peer)
	}

	return safe.NewList[*talos.PeerStatus](list), nil
}

func (r *tunnelRig) answers(peers []string, duration time.Duration) {
	r.locked(func() { r.peers = peers })
	r.pass(duration)
}

func (r *tunnelRig) host(uuid string, exposed bool) {
	request := infra.NewMachineRequestStatus("request-" + uuid)
	request.Metadata().Labels().Set(omni.LabelInfraProviderID, string(operatorProvider))
	request.TypedSpec().Value.Id = uuid
	r.save(request)
	r.runs(uuid, patchedConfig)

	if exposed {
		exposure := resources.NewKubeSpanExposure(operatorProvider, "request-"+uuid)
		*exposure.TypedSpec() = resources.KubeSpanExposureSpec{
			MachineID: uuid, MachineSet: "prod-control-planes", Phase: resources.PhaseAnnounced, Endpoints: []netip.AddrPort{netip.MustParseAddrPort("203.0.113.10:52000")},
		}

		r.save(exposure)
		r.save(omni.NewConfigPatch(operatorProvider.PatchID("request-" + uuid)))
	}
}

func (r *tunnelRig) runs(uuid, text string) {
	require.NoError(r.t, safe.StateModify(r.t.Context(), r.omni, omni.NewClusterMachineConfigStatus(uuid), func(status *omni.ClusterMachineConfigStatus) error {
		return status.TypedSpec().Value.SetUncompressedData([]byte(text))
	}))
	r.editMember(uuid, func(status *omni.ClusterMachineStatus) {
		status.Metadata().Labels().Set(omni.LabelCluster, "prod")
		status.Metadata().Labels().Set(omni.LabelHostname, strings.ToUpper(uuid)+".example.com")
		status.TypedSpec().Value.ConfigUpToDate = true
	})
}

func (r *tunnelRig) rename(uuid, hostname string) {
	r.editMember(uuid, func(status *omni.ClusterMachineStatus) { status.Metadata().Labels().Set(omni.LabelHostname, hostname) })
}

func (r *tunnelRig) editMember(uuid string, edit func(*omni.ClusterMachineStatus)) {
	require.NoError(r.t, safe.StateModify(r.t.Context(), r.omni, omni.NewClusterMachineStatus(uuid), func(status *omni.ClusterMachineStatus) error {
		edit(status)

		return nil
	}))
	r.pass(0)
}

// told returns the state label, and the reason and the reach by which the machine is counted.
func (r *tunnelRig) told() string {
	var snapshot metrics.Snapshot

	r.env.countTunnels(&snapshot)

	told := []string{r.shown()[resources.LabelState]}

	for _, counts := range []map[metrics.InCluster]int{snapshot.Tunnels, snapshot.ControlPlanes} {
		for in := range counts {
			told = append(told, in.State)
		}
	}

	return strings.Join(told, "/")
}

func (r *tunnelRig) written() (writes int) {
	r.locked(func() { writes = r.writes })

	return writes
}

func TestTunnelFaultsThatLastAreToldAndOutlastARestart(t *testing.T) {
	peers := func(names ...string) func(*tunnelRig) {
		return func(r *tunnelRig) { r.answers(append([]string{}, names...), 0) }
	}

	for name, test := range map[string]struct {
		fault func(*tunnelRig)
		want  string
	}{
		"none":                         {func(*tunnelRig) {}, "Announced//ok"},
		"one dead worker of two":       {peers("neighbour", "worker", "-other"), "PeerDown/PeerDown/ok"},
		"VMs that only see each other": {peers("neighbour", "-worker"), "PeerDown/PeerDown/broken"},
		"no peers at all":              {peers(), "PeersUndiscovered/PeersUndiscovered/broken"},
		"no answer":                    {func(r *tunnelRig) { r.answers(nil, 0) }, "Announced/MachineUnreachable/unknown"},
		"a VM whose host name is no node name": {func(r *tunnelRig) {
			r.rename("neighbour", "_VM_2 (b)")
			peers("vm-2b.example.com", "-worker")(r)
		}, "PeerDown/PeerDown/broken"},
		"a renamed VM is no worker":     {peers("talos-abc-def", "-worker"), "PeerDown/PeerDown/broken"},
		"a renamed worker is still one": {peers("-neighbour", "talos-abc-def"), "PeerDown/PeerDown/ok"},
		"a worker with a VM's short name": {func(r *tunnelRig) {
			r.rename("worker", "neighbour")
			peers("neighbour.a.example.com", "neighbour.b.example.com")(r)
		}, "Announced//ok"},
		"no worker yet": {func(r *tunnelRig) {
			r.destroy(omni.NewClusterMachineStatus("worker"))
			peers("neighbour")(r)
		}, "Announced//unknown"},
		"a worker without KubeSpan": {func(r *tunnelRig) {
			r.runs("worker", "machine: {}")
			peers("neighbour")(r)
		}, "PeersWithoutKubeSpan/PeersWithoutKubeSpan/broken"},
		"KubeSpan is off": {func(r *tunnelRig) { r.runs("uuid", announcing) }, "KubeSpanOff/KubeSpanOff/broken"},
		"the first configs are refused": {func(r *tunnelRig) {
			for _, uuid := range []string{"uuid", "worker"} {
				r.destroy(omni.NewClusterMachineConfigStatus(uuid))
				r.editMember(uuid, func(status *omni.ClusterMachineStatus) { status.TypedSpec().Value.LastConfigError = "needs discovery" })
			}
		}, "ConfigRejected/ConfigRejected/broken"},
		"a config that cannot be read": {func(r *tunnelRig) { r.runs("uuid", "machine: [") }, "Announced/ConfigUnreadable/unknown"},
		"an earlier patch still works": {func(r *tunnelRig) { r.runs("uuid", enabling) }, "UpdatePending/UpdatePending/ok"},
		"the patch has gone": {
			func(r *tunnelRig) { r.destroy(omni.NewConfigPatch(operatorProvider.PatchID("request-uuid"))) }, "ConfigPatchMissing/ConfigPatchMissing/ok",
		},
		"Omni keeps no copy of what it applied": {func(r *tunnelRig) {
			generated := omni.NewRedactedClusterMachineConfig("uuid")
			require.NoError(r.t, generated.TypedSpec().Value.SetUncompressedData([]byte(patchedConfig)))
			r.save(generated)
			r.destroy(omni.NewClusterMachineConfigStatus("uuid"))
		}, "Announced//ok"},
	} {
		t.Run(name, func(t *testing.T) {
			withTunnelRig(t, func(t *testing.T, r *tunnelRig) {
				r.start()
				r.pass(time.Minute)
				require.Equal(t, "Announced//ok", r.told())

				writes := r.written()

				test.fault(r)
				r.pass(2 * time.Minute)
				assert.Equal(t, writes, r.written(), "it may yet be brief")

				r.pass(lasting)
				assert.Equal(t, test.want, r.told())

				writes = r.written()

				r.stop()
				r.start()
				r.pass(lasting)
				assert.Equal(t, test.want, r.told())
				assert.Equal(t, writes, r.written())

				r.destroy(resources.NewKubeSpanExposure(operatorProvider, "request-uuid"))
				assert.Nil(t, r.machineLabels())

				var snapshot metrics.Snapshot

				r.env.countTunnels(&snapshot)
				assert.Empty(t, snapshot.Tunnels)
			})
		})
	}
}

func TestBriefDropsAndFailedCallsWriteNoLabel(t *testing.T) {
	withTunnelRig(t, func(t *testing.T, r *tunnelRig) {
		up, down := r.peers, []string{"neighbour", "-worker"}

		r.start()

		writes := r.written()

		for range 5 {
			r.answers(down, 2*time.Minute)
			r.answers(up, time.Minute)
		}

		r.answers(down, time.Minute)
		r.answers(nil, time.Hour)
		r.answers(up, time.Minute)
		assert.Equal(t, writes, r.written())

		r.answers(down, lasting)
		r.answers(nil, time.Minute)
		assert.Equal(t, "PeerDown/PeerDown/broken", r.told())

		// Neither is a cure.
		r.runs("uuid", enabling)
		r.pass(time.Minute)
		r.runs("uuid", patchedConfig)
		r.pass(time.Hour)
		assert.Equal(t, writes+1, r.written())

		r.answers(up, time.Minute)
		assert.Equal(t, "Announced//ok", r.told())
	})
}

func TestPeersNeedNeverBeAsked(t *testing.T) {
	withTunnelRig(t, func(t *testing.T, r *tunnelRig) {
		r.start()
		r.answers([]string{"-worker"}, lasting)
		require.Equal(t, "PeerDown/PeerDown/broken", r.told())

		r.stop()
		r.peerInterval, r.calls = config.Never, nil
		r.start()
		assert.Equal(t, "Announced/NotVisible/unknown", r.told())

		r.runs("uuid", enabling)
		r.pass(lasting)
		assert.Equal(t, "UpdatePending/UpdatePending/unknown", r.told())
		r.locked(func() { assert.Empty(t, r.calls) })
	})
}

func TestCallsForPeersAreSpreadAndBounded(t *testing.T) {
	withTunnelRig(t, func(t *testing.T, r *tunnelRig) {
		const machines = 300

		for i := range machines - 1 {
			r.host(fmt.Sprint("machine-", i), true)
		}

		// So many new labels may overrun the state's history, and restart the watches.
		r.start()
		r.pass(time.Minute)
		r.locked(func() { r.calls = nil })
		r.pass(machines * time.Second)

		r.locked(func() {
			require.Len(t, r.calls, 2*machines, "two a second")
			slices.SortFunc(r.calls, time.Time.Compare)

			for i, call := range r.calls[15:] {
				assert.Greater(t, call.Sub(r.calls[i]), time.Second)
			}
		})
	})
}
