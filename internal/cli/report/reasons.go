// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import "github.com/omni-kubespan/omni-kubespan/resources"

// Reasons that break a link.
const (
	ReasonNotSelected          resources.Reason = "NotSelected"
	ReasonDenied               resources.Reason = "Denied"
	ReasonWaitingForProvider   resources.Reason = "WaitingForProvider"
	ReasonConfigPatchMissing   resources.Reason = "ConfigPatchMissing"
	ReasonNotInCluster         resources.Reason = "NotInCluster"
	ReasonConfigRejected       resources.Reason = "ConfigRejected"
	ReasonMachineLocked        resources.Reason = "MachineLocked"
	ReasonUpdatePending        resources.Reason = "UpdatePending"
	ReasonKubeSpanOff          resources.Reason = "KubeSpanOff"
	ReasonPeersWithoutKubeSpan resources.Reason = "PeersWithoutKubeSpan"
	ReasonNoPeers              resources.Reason = "NoPeers"
	ReasonPeersUndiscovered    resources.Reason = "PeersUndiscovered"
	ReasonPeerDown             resources.Reason = "PeerDown"
)

// Reasons why a link is unknown.
const (
	ReasonNotReached         resources.Reason = "NotReached"
	ReasonAccessDenied       resources.Reason = "AccessDenied"
	ReasonConfigUnreadable   resources.Reason = "ConfigUnreadable"
	ReasonMachineUnreachable resources.Reason = "MachineUnreachable"
	ReasonPeersNotAsked      resources.Reason = "PeersNotAsked"
)

// Reasons for warnings and notices.
const (
	ReasonSubnetOverlap      resources.Reason = "SubnetOverlap"
	ReasonClusterPatchNeeded resources.Reason = "ClusterPatchNeeded"
	ReasonMixedForms         resources.Reason = "MixedForms"
	ReasonOtherFormConflicts resources.Reason = "OtherFormConflicts"

	ReasonOwnAddressesAnnounced resources.Reason = "OwnAddressesAnnounced"
	ReasonNoClusterEndpoint     resources.Reason = "NoClusterEndpoint"
)

const (
	cureEnableKubeSpan = "Add the cluster patch that status prints, or run the controller with --omni-operator-key-file."
	avoidButton        = `Do not use Omni's own "enable KubeSpan" button: it may write the other form, and a config with both is invalid.`
)

var cures = map[resources.Reason]string{
	ReasonNotSelected:        "Select its set with --expose, a rule in the config file or the MachineClass; if it is selected, start `omni-kubespan run`.",
	ReasonDenied:             "None is needed. To expose it, change that rule.",
	ReasonWaitingForProvider: "Start the infra provider, or see its log.",
	ReasonConfigPatchMissing: "Wait a moment for Omni to make it; if it never does, check that the controller runs, and see Omni's log.",
	ReasonNotInCluster:       "Wait for Omni to add it to its machine set, or add it to a cluster.",
	ReasonConfigRejected:     "Correct or remove the config patch that the message points to. KubeSpan must be configured in one form only.",
	ReasonMachineLocked:      "Unlock it with `omnictl cluster machine unlock UUID`, or its cluster with `omnictl cluster unlock CLUSTER`.",
	ReasonUpdatePending:      "Wait for Omni's rollout; if it stands still, `omnictl cluster status CLUSTER` shows the operation or the machine that holds it up.",
	ReasonKubeSpanOff:        cureEnableKubeSpan + " Remove any patch that sets `enabled: false`.",

	ReasonPeersWithoutKubeSpan: cureEnableKubeSpan,
	ReasonNoPeers:              "Add machines to the cluster, or wait for them to get their config.",
	ReasonPeersUndiscovered:    "Wait for those machines to boot; if they run, check that discovery is on and that they all reach the discovery service.",
	ReasonPeerDown: "Allow first contact a minute or two. Then check the UDP path from that peer to this endpoint: " +
		"each firewall and sourceRanges, NAT and port forwards, and stale conntrack entries.",

	resources.ReasonDiscoveryDisabled: "Turn discovery on again in the patch that turns it off; Omni's embedded discovery service will do.",

	ReasonNotReached:         "Mend the links before it.",
	ReasonAccessDenied:       "Run status with a key or an omnictl context that has the Reader role.",
	ReasonConfigUnreadable:   "Use a newer omni-kubespan, or read the config with `omnictl get redactedclustermachineconfig UUID -o yaml`.",
	ReasonMachineUnreachable: "Check in Omni that the machine and its cluster's control plane are running and connected.",
	ReasonPeersNotAsked:      "Run status for this machine alone, without --peers=false.",

	ReasonSubnetOverlap: "Put this patch into the cluster's template and create the cluster again: a running cluster cannot change its subnets. " +
		"First check that no network of yours uses the new ones.",
	ReasonClusterPatchNeeded: "Add this patch to the whole cluster, unless one of its patches configures KubeSpan in the other form. " + avoidButton,
	ReasonMixedForms:         "Enable KubeSpan on the machines that lack it with a patch on their machine set, not on the cluster. " + avoidButton,
	ReasonOtherFormConflicts: avoidButton,
	ReasonNoClusterEndpoint:  "If it is a pod, set `kubespan.endpoints: stable` and `running: follow`. Or set `kubespan.directNetworks`, from Talos 1.13 on.",
}

// because is Reason.Because with this package's cures.
func because(reason resources.Reason, format string, args ...any) resources.Condition {
	condition := reason.Because(format, args...)
	condition.Cure = cures[reason]

	return condition
}
