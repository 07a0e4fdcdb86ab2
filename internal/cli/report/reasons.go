// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"cmp"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Reasons that break a link.
const (
	ReasonNotSelected        resources.Reason = "NotSelected"
	ReasonDenied             resources.Reason = "Denied"
	ReasonWaitingForProvider resources.Reason = "WaitingForProvider"
)

// Reasons why a link is unknown.
const (
	ReasonNotReached    resources.Reason = "NotReached"
	ReasonAccessDenied  resources.Reason = "AccessDenied"
	ReasonPeersNotAsked resources.Reason = "PeersNotAsked"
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

const avoidButton = `Do not use Omni's own "enable KubeSpan" button: it may write the other form, and a config with both is invalid.`

var cures = map[resources.Reason]string{
	ReasonNotSelected:        "Select its set with --expose, a rule in the config file or the MachineClass; if it is selected, start `omni-kubespan run`.",
	ReasonDenied:             "None is needed. To expose it, change that rule.",
	ReasonWaitingForProvider: "Start the infra provider, or see its log.",

	ReasonNotReached:    "Mend the links before it.",
	ReasonAccessDenied:  "Run status with a key or an omnictl context that has the Reader role.",
	ReasonPeersNotAsked: "Run status for this machine alone, without --peers=false.",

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
	condition.Cure = cmp.Or(cures[reason], condition.Cure)

	return condition
}
