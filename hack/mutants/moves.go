// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

var moveMutants = []mutant{
	{
		name: "moves/nobody-waits-for-a-turn", pkg: faultSuite, test: faultTest, says: "two machines of a set move at once",
		edits: []edit{{"internal/exposure/turn.go", `Problem: resources.ReasonMovePending.Because("%s: it waits for its turn", wanted.change)`, ""}},
	},
	{
		name: "moves/no-pause", pkg: "internal/move", test: "TestJudge", says: "in the pause",
		edits: []edit{{"internal/move/progress.go", "since.Add(progress.Pause)", "since"}},
	},
	{
		name: "moves/every-rule-is-followed", pkg: faultSuite, test: faultTest, says: "does not follow its rule",
		edits: []edit{{"internal/exposure/intent.go", "follows := asked.Follow ||", "follows := true ||"}},
	},
	{
		name: "moves/an-old-service-wins", pkg: "controllers", test: "TestAServiceThatComesBackAfterAMoveIsClosed", says: "the Service to go",
		edits: []edit{{"internal/exposure/move.go", "chosen.claim.Generation + 1", "chosen.claim.Generation"}},
	},
	{
		name: "moves/release-turns-kubespan-off", pkg: faultSuite, test: faultTest, says: "KubeSpan was turned off on",
		edits: []edit{{"internal/exposure/patch.go", "machine.Claim = allocator.Claim{", `machine.Setup.EnabledBy, machine.Claim = "", allocator.Claim{`}},
	},
}
