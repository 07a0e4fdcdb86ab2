// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"regexp"
	"slices"
	"strings"
)

// Cause is a warning as the first of all that have it tells it.
type Cause struct {
	Warning

	// Of names the machines or sets that have it.
	Of []string
}

// Causes has each cause once, in the order of their first mention.
type Causes struct {
	index map[Warning]int
	All   []Cause
}

var word = regexp.MustCompile(`[\w-]+`)

// Add notes that a machine or a set has a cause. Texts that differ only in numbers, or in its name and those given, are one cause.
func (c *Causes) Add(warning Warning, of string, names ...string) {
	names = append(names, of)

	anonymous := func(text string) string {
		isIn := func(name string) bool { return name != "" && strings.Contains("-"+text+"-", "-"+name+"-") }
		if slices.ContainsFunc(names, isIn) || strings.Trim(text, "0123456789") == "" {
			return ""
		}

		return text
	}

	key := warning
	key.Message, key.Cure = word.ReplaceAllStringFunc(key.Message, anonymous), word.ReplaceAllStringFunc(key.Cure, anonymous)

	if c.index == nil {
		c.index = map[Warning]int{}
	}

	// A machine's broken link and one of its warnings can have the same cause.
	if at, known := c.index[key]; !known {
		c.index[key], c.All = len(c.All), append(c.All, Cause{Warning: warning, Of: []string{of}})
	} else if !slices.Contains(c.All[at].Of, of) {
		c.All[at].Of = append(c.All[at].Of, of)
	}
}
