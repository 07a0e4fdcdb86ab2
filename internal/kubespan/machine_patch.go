// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"net/netip"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// MachinePatch returns what a machine's patch says, the version to encode it for, and what of the config it leaves out.
// The claim has its announcement chosen, and the endpoints are all those to announce.
func MachinePatch(cfg config.KubeSpan, m Announcer, endpoints []netip.AddrPort) (talosconfig.Patch, talosconfig.Version, []resources.Condition) {
	patch, version := m.Setup.patch(cfg), PatchVersion(m.TalosVersion, m.Setup)
	patch.Endpoints, patch.HideLocalEndpoints = endpoints, m.hides()

	warnings := m.leftOut(cfg, len(endpoints) > 0)

	// A request keeps its version for life. While the operator key cannot tell of an upgrade, the rules in the patch do.
	running := m.Guest.Talos
	if running == (talosconfig.Version{}) {
		if running = version; len(m.Patch.DirectNetworks) > 0 {
			running = talosconfig.FirstWithDocument()
		}
	}

	switch {
	case len(cfg.Direct()) == 0:
	case !running.KnowsRoutingRules():
		warnings = append(warnings, notApplied("Upgrade the machine to Talos 1.13, and give --omni-operator-key-file so that the upgrade is seen.",
			"kubespan.directNetworks is left out, as Talos %s has no routing rules", running))
	case !version.KnowsRoutingRules():
		patch.DirectNetworks, version = cfg.Direct(), running
	default:
		patch.DirectNetworks = cfg.Direct()
	}

	return patch, version, warnings
}

// hides reports whether the patch hides the machine's own addresses. That of an earlier release goes on as it is.
func (m Announcer) hides() bool {
	if m.Claim.Announcement.Mode == "" {
		return m.Patch.HideLocalEndpoints && m.laterObstacle() == ""
	}

	return m.Claim.Announcement.Mode == resources.EndpointsStable
}

func (m Announcer) leftOut(cfg config.KubeSpan, announces bool) []resources.Condition {
	var warnings []resources.Condition

	formUnknown := m.Setup.Form == resources.FormUnknown

	if formUnknown && ((cfg.MTU != 0 && m.Setup.EnabledBy != resources.EnabledByCluster) || cfg.HideLocalEndpoints) {
		warnings = append(warnings, resources.ReasonSettingNotApplied.Because(
			"kubespan.mtu and kubespan.hideLocalEndpoints are left out, as no form of KubeSpan's configuration is known to be safe"))
	}

	switch {
	case !announces, formUnknown && cfg.HideLocalEndpoints:
	case cfg.Endpoints == resources.EndpointsStable && !m.hides():
		cause, cure := WhyAll(m.Claim.Announcement)
		warnings = append(warnings, notApplied(cure, "kubespan.endpoints is stable, but this machine announces its own addresses: %s", cause))
	case cfg.Endpoints == resources.EndpointsAll && m.hides():
		warnings = append(warnings, notApplied("Undo the edit, or add `running: follow` to its rule.",
			"kubespan.endpoints is all, but this machine goes on hiding its own addresses"))
	}

	return warnings
}

func notApplied(cure, format string, args ...any) resources.Condition {
	condition := resources.ReasonSettingNotApplied.Because(format, args...)
	condition.Cure = cure

	return condition
}
