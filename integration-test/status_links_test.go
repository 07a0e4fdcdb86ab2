// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// The first six links are broken from the start, and each is cured as status says.
func TestStatusNamesEachRecordedLinkAndItsCureWorks(t *testing.T) {
	t.Parallel()

	const config = "pools: {public: {ports: 52000-52000}}\nexpose: [{machineSet: first}]"

	u := newStatusUser(t, harness.New(t))
	controller := u.Run(config)
	u.WaitService(u.RequestMachines("first", 1)[0])

	u.VMProvider.HoldUUIDs("prod-control-planes")
	id := u.RequestMachines("prod-control-planes", 1)[0]

	squatter, err := u.Kube.CoreV1().Services(u.Namespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: resources.ServiceName(id)},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	link := u.seesBroken(id, resources.LinkSelected, report.ReasonNotSelected)
	assert.Equal(t, "not selected, or the controller is not running", link.Message)
	assert.Contains(t, link.Cure, "--expose")
	controller.Stop()
	controller = u.Run(config, "--expose", "prod-*")

	assert.Contains(t, u.seesBroken(id, resources.LinkPortClaimed, resources.ReasonPoolFull).Cure, "Widen `ports`")
	controller.Stop()
	u.Run(strings.Replace(config, "-52000", "-52001", 1), "--expose", "prod-*")

	assert.Contains(t, u.seesBroken(id, resources.LinkService, resources.ReasonServiceNameTaken).Cure, "Delete")
	require.NoError(t, u.Kube.CoreV1().Services(u.Namespace).Delete(t.Context(), squatter.Name, metav1.DeleteOptions{}))

	assert.Contains(t, u.seesBroken(id, resources.LinkAddress, resources.ReasonWaitingForAddress).Cure, "load balancer")
	u.SetIngress(id, "203.0.113.10")

	assert.Contains(t, u.seesBroken(id, resources.LinkBackend, resources.ReasonNoBackend).Cure, "Wait for the VM to start")
	u.AddVMPod(id, "10.42.0.7")

	assert.Contains(t, u.seesBroken(id, resources.LinkPatchWritten, resources.ReasonWaitingForMachine).Cure, "join Omni")
	require.NoError(t, u.VMProvider.ReleaseUUIDs(t.Context(), "prod-control-planes"))

	assert.Equal(t, []netip.AddrPort{netip.MustParseAddrPort("203.0.113.10:52001")}, u.seesHold(id, resources.LinkPatchWritten).Endpoints)
	u.seesBroken(id, resources.LinkPatchApplied, resources.ReasonNotInCluster)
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
