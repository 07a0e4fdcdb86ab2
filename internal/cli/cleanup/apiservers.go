// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

func (s *surveyor) surveyAPIServers() {
	for _, apiServer := range s.inventory.APIServers() {
		if !s.coversSet(apiServer.MachineSet) {
			continue
		}

		g := &group{title: "API server endpoint of " + apiServer.MachineSet}

		for _, patch := range apiServer.Patches {
			g.add("delete", "ConfigPatchRequest", patch.Metadata().ID(), tearDown(s.opts.State, patch))
			s.warn(nil, "the API servers of %s restart, as their certificates lose the endpoint's names.", apiServer.MachineSet)
		}

		if apiServer.Orphaned {
			s.addGroup(stageAPIServers, s.orphan(g.title, apiServer.Objects))
		} else {
			s.removeObjects(g, apiServer.Objects)
		}

		if apiServer.Endpoint != nil {
			s.expectService(apiServer.Endpoint.TypedSpec().Service, apiServer.Objects, len(apiServer.Patches) > 0)
			g.add("delete", "APIServerEndpoint", apiServer.MachineSet, remove(s.opts.State, apiServer.Endpoint))
		}

		s.addGroup(stageAPIServers, g)
	}
}
