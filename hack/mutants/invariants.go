// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

const integration = "integration-test"

// invariantMutants each remove the code that guards one invariant of docs/architecture.md.
var invariantMutants = []mutant{
	{
		name: "invariant-1/patch-request-under-our-own-name", pkg: "controllers", test: "TestMachinesAreDeletedWhileWeAreDead", says: "the deletion of set joined",
		edits: []edit{{"internal/patchrequest/patchrequest.go", "owned.New(st, provider.PatchRequestOwner())", "owned.New(st, resources.ExposureOwner)"}},
	},
	{
		name: "invariant-2/failed-read-taken-for-a-deletion", pkg: "controllers", test: "TestAFailedReadRemovesNothing", says: "Not equal",
		edits: []edit{{"internal/exposure/observe.go", `nil, fmt.Errorf("failed to read the machine request %s: %w", id, err)`, "nil, nil"}},
	},
	{
		name: "invariant-2/unseen-service-taken-for-missing", pkg: "controllers", test: "TestAnExternalServiceThatOneInstanceHasNotSeenKeepsItsEndpoint",
		says:  "the lagging instance sent",
		edits: []edit{{"internal/exposure/external.go", " && len(heldEndpoints(seen)) == 0 && len(seen.claims) == 0", ""}},
	},
	{
		name: "invariant-2/any-omni-may-delete", pkg: "controllers", test: "TestAWrongOmniDeletesNothing", says: "the report",
		edits: []edit{{"internal/exposure/reconciler.go", "known := seen.exposure != nil || len(seen.claims) > 0", "known := true"}},
	},
	{
		name: "invariant-3/document-sent-to-any-version", pkg: "internal/talosconfig", test: "TestNoVersionGetsADocumentThatItDoesNotKnow", says: "KubeSpanConfig",
		edits: []edit{{"internal/talosconfig/patch.go", "case p.configuresKubeSpan() && !version.Knows(p.Form):", "case false:"}},
	},
	{
		name: "invariant-4/port-not-claimed-by-its-id", pkg: "controllers", test: "TestAPortThatAnotherInstanceClaimsFirstIsNotUsed", says: "for its own",
		edits: []edit{
			{"internal/exposure/claims.go", "if claim.TypedSpec().MachineRequest == c.request {", "if claim.TypedSpec().MachineRequest = c.request; true {"},
		},
	},
	{
		name: "invariant-4/patch-without-a-claim-overlooked", pkg: "controllers", test: "TestAnExternalEndpointIsNotTakenWhileAPatchHasIt", says: "waited",
		edits: []edit{{"internal/allocator/ledger.go", "if claim.Frozen.Type == resources.PoolExternal {", "if false {"}},
	},
	{
		name: "invariant-5/any-service-of-our-name-is-ours", pkg: "controllers", test: "TestAServiceOfOurNameThatIsNotOursIsLeftAlone", says: "KubeSpanExposures",
		edits: []edit{{"internal/service/ownership.go", "return forMachine || forAPIServer", "return forMachine || !forAPIServer"}},
	},
	{
		name: "invariant-6/patch-written-without-a-difference", pkg: integration, test: "TestWhatAReleaseStoredOpensWithNoWrite", says: "come to rest",
		edits: []edit{{"internal/patchrequest/patchrequest.go", "if sameData && md.Equal(", "if false && md.Equal("}},
	},
	{
		name: "invariant-7/full-pool-without-a-reason", pkg: "controllers", test: "TestAMachineWaitsForAFullPool", says: "KubeSpanExposures",
		edits: []edit{{"internal/exposure/port.go", "allocator.PoolFull(cfg, chosen.Selection, machine)", "resources.Condition{}"}},
	},
	{
		name: "invariant-8/frozen-settings-follow-the-pool", pkg: "internal/allocator", test: "TestEditsThatWouldCutAMachineOffAreNotApplied", says: "Not equal",
		edits: []edit{{"internal/allocator/claim.go", "claim.Settings = liveSettings(claim, pool)", "claim.Frozen = frozen"}},
	},
	{
		name: "invariant-8/unselected-machine-released", pkg: "controllers", test: "TestAConfigEditNeverCutsOffALiveMachine", says: "KubeSpanExposures",
		edits: []edit{
			{"internal/exposure/reconciler.go", "if seen.request == nil {", "if seen.request == nil || !isSelected(r.Config, seen) {"},
			{
				"internal/exposure/chain.go", "// writers are all",
				"func isSelected(cfg config.Config, seen observed) bool { return allocator.Select(cfg, seen.machine()).Selected }\n\n// writers are all",
			},
		},
	},
	{
		name: "invariant-9/retired-endpoints-withdrawn", pkg: faultSuite, test: faultTest, says: "lost its endpoint without cause",
		edits: []edit{{"internal/exposure/retire.go", "if !cfg.KeepsRetired() {", "if true {"}},
	},
	{
		name: "invariant-10/writes-never-back-off", pkg: "controllers", test: "TestAServiceThatKeepsBeingDeletedGetsFewWritesAndAReason", says: "no BackingOff",
		edits: []edit{{"internal/throttle/throttle.go", "h.writes >= l.burst", "false"}},
	},
}
