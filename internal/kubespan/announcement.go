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
	// Moving means that it has its set's turn to move, and MovesTo is the mode, if any, that it is then to take.
	Moving  bool
	MovesTo resources.EndpointsMode
}

// ChooseAnnouncement returns what a machine announces beside its outside endpoints.
//
// A machine that has announced its own addresses hides them only in a move, as their expiry takes it out of the mesh. The other way is safe.
func ChooseAnnouncement(cfg config.KubeSpan, m Announcer) resources.Announcement {
	chosen := m.Claim.Announcement

	switch mode := NewMode(m.MovesTo, m); {
	case mode != "":
		chosen.Mode, chosen.Obstacle = mode, ""
	// Its old endpoint is closed, so it needs a path as a new machine does.
	case m.Moving && m.hides() && (m.knowsSubnets() || len(m.ClusterEndpoints) == 0) && m.firstObstacle(true) == resources.ObstacleNoPath && m.isLocated():
		chosen.Obstacle = resources.ObstacleNoPath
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

// NewMode returns the wanted mode, if a move can bring the machine to it and it has another.
func NewMode(wanted resources.EndpointsMode, m Announcer) resources.EndpointsMode {
	// One that an earlier release has hidden lacks the cluster endpoints.
	isStable := m.Claim.Announcement.Mode == resources.EndpointsStable

	switch {
	case !m.HasPatch, wanted == "", wanted == resources.EndpointsStable && isStable, wanted == resources.EndpointsAll && !m.hides():
		return ""
	case wanted == resources.EndpointsAll:
		return wanted
	}

	m.Unconfigured, m.Claim.Announcement.ClusterEndpoints = true, m.ClusterEndpoints

	return onlyIf(m.knowsSubnets() && m.firstObstacle(true) == "" && m.laterObstacle() == "", wanted)
}

// knowsSubnets is false where the guest's subnets would be guessed, though the operator key has shown them before.
func (m Announcer) knowsSubnets() bool {
	return m.Setup.Cluster == "" || m.Guest.Talos != talosconfig.Version{}
}

// isLocated is false while a Service that would give it cluster endpoints is missing.
func (m Announcer) isLocated() bool {
	return len(m.ClusterEndpoints) > 0 || len(m.Claim.Announcement.ClusterEndpoints) == 0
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
		// An edit of the source ranges closes the retired endpoints too.
		return onlyIf(len(settings.SourceRanges) > 0 && !settings.Hairpin && m.knowsSubnets() && m.Guest.mayDrop(inside), resources.ObstacleNoPath)
	case len(m.Claim.Endpoints) == 0 && !m.Moving, !settings.Hairpin && mayBlockNeighbours(settings):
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
	const follow = "`kubespan.endpoints: stable`, and `running: follow` on its rule."

	switch chosen.Obstacle {
	case resources.ObstacleNotAPod:
		return "it is no pod", "Set `hairpin: true` if the machines reach each other's outside endpoints; then set " + follow
	case resources.ObstacleExternalService:
		return "its Service is not ours to restore, and etcd would depend on it", "Set " + follow
	case resources.ObstacleOwnFilter:
		return "a patch of yours sets filters.endpoints", "Remove that filter; then set " + follow
	case resources.ObstacleFormUnknown:
		return "no form of KubeSpan's configuration was known to be safe",
			"Give --omni-operator-key-file, or set `kubespan.enable` to the form that the cluster uses; then set " + follow
	case resources.ObstacleFormChanged:
		return "its patch had to do without a form while the cluster's changed, and hiding them again causes an outage", "Set " + follow
	case resources.ObstacleNoPath:
		return "its neighbours might have reached neither its outside endpoint nor a cluster IP outside the guest's subnets",
			"Set `hairpin: true` on the pool if they reach the outside endpoints, " +
				"or give the guest other subnets than the host's, with --omni-operator-key-file so that they are seen; then set " + follow
	case resources.ObstacleJoinedEarlier:
		return "it had joined Omni before its patch could be written, and hiding them later causes an outage", "Set " + follow
	}

	if chosen.Mode == resources.EndpointsAll {
		return "kubespan.endpoints was all, or it was released once", "Set " + follow
	}

	return "an earlier release exposed it, and hiding them later causes an outage", "Set " + follow
}
