// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

var apiServerMutants = []mutant{
	{
		name: "apiserver/another-omnis-service-adopted", pkg: "controllers", test: "TestAPIServerServiceSurvivesAWrongOmni", says: "APIServerEndpoints",
		edits: []edit{{"internal/apiserver/claim.go", "{ return slices.Contains(seen.requests, id) }", "{ return true }"}},
	},
	{
		name: "apiserver/emptied-when-cut-off", pkg: "internal/apiserver", test: "TestServeBackends", says: "uuu",
		edits: []edit{{"internal/apiserver/serving.go", "(inDoubt && slices.Contains(served, backend.Address))", "(inDoubt && len(served) < 0)"}},
	},
}
