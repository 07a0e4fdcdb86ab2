// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

func (p *planner) apiServers() []*group {
	var groups []*group

	for _, apiServer := range p.snapshot.APIServers() {
		if !p.coversSet(apiServer.MachineSet) {
			continue
		}

		g := &group{title: "API server endpoint of " + apiServer.MachineSet}

		for _, patch := range apiServer.Patches {
			g.add("delete", "ConfigPatchRequest", patch.Metadata().ID(), p.asProvider.tearDown(patch))
			g.warn(nil, "the API servers of %s restart, as their certificates lose the endpoint's names.", apiServer.MachineSet)
		}

		if apiServer.Orphaned {
			groups = append(groups, p.orphan(g.title, apiServer.Objects))
		} else {
			p.removeObjects(g, apiServer.Objects)
		}

		if apiServer.Endpoint != nil {
			p.expectService(g, apiServer.Endpoint.TypedSpec().Service, apiServer.Objects, len(apiServer.Patches) > 0)
			g.add("delete", "APIServerEndpoint", apiServer.MachineSet, p.asProvider.remove(apiServer.Endpoint))
		}

		groups = append(groups, g)
	}

	return groups
}
