// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"slices"
	"strings"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// NetworkWarnings says what in a machine's config keeps KubeSpan from working. The controller sees that only with the operator key.
func NetworkWarnings(config talosconfig.Config) []Warning {
	var warnings []Warning

	if discoveryIsOff(config) {
		warnings = append(warnings, Warning{Condition: because(resources.ReasonDiscoveryDisabled, "the machine's config turns discovery off, and KubeSpan needs it")})
	}

	if config.Firewall.Access() == talosconfig.Closed {
		closed := Warning{Condition: resources.ReasonFirewallClosed.Because("the machine's ingress firewall drops all that comes for KubeSpan, on UDP 51820")}

		// Otherwise a rule drops it, which no further rule undoes.
		if config.Firewall.Blocks == talosconfig.On {
			closed.Patch = talosconfig.FirewallPatch(nil)
		}

		warnings = append(warnings, closed)
	}

	return warnings
}

// discoveryIsOff needs no version: one that asks for more refuses the config, and says why.
func discoveryIsOff(config talosconfig.Config) bool {
	return config.Discovery.IsOff(talosconfig.Version{})
}

// lacksDiscovery also holds for a machine that has no config, as Talos has refused KubeSpan without discovery.
func lacksDiscovery(member *snapshot.Member) bool {
	config, _ := member.Runs()
	refusal := strings.ToLower(member.Status.TypedSpec().Value.LastConfigError)

	return discoveryIsOff(config) || (strings.Contains(refusal, "discovery") && strings.Contains(refusal, "kubespan"))
}

// blameDiscovery names the cause of the links that break without discovery, whose usual cure would have more configs refused.
func (s *subject) blameDiscovery() {
	if s.cluster == nil || len(s.cluster.noDiscovery) == 0 {
		return
	}

	for i := range s.Links {
		link := &s.Links[i]

		if slices.Contains([]resources.Reason{ReasonKubeSpanOff, ReasonPeersWithoutKubeSpan, ReasonPeersUndiscovered}, link.Reason) ||
			(link.Reason == ReasonConfigRejected && lacksDiscovery(s.member)) {
			link.Message += "; KubeSpan needs discovery, which a patch turns off for " + output.Some(s.cluster.noDiscovery)
			link.Cure = cures[resources.ReasonDiscoveryDisabled]
		}
	}
}
