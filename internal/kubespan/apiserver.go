// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"slices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// APIServerForm returns the form in which a machine's config has the API server's settings. That follows from the version that
// its cluster was created with, unless a user has moved them. It is unknown without the operator key, and while that fails.
func (c Chooser) APIServerForm(m config.Machine) resources.Form {
	index := c.connected()
	if index == nil {
		return resources.FormUnknown
	}

	index.mu.Lock()
	defer index.mu.Unlock()

	cluster := index.clusterOf.parent[m.MachineSet]

	for _, at := range []scope{clusterScope(cluster), setScope(m.MachineSet), machineScope(m.MachineID), requestScope(m.RequestID)} {
		if slices.ContainsFunc(index.patches.byScope[at], func(p patch) bool { return p.APIServerInDocument }) {
			return resources.FormDocument
		}
	}

	switch initial, known := index.initial[cluster]; {
	case !known:
		return resources.FormUnknown
	case talosconfig.LastWithLegacyAPIServer().Before(initial):
		return resources.FormDocument
	default:
		return resources.FormLegacy
	}
}

func (x *Index) wakeAllSets() {
	for set := range x.clusterOf.parent {
		x.wakeSet(set)
	}
}
