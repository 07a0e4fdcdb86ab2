// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package resources

// Reason names the kind of a condition. Scripts and alerts may match on it; messages and cures are for people.
type Reason string

// Reasons that break a link.
const (
	ReasonInvalidProviderData     Reason = "InvalidProviderData"
	ReasonUnknownPool             Reason = "UnknownPool"
	ReasonPoolNotAllowed          Reason = "PoolNotAllowed"
	ReasonUnsupportedTalos        Reason = "UnsupportedTalos"
	ReasonPoolFull                Reason = "PoolFull"
	ReasonWaitingForOperatorKey   Reason = "WaitingForOperatorKey"
	ReasonPortTaken               Reason = "PortTaken"
	ReasonEndpointConflict        Reason = "EndpointConflict"
	ReasonKubernetesNotConfigured Reason = "KubernetesNotConfigured"
	ReasonKubernetesUnavailable   Reason = "KubernetesUnavailable"
	ReasonServiceRejected         Reason = "ServiceRejected"
	ReasonServiceNameTaken        Reason = "ServiceNameTaken"
	ReasonNamespaceChanged        Reason = "NamespaceChanged"
	ReasonServiceTerminating      Reason = "ServiceTerminating"
	ReasonExternalServiceMissing  Reason = "ExternalServiceMissing"
	ReasonExternalServiceInvalid  Reason = "ExternalServiceInvalid"
	ReasonMultipleServices        Reason = "MultipleServices"
	ReasonWaitingForAddress       Reason = "WaitingForAddress"
	ReasonAddressMismatch         Reason = "AddressMismatch"
	ReasonAddressOutOfRange       Reason = "AddressOutOfRange"
	ReasonNoNodeAddress           Reason = "NoNodeAddress"
	ReasonHostNotResolved         Reason = "HostNotResolved"
	ReasonInvalidBackend          Reason = "InvalidBackend"
	ReasonNoBackend               Reason = "NoBackend"
	ReasonBackendNotReady         Reason = "BackendNotReady"
	ReasonMultipleBackends        Reason = "MultipleBackends"
	ReasonWaitingForMachine       Reason = "WaitingForMachine"
	ReasonPatchInvalid            Reason = "PatchInvalid"
	ReasonPatchIDTaken            Reason = "PatchIDTaken"
	ReasonPatchTerminating        Reason = "PatchTerminating"
	ReasonOmniRejected            Reason = "OmniRejected"
	ReasonBackingOff              Reason = "BackingOff"
)

// Reasons that break the last two links, which no exposure records.
const (
	ReasonConfigPatchMissing   Reason = "ConfigPatchMissing"
	ReasonNotInCluster         Reason = "NotInCluster"
	ReasonConfigRejected       Reason = "ConfigRejected"
	ReasonMachineLocked        Reason = "MachineLocked"
	ReasonUpdatePending        Reason = "UpdatePending"
	ReasonKubeSpanOff          Reason = "KubeSpanOff"
	ReasonPeersWithoutKubeSpan Reason = "PeersWithoutKubeSpan"
	ReasonNoPeers              Reason = "NoPeers"
	ReasonPeersUndiscovered    Reason = "PeersUndiscovered"
	ReasonPeerDown             Reason = "PeerDown"
)

// Reasons why one of those is unknown.
const (
	ReasonConfigUnreadable   Reason = "ConfigUnreadable"
	ReasonMachineUnreachable Reason = "MachineUnreachable"
)

// ReasonNotVisible is the reason of a link that cannot be seen from where we run.
const ReasonNotVisible Reason = "NotVisible"

// Reasons for warnings.
const (
	ReasonNoLongerSelected   Reason = "NoLongerSelected"
	ReasonPoolChanged        Reason = "PoolChanged"
	ReasonKubeSpanNotEnabled Reason = "KubeSpanNotEnabled"
	ReasonKubeSpanKept       Reason = "KubeSpanKept"
	ReasonSettingNotApplied  Reason = "SettingNotApplied"
	ReasonAddressFlapping    Reason = "AddressFlapping"

	ReasonKubeSpanFormConflict   Reason = "KubeSpanFormConflict"
	ReasonKubeSpanDisabledByUser Reason = "KubeSpanDisabledByUser"
	ReasonClusterPatchFailed     Reason = "ClusterPatchFailed"
	ReasonDiscoveryDisabled      Reason = "DiscoveryDisabled"
	ReasonFirewallClosed         Reason = "FirewallClosed"
)

// Reasons of a machine or an API server endpoint that follows its rule.
const (
	ReasonMovePending Reason = "MovePending"
	ReasonMoveBlocked Reason = "MoveBlocked"
	ReasonMoving      Reason = "Moving"
	ReasonMoveStalled Reason = "MoveStalled"
)

// Reasons about a whole installation.
const (
	ReasonControllerDown    Reason = "ControllerDown"
	ReasonOtherInstallation Reason = "OtherInstallation"
	ReasonOtherHost         Reason = "OtherHost"
	ReasonPoolClash         Reason = "PoolClash"
)

// Reasons that only an APIServerEndpoint has.
const (
	ReasonNoAPIServer           Reason = "NoAPIServer"
	ReasonAPIServersUnreachable Reason = "APIServersUnreachable"
	ReasonAPIServerDown         Reason = "APIServerDown"
	ReasonCertificatePending    Reason = "CertificatePending"
	ReasonCertificateNotPatched Reason = "CertificateNotPatched"
	ReasonAPIServerKept         Reason = "APIServerKept"
)

const cureEnableKubeSpan = "Add the cluster patch that status prints, or run the controller with --omni-operator-key-file."

var cures = map[Reason]string{
	ReasonInvalidProviderData:     "Give this machine a `machine:` rule, as its provider data cannot change. Correct the MachineClass with omnictl apply.",
	ReasonUnknownPool:             "Add the pool to the config file, or name another in a `machine:` rule, and for new machines in the MachineClass.",
	ReasonPoolNotAllowed:          "Add the set to the pool's `machineSets`, or name another pool: in its rule, its MachineClass or a `machine:` rule.",
	ReasonUnsupportedTalos:        "Replace the machine with one that runs Talos 1.8 or later.",
	ReasonPoolFull:                "Widen `ports`, or delete a machine: the first port to come free is taken at once.",
	ReasonPortTaken:               "Delete what holds the port now, or give this machine other `ports` in a `machine:` rule with `running: follow`.",
	ReasonWaitingForOperatorKey:   "Check that key with `omni-kubespan check`, or pin the port in a `machine:` rule.",
	ReasonEndpointConflict:        "Give each machine's Service an address and port of its own.",
	ReasonKubernetesNotConfigured: "Restart with --kubeconfig-file.",
	ReasonKubernetesUnavailable:   "Check the connection to the API server with `omni-kubespan check`. The call is retried.",
	ReasonServiceRejected:         "Fix the quota, RBAC rule, policy or pool setting that the message names. The call is retried.",
	ReasonServiceNameTaken:        "Delete or rename that Service, or run in another --namespace.",
	ReasonNamespaceChanged:        "Restart with the --namespace that the Service is in. One controller serves one namespace.",
	ReasonServiceTerminating:      "Wait for the load balancer to let go of it; if it never does, remove the finalizer.",
	ReasonExternalServiceMissing:  "Create a Service with that label, or switch the machine set to a pool of another type.",
	ReasonExternalServiceInvalid:  "Make it a LoadBalancer or NodePort Service, or give it externalIPs, with one UDP port to 51820.",
	ReasonMultipleServices:        "Remove the label from all but one of them.",
	ReasonWaitingForAddress:       "Check that a load balancer serves this Service's class, supports UDP and has the address, or any, free.",
	ReasonAddressMismatch:         "Check `loadBalancer`, and that the declared address is free in its pool; or open the firewall for the assigned one.",
	ReasonAddressOutOfRange:       "Correct the pool's `addressRanges`, or have an address in them assigned. An endpoint in use stands meanwhile.",
	ReasonNoNodeAddress:           "Admit the nodes' InternalIPs with the pool's `addressRanges`, set `advertise`, or correct `nodeSelector`.",
	ReasonHostNotResolved:         "Check the name and this process's DNS. The lookup is retried.",
	ReasonInvalidBackend:          "Correct `backend` in the config file.",
	ReasonNoBackend:               "Wait for the VM to start; if it runs, correct `backend` or --namespace, which must be the VM's.",
	ReasonBackendNotReady:         "Wait for the VM to start, or see why its pod is not ready with kubectl describe pod.",
	ReasonMultipleBackends:        "Make `backend.selector` match one VM, with {{ .RequestID }} in a label that is unique to it.",
	ReasonWaitingForMachine:       "Wait for the VM to boot and join Omni; if it never does, see the infra provider's log.",
	ReasonPatchInvalid:            "Correct what the message names. The last valid patch stands.",
	ReasonPatchIDTaken:            "Remove that ConfigPatchRequest with the tool that made it.",
	ReasonPatchTerminating:        "Wait for Omni to remove the ConfigPatch; if it never does, see Omni's log.",
	ReasonOmniRejected:            "Check the provider key with `omni-kubespan check`. The call is retried.",
	ReasonBackingOff:              "Stop the webhook, controller or second installation that changes it, or what flaps behind it. The write is retried.",
	ReasonNoAPIServer:             "Wait for the control plane to start; if it runs, check that this is its set, and each machine's Backend link.",
	ReasonAPIServersUnreachable:   "Run this process where it reaches the VMs' pods, and allow it TCP 6443 in network policies and in the Talos firewall.",
	ReasonAPIServerDown:           "Wait for the machine to start, or see its state in Omni. It is added as soon as it answers.",
	ReasonCertificatePending:      "Wait for Omni to apply the patch; if it never does, `omnictl cluster status CLUSTER` shows what holds it up.",
	ReasonCertificateNotPatched:   "Add the patch that `omni-kubespan status` prints to the cluster's control planes.",
	ReasonAPIServerKept:           "Undo the edit, or set `running: follow` on the set's rule to have the endpoint move.",
	ReasonMovePending:             "Wait: the machines of a set move one at a time. To call it off, undo the edit.",
	ReasonMoveBlocked:             "Correct what the message names, or undo the edit. The endpoint stands meanwhile.",
	ReasonMoving:                  "Wait. To go back, undo the edit.",
	ReasonMoveStalled:             "Correct what the message names, or undo the edit to go back. No other machine of the set moves meanwhile.",
	ReasonControllerDown:          "Start `omni-kubespan run`; if it runs, see its log and `omni-kubespan check`. Endpoints stand meanwhile.",
	ReasonOtherInstallation:       "Remove one of the two, or correct --namespace. One installation serves a provider.",
	ReasonOtherHost:               "Correct the kubeconfig.",
	ReasonPoolClash:               "Give each provider's pool `ports` of its own; to share a load balancer's address, also give both one `shareKey`.",
	ReasonNotVisible:              "Check this link by hand.",
	ReasonNoLongerSelected:        "Select the machine again, or release it with a rule that has `expose: false` and `running: follow`.",
	ReasonPoolChanged:             "Undo the edit, or add `running: follow` to the rule to have its machines move one at a time.",
	ReasonKubeSpanNotEnabled:      "Enable KubeSpan in a cluster patch, or give --omni-operator-key-file; `kubespan.enable: never` silences this.",
	ReasonKubeSpanKept:            "Replace the machine, or set `kubespan.enable` to the form that the cluster should use.",
	ReasonSettingNotApplied:       "Give --omni-operator-key-file, or set `kubespan.enable` to the form that the cluster uses.",
	ReasonAddressFlapping:         "Have only one load balancer serve the Service, as by the pool's `class`, or make DNS give one steady answer.",
	ReasonKubeSpanFormConflict:    "Rewrite the cluster's patches in one form. Every version of Talos takes machine.network.kubespan.",
	ReasonKubeSpanDisabledByUser:  "Remove `enabled: false` from that patch, or stop exposing the machine.",
	ReasonClusterPatchFailed:      "Check the operator key with `omni-kubespan check`, or delete the patch that holds the ID. The write is retried.",
	ReasonDiscoveryDisabled:       "Turn discovery on again in that patch; Omni's embedded discovery service will do. Or stop exposing the cluster's machines.",
	ReasonFirewallClosed:          "Admit UDP 51820 in the machine's ingress firewall, from the workers and from the host cluster's nodes.",

	ReasonConfigPatchMissing: "Wait a moment for Omni to make it; if it never does, check that the controller runs, and see Omni's log.",
	ReasonNotInCluster:       "Wait for Omni to add it to its machine set, or add it to a cluster.",
	ReasonConfigRejected:     "Correct or remove the config patch that the message points to. KubeSpan must be configured in one form only.",
	ReasonMachineLocked:      "Unlock it with `omnictl cluster machine unlock UUID`, or its cluster with `omnictl cluster unlock CLUSTER`.",
	ReasonUpdatePending: "Wait for Omni's rollout; if it stands still, `omnictl cluster status CLUSTER` shows " +
		"the operation or the machine that holds it up.",
	ReasonKubeSpanOff:          cureEnableKubeSpan + " Remove any patch that sets `enabled: false`.",
	ReasonPeersWithoutKubeSpan: cureEnableKubeSpan,
	ReasonNoPeers:              "Add machines to the cluster, or wait for them to get their config.",
	ReasonPeersUndiscovered:    "Wait for those machines to boot; if they run, check that discovery is on and that they all reach the discovery service.",
	ReasonPeerDown: "Allow first contact a minute or two. Then check the UDP path from that peer to this endpoint: " +
		"each firewall and sourceRanges, NAT and port forwards, and stale conntrack entries.",
	ReasonConfigUnreadable:   "Use a newer omni-kubespan, or read the config with `omnictl get redactedclustermachineconfig UUID -o yaml`.",
	ReasonMachineUnreachable: "Check in Omni that the machine and its cluster's control plane are running and connected.",
}
