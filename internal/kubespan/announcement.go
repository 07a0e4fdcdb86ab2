// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"net/netip"
	"slices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Announcer is a machine whose patch is being decided.
type Announcer struct {
	Machine

	Setup Setup
	Guest Guest
	Claim allocator.Claim
	// ClusterEndpoints are those of its Service, if there is one now and it leads to a pod.
	ClusterEndpoints []netip.AddrPort
	// Unconfigured means that the patch can still be in the machine's first config.
	Unconfigured bool
}

// ChooseAnnouncement returns what a machine announces beside its outside endpoints.
//
// A machine that has announced its own addresses never hides them, as their expiry would take it out of the mesh. The other way is safe.
func ChooseAnnouncement(cfg config.KubeSpan, m Announcer) resources.Announcement {
	chosen := m.Claim.Announcement

	switch {
	case chosen.Mode == "" && (m.HasPatch || m.Announced):
		return chosen
	// The operator key may tell the form a moment after the first patch.
	case chosen.Mode == "", chosen.Obstacle == resources.ObstacleFormUnknown && m.Unconfigured:
		chosen.Mode, chosen.Obstacle = cfg.Endpoints, onlyIf(cfg.Endpoints != resources.EndpointsAll, m.firstObstacle(cfg.Endpoints == resources.EndpointsStable))
	case chosen.Mode == resources.EndpointsStable:
		chosen.Obstacle = m.laterObstacle()
	}

	if chosen.Obstacle != "" {
		chosen.Mode = resources.EndpointsAll
	} else if chosen.Mode == "" {
		chosen.Mode = resources.EndpointsStable
	}

	if len(m.ClusterEndpoints) > 0 && (chosen.Mode == resources.EndpointsStable || len(chosen.ClusterEndpoints) > 0) {
		chosen.ClusterEndpoints = m.ClusterEndpoints
	}

	return chosen
}

// firstObstacle returns what keeps a new machine from hiding its addresses. Some things count only if the config has not asked for that.
func (m Announcer) firstObstacle(asked bool) resources.Obstacle {
	byClusterIP := len(m.ClusterEndpoints) > 0 && !m.Guest.mayDrop(m.ClusterEndpoints)
	// The host routes its pods to a load balancer's own address, but nothing says so of a router's or a node's.
	byOutside := m.Claim.Settings.Hairpin || (m.Claim.Frozen.Type == resources.PoolLoadBalancer && !mayBlockNeighbours(m.Claim.Settings))

	switch {
	case !asked && m.Claim.Frozen.Type == resources.PoolExternal:
		return resources.ObstacleExternalService
	case !asked && len(m.Claim.Settings.Selector) == 0:
		return resources.ObstacleNotAPod
	case !asked && m.Guest.FiltersEndpoints:
		return resources.ObstacleOwnFilter
	case m.Setup.Form == resources.FormUnknown:
		return resources.ObstacleFormUnknown
	case !byClusterIP && !byOutside:
		return resources.ObstacleNoPath
	case !m.Unconfigured:
		return resources.ObstacleJoinedEarlier
	default:
		return ""
	}
}

// laterObstacle returns what makes a machine that hides its addresses announce them after all.
func (m Announcer) laterObstacle() resources.Obstacle {
	switch settings, inside := m.Claim.Settings, m.Claim.Announcement.ClusterEndpoints; {
	case m.Setup.Form == resources.FormUnknown:
		return resources.ObstacleFormChanged
	case len(inside) > 0:
		// An edit of the source ranges closes the retired endpoints too. The guest's subnets are not guessed where the operator key has shown them.
		knowsSubnets := m.Setup.Cluster == "" || m.Guest.Talos != talosconfig.Version{}

		return onlyIf(len(settings.SourceRanges) > 0 && !settings.Hairpin && knowsSubnets && m.Guest.mayDrop(inside), resources.ObstacleNoPath)
	case len(m.Claim.Endpoints) == 0, !settings.Hairpin && mayBlockNeighbours(settings):
		return resources.ObstacleNoPath
	default:
		return ""
	}
}

// mayDrop reports an endpoint in the guest's own subnets. Once it runs Kubernetes, it may drop what is sent there.
func (g Guest) mayDrop(endpoints []netip.AddrPort) bool {
	return slices.ContainsFunc(endpoints, func(endpoint netip.AddrPort) bool { return g.Subnets.Contain(endpoint.Addr()) })
}

func mayBlockNeighbours(settings resources.Settings) bool {
	return len(settings.Advertise)+len(settings.SourceRanges) > 0
}

// WhyAll says why a machine announces its own addresses, and how to get one that does not. The reason is left to the caller.
func WhyAll(chosen resources.Announcement) (cause, cure string) {
	switch chosen.Obstacle {
	case resources.ObstacleNotAPod:
		return "it is no pod", "Set `kubespan.endpoints: stable`, with `hairpin: true` if the machines reach each other's outside endpoints, and replace the machine."
	case resources.ObstacleExternalService:
		return "its Service is not ours to restore, and etcd would depend on it", "Set `kubespan.endpoints: stable`, and replace the machine."
	case resources.ObstacleOwnFilter:
		return "a patch of yours sets filters.endpoints", "Remove that filter or set `kubespan.endpoints: stable`, and replace the machine."
	case resources.ObstacleFormUnknown:
		return "no form of KubeSpan's configuration was known to be safe",
			"Give --omni-operator-key-file, or set `kubespan.enable` to the form that the cluster uses, and replace the machine."
	case resources.ObstacleFormChanged:
		return "its patch had to do without a form while the cluster's changed, and hiding them again causes an outage", "Replace the machine."
	case resources.ObstacleNoPath:
		return "its neighbours might have reached neither its outside endpoint nor a cluster IP outside the guest's subnets",
			"Set `hairpin: true` on the pool if they reach the outside endpoints, " +
				"or give the guest other subnets than the host's, with --omni-operator-key-file so that they are seen; then replace the machine."
	case resources.ObstacleJoinedEarlier:
		return "it had joined Omni before its patch could be written, and hiding them later causes an outage", "Replace the machine while the controller runs."
	}

	if chosen.Mode == resources.EndpointsAll {
		return "kubespan.endpoints was all when it was exposed", "Remove that setting, and replace the machine."
	}

	return "an earlier release exposed it, and hiding them later causes an outage", "Replace the machine."
}
