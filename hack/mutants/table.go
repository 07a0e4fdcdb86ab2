// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import "slices"

const (
	faultSuite = "integration-test/faults"
	faultTest  = "TestFaults"
)

var table = slices.Concat(invariantMutants, faultMutants, apiServerMutants, moveMutants)

var faultMutants = []mutant{
	{
		name: "faults/endpoint-dropped-with-its-address", pkg: faultSuite, test: faultTest, says: "was left with no endpoint",
		edits: []edit{{"internal/service/addresses.go", "case len(held) > 0:", "case false:"}},
	},
	{
		name: "faults/port-freed-before-its-service", pkg: faultSuite, test: faultTest, says: "was freed while its Service",
		edits: []edit{{"internal/service/remove.go", "return terminating(current)", "return step.Result{}"}},
	},
	{
		name: "faults/claims-that-never-clash", pkg: faultSuite, test: faultTest, says: "stands in the patch requests of",
		edits: []edit{
			{"internal/exposure/external.go", "return service.ExternalClaimID(cfg, endpoint)", `return resources.AddressClaimID(endpoint) + "-" + claims.request`},
			{"internal/exposure/address.go", "if !taken {", "if !taken || true {"},
		},
	},
	{
		name: "faults/foreign-annotations-wiped", pkg: faultSuite, test: faultTest, says: "lost the load balancer's annotation",
		edits: []edit{{"internal/service/desired.go", "overlay(service.Annotations,", "overlay(nil,"}},
	},
	{
		name: "faults/newest-retired-endpoint-withdrawn", pkg: faultSuite, test: faultTest, says: "lost its endpoint without cause",
		edits: []edit{{"internal/exposure/retire.go", "return retired[:step.KeptRetired],", "return retired[len(retired)-step.KeptRetired:],"}},
	},
	{
		name: "faults/a-whole-set-withdraws-at-once", pkg: faultSuite, test: faultTest, says: "in the same hour as another machine",
		edits: []edit{{"internal/exposure/retire.go", "if turn.request != seen.id || ", "if "}},
	},
	{
		name: "faults/hiding-chosen-again", pkg: faultSuite, test: faultTest, says: "stopped hiding its own addresses",
		edits: []edit{{"internal/kubespan/announcement.go", "chosen.Obstacle = m.laterObstacle()", "chosen.Obstacle = m.firstObstacle(true)"}},
	},
	{
		name: "faults/patch-follows-each-flap", pkg: faultSuite, test: faultTest, says: "for its order alone",
		edits: []edit{{"internal/exposure/patch.go", "if len(endpoints) == len(stored) && ", "if false && "}},
	},
	{
		name: "faults/certificate-loses-its-old-names", pkg: faultSuite, test: faultTest, says: "lost the names",
		edits: []edit{{"internal/apiserver/retired.go", "return retired[:min(len(retired), step.KeptRetired)]", "return nil"}},
	},
	{
		name: "faults/cluster-patch-never-backs-off", pkg: faultSuite, test: faultTest, says: "does not back off",
		edits: []edit{{"controllers/operator.go", "patchLimiter:  throttle.New(throttle.ObjectBurst)", "patchLimiter: throttle.New(1 << 30)"}},
	},
}
