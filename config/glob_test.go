// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// joined returns all texts of one to count parts.
func joined(count int, parts ...string) []string {
	if count == 1 {
		return parts
	}

	texts := slices.Clone(parts)

	for _, start := range joined(count-1, parts...) {
		for _, part := range parts {
			texts = append(texts, start+part)
		}
	}

	return texts
}

func TestWhatIsCertainOfTwoGlobsHoldsForEveryName(t *testing.T) {
	globs, names := joined(3, "a", "b", "*", "?", "[ab]", `\a`), joined(4, "a", "b", "c")
	matched := map[string][]string{}

	for _, glob := range globs {
		matched[glob] = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !matches(glob, name) })
	}

	for _, a := range globs {
		for _, b := range globs {
			if covers(a, b) {
				assert.False(t, slices.ContainsFunc(matched[b], func(name string) bool { return !matches(a, name) }), "%s covers %s", a, b)
			}

			if !mayOverlap(a, b) {
				assert.False(t, slices.ContainsFunc(matched[b], func(name string) bool { return matches(a, name) }), "%s is apart from %s", a, b)
			}
		}
	}
}

func TestNearestMachineSet(t *testing.T) {
	for glob, want := range map[string]string{
		"foxtrot-controlplanes": "foxtrot-control-planes",
		"foxtrot-control-plane": "foxtrot-control-planes",
		"*-controlplanes":       "foxtrot-control-planes",
		"Prod_Workers":          "prod-workers",
		"dev-control-planes":    "",
		"dev-*":                 "",
	} {
		assert.Equal(t, want, Rule{MachineSet: glob}.Nearest([]string{"foxtrot-control-planes", "prod-control-planes", "prod-workers"}), glob)
	}
}
