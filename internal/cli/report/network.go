// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/tunnel"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// NetworkWarnings says what in a machine's config keeps KubeSpan from working. The controller sees that only with the operator key.
func NetworkWarnings(config talosconfig.Config) []Warning {
	var warnings []Warning

	if tunnel.DiscoveryIsOff(config) {
		off := resources.ReasonDiscoveryDisabled.Because("the machine's config turns discovery off, and KubeSpan needs it")
		off.Cure = tunnel.CureDiscovery
		warnings = append(warnings, Warning{Condition: off})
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
