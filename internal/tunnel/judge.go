// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package tunnel

import (
	"net/netip"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// CureDiscovery is for one who sees the configs, and not the patch that has turned discovery off.
const CureDiscovery = "Turn discovery on again in the patch that turns it off; Omni's embedded discovery service will do."

// Machine is one whose patch request announces an endpoint.
type Machine struct {
	UUID, PatchID resource.ID
	// Endpoints are those in its exposure, and Patch is what its patch request says.
	Endpoints []netip.AddrPort
	Patch     talosconfig.Patch
	// HasPatch means that Omni has made a ConfigPatch of the request, and that it is not void.
	HasPatch     bool
	ControlPlane bool
	// Member and Cluster are zero while it is in no cluster.
	Member  Member
	Cluster Cluster
}

// JudgePatch decides whether the machine runs with our patch, and with KubeSpan on.
func (m Machine) JudgePatch() (resources.LinkState, resources.Condition) {
	config, hasConfig := m.Member.Config.Readable()
	announces := hasConfig && m.runsPatch(config)

	switch {
	case !m.HasPatch:
		return resources.LinkBroken, resources.ReasonConfigPatchMissing.Because("Omni has no ConfigPatch %s, or it is disabled", m.PatchID)
	case m.Member == Member{}:
		return resources.LinkBroken, resources.ReasonNotInCluster.Because("machine %s is in no cluster, so it has no config yet", m.UUID)
	case announces && config.Enable:
		// Whatever else waits or fails, the machine runs with this patch.
		return resources.LinkOK, resources.Condition{}
	case m.Member.Config != nil && !hasConfig:
		return resources.LinkUnknown, resources.ReasonConfigUnreadable.Because("the config of machine %s cannot be read: %v", m.UUID, m.Member.Config.Err)
	case m.Member.Refusal != "":
		refused := resources.ReasonConfigRejected.Because("the machine's new config was refused: %s", m.Member.Refusal)
		if m.Member.lacksDiscovery() {
			refused = m.Cluster.blameDiscovery(refused)
		}

		return resources.LinkBroken, refused
	case announces && m.Member.UpToDate:
		return resources.LinkBroken, m.Cluster.blameDiscovery(resources.ReasonKubeSpanOff.Because("the machine's config has the endpoint, but KubeSpan is off"))
	case m.Member.Locked:
		return resources.LinkBroken, resources.ReasonMachineLocked.Because("machine %s or its cluster %s is locked, so it gets no new config", m.UUID, m.Cluster.ID)
	case !hasConfig:
		return resources.LinkBroken, resources.ReasonUpdatePending.Because("Omni has not yet applied the machine's first config in cluster %s", m.Cluster.ID)
	default:
		return resources.LinkBroken, resources.ReasonUpdatePending.Because("Omni has not yet applied the new config to this machine of cluster %s", m.Cluster.ID)
	}
}

// runsPatch reports whether a config has all that the machine's patch adds to it. Other patches may add more.
func (m Machine) runsPatch(config talosconfig.Config) bool {
	return step.ContainsAll(config.Endpoints, m.Endpoints) && step.ContainsAll(config.Endpoints, m.Patch.Endpoints) &&
		step.ContainsAll(config.DirectNetworks, m.Patch.DirectNetworks) && (config.HideLocalEndpoints || !m.Patch.HideLocalEndpoints)
}

// Peers is a machine's own view of its peers.
type Peers struct {
	NotUp []string
	Total int
}

// JudgePeers decides whether a machine has a tunnel to every other of the cluster. Without its peers the link may be unknown, and the caller knows why.
func (c Cluster) JudgePeers(peers *Peers) (resources.LinkState, resources.Condition) {
	switch {
	case len(c.Off) > 0:
		// They are no peers at all, so the rest being up would prove nothing.
		return resources.LinkBroken, c.blameDiscovery(resources.ReasonPeersWithoutKubeSpan.Because("KubeSpan is off on %s of cluster %s", step.Some(c.Off), c.ID))
	case peers == nil:
		return resources.LinkUnknown, resources.Condition{}
	case len(peers.NotUp) > 0:
		return resources.LinkBroken,
			resources.ReasonPeerDown.Because("no tunnel to %s; %d of %d peers are up", step.Some(peers.NotUp), peers.Total-len(peers.NotUp), peers.Total)
	case peers.Total < c.On-1:
		return resources.LinkBroken,
			c.blameDiscovery(resources.ReasonPeersUndiscovered.Because("the machine has found %d of the %d other machines of cluster %s", peers.Total, c.On-1, c.ID))
	case peers.Total == 0:
		return resources.LinkBroken, resources.ReasonNoPeers.Because("no other machine of cluster %s runs yet", c.ID)
	default:
		return resources.LinkOK, resources.Condition{}
	}
}

// blameDiscovery names the cause of a link that breaks without discovery, whose usual cure would have more configs refused.
func (c Cluster) blameDiscovery(broken resources.Condition) resources.Condition {
	if len(c.NoDiscovery) > 0 {
		broken.Message += "; KubeSpan needs discovery, which a patch turns off for " + step.Some(c.NoDiscovery)
		broken.Cure = CureDiscovery
	}

	return broken
}
