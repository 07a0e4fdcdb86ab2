// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// All links of one machine are broken from the start, and each row cures the one before as status says.
func TestEachBrokenLinkIsNamedAlikeEverywhereAndItsCureWorks(t *testing.T) {
	t.Parallel()

	const config = "kubespan: {peerInterval: 200ms}\npools: {public: {ports: 52000-52000}}\nexpose: [{machineSet: first}]"

	u := newStatusUser(t, harness.New(t))
	page := u.StartUI(u.NewKey(sandbox.RoleReader, 0))
	controller := runProbed(t, u.Env, config)
	restart := func(config string) {
		controller.Stop()
		controller = runProbed(t, u.Env, config, "--expose", "prod-*", "--omni-operator-key-file", u.OperatorKeyFile)
	}

	u.WaitService(u.RequestMachines("first", 1)[0])
	u.VMProvider.HoldUUIDs("prod-booting")

	id, old := u.RequestMachines("prod-control-planes", 1)[0], u.RequestMachines("prod-old", 1, harness.TalosVersion("1.7.6"))[0]

	squatter, err := u.Kube.CoreV1().Services(u.Namespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: resources.ServiceName(id)},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	foreign := infra.NewConfigPatchRequest(u.Provider.PatchID(id))
	require.NoError(t, u.ProviderState().Create(t.Context(), foreign))

	worker := statusGuest("worker")
	worker.Firewalled = true

	for _, row := range []struct {
		// arrange returns the machine at which the link is now the first broken one.
		arrange func() string
		link    resources.LinkName
		reason  resources.Reason
		cure    string
		// metric is empty if the controller does not know the machine, and unlabelled is set then or before it has joined Omni.
		metric     string
		unlabelled bool
	}{
		{func() string { return id }, resources.LinkSelected, report.ReasonNotSelected, "--expose", "", true},
		{func() string {
			restart(config)

			return old
		}, resources.LinkSelected, resources.ReasonUnsupportedTalos, "Talos 1.8", "machines", false},
		{func() string { return id }, resources.LinkPortClaimed, resources.ReasonPoolFull, "Widen `ports`", "machines", false},
		{func() string {
			restart(strings.Replace(config, "-52000", "-52002", 1))

			return id
		}, resources.LinkService, resources.ReasonServiceNameTaken, "Delete", "machines", false},
		{func() string {
			require.NoError(t, u.Kube.CoreV1().Services(u.Namespace).Delete(t.Context(), squatter.Name, metav1.DeleteOptions{}))

			return id
		}, resources.LinkAddress, resources.ReasonWaitingForAddress, "load balancer", "machines", false},
		{func() string {
			u.SetIngress(id, "203.0.113.10")

			return id
		}, resources.LinkBackend, resources.ReasonNoBackend, "Wait for the VM to start", "machines", false},
		{func() string {
			u.AddVMPod(id, "10.42.0.7")

			return id
		}, resources.LinkPatchWritten, resources.ReasonPatchIDTaken, "Remove that ConfigPatchRequest", "machines", false},
		{func() string {
			booting := u.RequestMachines("prod-booting", 1)[0]
			u.AddVMPod(booting, "10.42.0.8")
			u.SetIngress(booting, "203.0.113.10")

			return booting
		}, resources.LinkPatchWritten, resources.ReasonWaitingForMachine, "join Omni", "machines", true},
		{func() string {
			require.NoError(t, u.ProviderState().TeardownAndDestroy(t.Context(), foreign.Metadata()))

			return id
		}, resources.LinkPatchApplied, resources.ReasonNotInCluster, "add it to a cluster", "tunnels", false},
		{func() string {
			u.patchCluster("400-kubespan", talosconfig.EnablingPatch(resources.FormLegacy))
			u.set(statusGuest(id), worker)

			return id
		}, resources.LinkPeersUp, resources.ReasonPeerDown, "UDP path", "tunnels", false},
	} {
		// Only the stand-in has machines that answer.
		if row.link == resources.LinkPeersUp && u.guests == nil {
			return
		}

		machine := row.arrange()
		link := u.seesBroken(machine, row.link, row.reason)
		assert.Contains(t, link.Cure, row.cure)

		u.Wait("the page to say the same", func() error {
			if shown := page.FirstLink(machine); shown != (resources.Link{Name: link.Name, State: link.State, Condition: link.Condition}) {
				return fmt.Errorf("it has %+v, and status %+v", shown, link)
			}

			return nil
		})

		if !row.unlabelled {
			u.seesLabel(machine, string(row.reason))
		}

		series := regexp.MustCompile(fmt.Sprintf(`^%s\{.*reason=%q}`, row.metric, row.reason))

		u.WaitTrue("the metric "+series.String(), func() bool {
			return row.metric == "" || slices.ContainsFunc(slices.Collect(maps.Keys(controller.scrape())), series.MatchString)
		})
	}

	controller.waitMetric(`control_planes{cluster="prod",reach="broken"}`, 1)

	worker.Firewalled = false
	u.set(worker)

	assert.Equal(t, []netip.AddrPort{netip.MustParseAddrPort("203.0.113.10:52001")}, u.seesHold(id, resources.LinkPeersUp).Endpoints)
	u.seesLabel(id, string(resources.PhaseAnnounced))
	u.WaitTrue("the page to name no link", func() bool { return page.FirstLink(id) == resources.Link{} })
	controller.wait(map[string]float64{`control_planes{cluster="prod",reach="ok"}`: 1, `tunnels{cluster="prod",reason=""}`: 1})
}

func TestStatusNamesEachCauseOfAnUnappliedPatchAndItsCureWorks(t *testing.T) {
	t.Parallel()

	u := newStatusUser(t, harness.NewStandIn(t))
	id := u.hosted("10.42.0.7", harness.TalosVersion("1.13.3"))
	guest := statusGuest(id)

	u.seesBroken(id, resources.LinkPatchApplied, resources.ReasonNotInCluster)

	guest.Queued = true
	u.set(guest)
	u.seesBroken(id, resources.LinkPatchApplied, resources.ReasonUpdatePending)

	// With the provider key alone, a patch for Talos 1.13 only announces.
	guest.Queued = false
	u.set(guest)
	assert.Contains(t, u.seesBroken(id, resources.LinkPatchApplied, resources.ReasonKubeSpanOff).Cure, "cluster patch")

	guest.Locked = true
	u.set(guest)
	u.patchCluster("400-kubespan", u.report(id).Notices[0].Patch)
	assert.Contains(t, u.seesBroken(id, resources.LinkPatchApplied, resources.ReasonMachineLocked).Cure, "unlock")

	// This is what Omni's button may write.
	u.patchCluster("500-prod-kubespan", "apiVersion: v1alpha1\nkind: KubeSpanConfig\nenabled: true\n")

	guest.Locked = false
	u.set(guest)
	assert.Contains(t, strings.ToLower(u.seesBroken(id, resources.LinkPatchApplied, resources.ReasonConfigRejected).Message), "kubespan")

	require.NoError(t, u.State.Destroy(t.Context(), omni.NewConfigPatch("500-prod-kubespan").Metadata()))
	assert.Empty(t, u.seesHold(id, resources.LinkPatchApplied).Warnings)
}

func TestStatusNamesEachCauseOfMissingPeersAndItsCureWorks(t *testing.T) {
	t.Parallel()

	u := newStatusUser(t, harness.NewStandIn(t))
	id := u.hosted("10.42.0.7")

	u.set(statusGuest(id))
	u.seesBroken(id, resources.LinkPeersUp, resources.ReasonNoPeers)

	behindNAT := statusGuest("worker-2")
	behindNAT.Firewalled = true

	u.set(statusGuest("worker-1"), behindNAT)
	assert.Contains(t, u.seesBroken(id, resources.LinkPeersUp, resources.ReasonPeersWithoutKubeSpan).Message, "worker-1")

	// The patch is copied from the terminal, as a user would.
	_, printed, _ := strings.Cut(u.text(), "invalid.\n\n")
	printed, _, _ = strings.Cut(printed, "\n\n")
	u.patchCluster("400-kubespan", strings.ReplaceAll("\n"+printed, "\n    ", "\n"))

	writes := u.Settle()

	link := u.seesBroken(id, resources.LinkPeersUp, resources.ReasonPeerDown)
	assert.Equal(t, "no tunnel to worker-2; 1 of 2 peers are up", link.Message)

	for _, suspect := range []string{"NAT", "firewall", "conntrack"} {
		assert.Contains(t, link.Cure, suspect)
	}

	m := u.report(id).Machines[0]
	assert.Empty(t, m.Warnings)

	for _, earlier := range m.Links[:7] {
		assert.Equal(t, resources.LinkOK, earlier.State, earlier.Name)
	}

	waiting := u.Start(u.args("--wait")...)
	waiting.WaitLog("Waiting for PeersUp: 0 of 1 machines; " + id + " is at PeersUp: PeerDown")

	behindNAT.Firewalled = false
	u.set(behindNAT)
	assert.Zero(t, waiting.Wait())
	assert.Regexp(t, id+` +public +203.0.113.10:52000 +stable +ready +- +- +2/2`, waiting.Logs())
	assert.Equal(t, writes, u.Writes(), "a peer that is down has nothing recreated")
}

func TestStatusQuotesTheLoadBalancer(t *testing.T) {
	t.Parallel()

	u := newStatusUser(t, harness.New(t))
	u.Embed(exposeAll)

	ids := u.RequestMachines("prod-control-planes", 2)
	service := u.WaitService(ids[0])

	for _, event := range []corev1.Event{
		{ReportingController: "ipallocator-repair-controller", Reason: "ClusterIPNotAllocated", LastTimestamp: metav1.NewTime(time.Now().Add(time.Minute))},
		{Source: corev1.EventSource{Component: "metallb-controller"}, Reason: "AllocationFailed", Message: "no available IPs\x1b[2J"},
	} {
		event.Name, event.Type = strings.ToLower(event.Reason), corev1.EventTypeWarning
		event.InvolvedObject = corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: u.Namespace, Name: service.Name, UID: service.UID}

		_, err := u.Kube.CoreV1().Events(u.Namespace).Create(t.Context(), &event, metav1.CreateOptions{})
		require.NoError(t, err)
	}

	u.EditServiceStatus(u.WaitService(ids[1]).Name, func(service *corev1.Service) {
		service.Status.Conditions = []metav1.Condition{{
			Type: "cilium.io/IPAMRequestSatisfied", Status: metav1.ConditionFalse, Reason: "no_pool", Message: "no pool matches", LastTransitionTime: metav1.Now(),
		}}
	})

	for i, quote := range []string{"no available IPs", "no pool matches"} {
		u.WaitTrue("status to quote "+quote, func() bool { return strings.Contains(u.text(ids[i]), quote) })
		u.seesBroken(ids[i], resources.LinkAddress, resources.ReasonWaitingForAddress)
		assert.NotContains(t, u.text(ids[i]), "\x1b")
		u.WaitAnnounced(ids[i], fmt.Sprintf("%s:%d", u.WaitService(ids[i]).Spec.ClusterIP, u.WaitClaim(ids[i]).TypedSpec().Port))
		assert.Empty(t, u.report(ids[i]).Machines[0].Endpoints, "the cluster IP is no outside endpoint")

		u.SetIngress(ids[i], "203.0.113.10")
		u.seesHold(ids[i], resources.LinkAddress)
	}
}

func TestStatusShowsTheBackendThroughARestartAndABadSelector(t *testing.T) {
	t.Parallel()

	u := newStatusUser(t, harness.New(t))
	u.Embed(tenPorts)

	id := u.RequestMachines("prod-control-planes", 1)[0]
	pod := u.AddVMPod(id, "10.244.1.7")
	service := u.SetIngress(id, "203.0.113.10")
	before := u.seesHold(id, resources.LinkPatchWritten)
	assert.Equal(t, []netip.Addr{netip.MustParseAddr("10.244.1.7")}, before.Backends)

	patch := harness.WaitResource(u.Omni, omni.NewConfigPatch(u.Provider.PatchID(id)))

	u.DeletePod(pod)
	assert.Contains(t, u.seesBroken(id, resources.LinkBackend, resources.ReasonNoBackend).Message, "vm.kubevirt.io/name="+id)

	gap := u.report(id).Machines[0]
	assert.Empty(t, gap.Backends)
	assert.Equal(t, before.Endpoints, gap.Endpoints)

	u.AddVMPod(id, "10.244.2.9")
	assert.Equal(t, []netip.Addr{netip.MustParseAddr("10.244.2.9")}, u.seesHold(id, resources.LinkPatchWritten).Backends)

	other := u.AddVMPod(id, "10.244.3.3")
	assert.Contains(t, u.seesBroken(id, resources.LinkBackend, resources.ReasonMultipleBackends).Message, "vm.kubevirt.io/name="+id)

	u.DeletePod(other)
	assert.Equal(t, before.Endpoints, u.seesHold(id, resources.LinkPatchWritten).Endpoints)
	assert.Equal(t, service.UID, u.WaitService(id).UID)
	assert.Equal(t, patch.Metadata().Version(), harness.WaitResource(u.Omni, patch).Metadata().Version())
}

func TestStatusReportsASubnetOverlapWithThePatchThatCuresIt(t *testing.T) {
	t.Parallel()

	u := newStatusUser(t, harness.NewStandIn(t))
	id := u.hosted("10.244.1.7")
	u.set(statusGuest(id))

	warnings := u.seesHold(id, resources.LinkPatchApplied).Warnings
	require.Len(t, warnings, 1)
	assert.Equal(t, report.ReasonSubnetOverlap, warnings[0].Reason)
	assert.Contains(t, warnings[0].Message, "10.244.0.0/16 holds 10.244.1.7")
	assert.Regexp(t, `(?s)SubnetOverlap: `+id+`.*podSubnets`, u.text())

	u.patchCluster("400-subnets", warnings[0].Patch)
	u.WaitTrue("the warning to go", func() bool { return len(u.seesHold(id, resources.LinkPatchApplied).Warnings) == 0 })
}

func TestStatusTellsOutsideClusterAndRetiredEndpointsApart(t *testing.T) {
	t.Parallel()

	u := newStatusUser(t, harness.New(t))
	id := u.hosted("10.42.0.7")
	inside := u.SetIngress(id, "203.0.113.11").Spec.ClusterIP + ":52000"

	u.WaitExposure(id, func(spec *resources.KubeSpanExposureSpec) bool { return len(spec.Retired) > 0 })
	u.Settle()

	m := u.report(id).Machines[0]
	assert.Equal(t, "stable [203.0.113.11:52000] ["+inside+"] [203.0.113.10:52000]",
		fmt.Sprintf("%s %v %v %v", m.Mode, m.Endpoints, m.ClusterEndpoints, m.RetiredEndpoints))
	assert.Regexp(t, `Mode: +stable\nInside: +`+inside+`.*\nRetired: +203.0.113.10:52000`, u.text(id))
}
