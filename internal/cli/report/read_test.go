// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/guests"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestLiveLinks(t *testing.T) {
	t.Parallel()

	editApplied := func(f *fixture, m guests.Machine, config string) {
		require.NoError(f.t, f.guests.Close())
		require.NoError(f.t, safe.StateModify(f.t.Context(), f.State, omni.NewClusterMachineConfigStatus(m.UUID), func(res *omni.ClusterMachineConfigStatus) error {
			return res.TypedSpec().Value.SetUncompressedData([]byte(config))
		}))
	}

	for name, test := range map[string]struct {
		arrange func(f *fixture, cp, peer guests.Machine)
		state   report.State
		link    resources.LinkName
		reason  resources.Reason
	}{
		"all well": {func(f *fixture, cp, peer guests.Machine) { f.join(cp, peer) }, report.StateReady, "", ""},
		"no ConfigPatch": {func(f *fixture, _, _ guests.Machine) {
			require.NoError(f.t, f.State.Destroy(f.t.Context(), omni.NewConfigPatch(f.Provider.PatchID("cp")).Metadata()))
		}, report.StateBroken, resources.LinkPatchApplied, resources.ReasonConfigPatchMissing},
		"no first config": {func(f *fixture, cp, _ guests.Machine) {
			cp.Queued = true
			f.join(cp)
		}, report.StateBroken, resources.LinkPatchApplied, resources.ReasonUpdatePending},
		"a lock that holds back only another's patch": {func(f *fixture, cp, peer guests.Machine) {
			cp.Locked = true
			f.join(cp, peer)
			f.patch("400-other", "machine:\n  sysctls:\n    a.b: c\n", omni.LabelCluster, "prod")
			f.join(cp)
		}, report.StateReady, "", ""},
		"an Omni that keeps no applied config": {func(f *fixture, cp, peer guests.Machine) {
			f.join(cp, peer)
			editApplied(f, cp, "")
		}, report.StateReady, "", ""},
		"a config that is no YAML": {func(f *fixture, cp, peer guests.Machine) {
			f.join(cp, peer)
			editApplied(f, cp, "machine: [")
		}, report.StateUnknown, resources.LinkPatchApplied, resources.ReasonConfigUnreadable},
		"alone": {func(f *fixture, cp, _ guests.Machine) { f.join(cp) }, report.StateBroken, resources.LinkPeersUp, resources.ReasonNoPeers},
		"a peer that discovery lacks": {func(f *fixture, cp, peer guests.Machine) {
			peer.Undiscovered = true
			f.join(cp, peer)
		}, report.StateBroken, resources.LinkPeersUp, resources.ReasonPeersUndiscovered},
		"disconnected": {func(f *fixture, cp, peer guests.Machine) {
			cp.Disconnected = true
			f.join(cp, peer)
		}, report.StateUnknown, resources.LinkPeersUp, resources.ReasonMachineUnreachable},
		"all peers up, but a worker is none": {func(f *fixture, cp, peer guests.Machine) {
			f.join(cp, peer, worker("prod", "worker"))
		}, report.StateBroken, resources.LinkPeersUp, resources.ReasonPeersWithoutKubeSpan},
		"another cluster's worker": {func(f *fixture, cp, peer guests.Machine) { f.join(cp, peer, worker("test", "worker")) }, report.StateReady, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			f := newFixture(t)
			test.arrange(f, f.expose("prod", "cp"), f.expose("prod", "peer"))

			m := f.machine("cp")
			assert.Equal(t, []any{test.state, test.link, test.reason}, []any{m.State, m.Link, m.Reason})
			assert.Equal(t, m, f.read(report.Query{}).Machines[0], "alone and in the list")

			for _, link := range m.Links {
				if link.State != resources.LinkOK {
					assert.NotEmpty(t, link.Message, link.Name)
					assert.NotEmpty(t, link.Cure, link.Name)
				}
			}
		})
	}
}

func TestWhichMachinesAreShown(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	cp := f.expose("prod", "cp")
	f.expose("old", "leaving", func(spec *resources.KubeSpanExposureSpec) { spec.Phase = resources.PhaseReleasing })

	metal := sandbox.RequestSet{ID: "workers", ProviderID: "metal"}
	require.NoError(t, f.StandIn.SeedMachine(t.Context(), metal, "plain", "uuid"))

	untaken := infra.NewMachineRequest("untaken")
	untaken.Metadata().Labels().Set(omni.LabelInfraProviderID, "metal")
	require.NoError(t, f.State.Create(t.Context(), untaken))

	rows := func(query report.Query) (rows []string) {
		for _, m := range f.read(query).Machines {
			rows = append(rows, strings.TrimSpace(fmt.Sprintln(m.Provider, m.ID, m.State, m.Reason)))
		}

		return rows
	}

	all := []string{"kubevirt leaving releasing", "kubevirt cp broken NotInCluster", "metal untaken unexposed WaitingForProvider", "metal plain unexposed NotSelected"}
	assert.Equal(t, all, rows(report.Query{}))
	assert.Equal(t, all[2:], rows(report.Query{Provider: "metal"}))
	assert.Equal(t, all[3:], rows(report.Query{MachineSet: "workers"}))
	assert.Equal(t, all[1:2], rows(report.Query{Machine: strings.ToUpper(cp.UUID)}))
	assert.Empty(t, rows(report.Query{Machine: "c"}))
}

func TestAFailedReadIsAnErrorAndNoVerdict(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	f.join(f.expose("prod", "cp"))
	f.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		if call.Type == omni.ClusterMachineStatusType {
			return grpcstatus.Error(codes.Internal, "etcd is slow")
		}

		return next()
	})

	_, err := report.NewReader(f.ClientAs(f.reader), report.Query{}).Read(t.Context())
	require.ErrorContains(t, err, "etcd is slow")
}

func TestThePrintedClusterPatchFitsTheCluster(t *testing.T) {
	t.Parallel()

	for name, test := range map[string]struct {
		edit            func(*resources.KubeSpanExposureSpec)
		otherWorkersUse string
		reason          resources.Reason
		patch           string
	}{
		"legacy in the machine's patch": {func(*resources.KubeSpanExposureSpec) {}, "", report.ReasonClusterPatchNeeded, legacyOn},
		"no form yet":                   {onlyAnnounces, "", report.ReasonClusterPatchNeeded, legacyOn},
		"a worker has the document":     {onlyAnnounces, documentOn, report.ReasonClusterPatchNeeded, documentOn},
		"both forms":                    {func(*resources.KubeSpanExposureSpec) {}, documentOn, report.ReasonMixedForms, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			f := newFixture(t)
			machines := []guests.Machine{f.expose("prod", "cp", test.edit), worker("prod", "bare"), worker("prod", "other")}

			if test.otherWorkersUse != "" {
				f.patch("400-other", test.otherWorkersUse, omni.LabelCluster, "prod", omni.LabelClusterMachine, machines[2].UUID)
			}

			f.join(machines...)

			notices := f.read(report.Query{}).Notices
			require.Len(t, notices, 1)
			assert.Equal(t, test.reason, notices[0].Reason)
			assert.Equal(t, test.patch, notices[0].Patch)
			assert.Equal(t, []string{"prod-control-planes"}, notices[0].MachineSets)
			assert.Contains(t, notices[0].Cure, `"enable KubeSpan" button`)

			if test.patch == "" {
				return
			}

			f.patch("500-kubespan", notices[0].Patch, omni.LabelCluster, "prod")
			f.join(machines...)

			m := f.machine("cp")
			assert.Equal(t, report.StateReady, m.State)
			assert.Empty(t, m.Warnings, "KubeSpan is seen to be on")
		})
	}
}

func TestOurOwnClusterPatchNeedsNoNotice(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	f.expose("prod", "cp", func(spec *resources.KubeSpanExposureSpec) { spec.EnabledBy = resources.EnabledByCluster })
	assert.Empty(t, f.read(report.Query{}).Notices)
}

func TestOnePatchCuresTheOverlapOfAWholeCluster(t *testing.T) {
	t.Parallel()

	at := func(addr string) func(*resources.KubeSpanExposureSpec) {
		return func(spec *resources.KubeSpanExposureSpec) { spec.Backends = []netip.Addr{netip.MustParseAddr(addr)} }
	}

	f := newFixture(t)
	machines := []guests.Machine{f.expose("prod", "a", at("10.244.1.7")), f.expose("prod", "b", at("10.100.0.3"))}
	f.join(machines...)

	warnings := f.machine("a").Warnings
	require.Len(t, warnings, 1)
	assert.Equal(t, warnings[0].Patch, f.machine("b").Warnings[0].Patch)

	f.patch("400-subnets", warnings[0].Patch, omni.LabelCluster, "prod")
	f.join(machines...)

	for _, m := range f.read(report.Query{}).Machines {
		assert.Equal(t, report.StateReady, m.State)
		assert.Empty(t, m.Warnings)
	}
}

func TestCallsToOmniDoNotGrowWithTheMachines(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	calls := func() int {
		before := len(f.StandIn.Calls(f.reader))
		f.read(report.Query{})

		return len(f.StandIn.Calls(f.reader)) - before
	}

	f.join(f.expose("prod", "cp"))
	few := calls()
	require.Positive(t, few)

	for i := range 6 {
		f.join(f.expose(fmt.Sprint("cluster-", i%3), fmt.Sprint("cp-", i)))
	}

	assert.Equal(t, few, calls())
}

func TestFollowSaysWhenOmniIsLostAndCatchesUp(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	reports, outages := f.follow(report.Query{})
	waitFor := func(states ...report.State) {
		var seen []report.State

		f.WaitTrue(fmt.Sprint("machines in ", states), func() bool {
			for len(reports) > 0 {
				seen = nil

				for _, m := range (<-reports).Machines {
					seen = append(seen, m.State)
				}
			}

			return slices.Equal(seen, states)
		})
	}

	cp := f.expose("prod", "cp")
	waitFor(report.StateBroken)

	f.StandIn.Stop()
	f.WaitTrue("word of the outage", func() bool { return len(outages) > 0 })
	assert.False(t, report.IsRefusal(<-outages))

	peer := f.expose("prod", "peer")
	f.join(cp, peer)
	f.StandIn.Resume()
	waitFor(report.StateReady, report.StateReady)

	// No resource in Omni changes with this.
	peer.Firewalled = true
	f.join(peer)
	waitFor(report.StateBroken, report.StateBroken)
}

func TestFollowTellsARefusedKey(t *testing.T) {
	t.Parallel()

	f := newFixture(t)
	f.StandIn.RevokeKey(f.reader)

	_, outages := f.follow(report.Query{})
	err := <-outages
	require.ErrorContains(t, err, "has not expired")
	assert.True(t, report.IsRefusal(err))
}

// BenchmarkRead reads clusters of five machines: with their peers, without, and as a provider key does, which sees no config.
func BenchmarkRead(b *testing.B) {
	f := newFixture(b)

	var machines []guests.Machine

	for i := range 1000 {
		machines = append(machines, f.expose(fmt.Sprint("cluster-", i/5), fmt.Sprint("cp-", i)))
	}

	f.join(machines...)

	for _, run := range []struct {
		name  string
		key   sandbox.Key
		query report.Query
	}{
		{"recorded", f.ProviderKey, report.Query{}},
		{"applied", f.reader, report.Query{SkipPeers: true}},
		{"peers", f.reader, report.Query{}},
		{"one", f.reader, report.Query{Machine: "cp-1"}},
	} {
		b.Run(run.name, func(b *testing.B) {
			client := f.ClientAs(run.key)

			for b.Loop() {
				_, err := report.NewReader(client, run.query).Read(b.Context())
				require.NoError(b, err)
			}
		})
	}
}
