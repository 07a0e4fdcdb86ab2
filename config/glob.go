// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

const maxGlobLength = 253

// wildcards are the characters that make a name a glob.
const wildcards = `*?[\`

func globError(glob string) error {
	isStray := func(c rune) bool {
		return unicode.IsSpace(c) || !unicode.IsPrint(c) || unicode.Is(unicode.Quotation_Mark, c) || strings.ContainsRune(",{}|", c)
	}

	switch _, err := path.Match(glob, ""); {
	case glob == "":
		return errors.New("is empty; fill it in or remove it")
	case len(glob) > maxGlobLength:
		return fmt.Errorf("is longer than the limit of %d bytes; shorten it", maxGlobLength)
	case strings.ContainsFunc(glob, isStray):
		return fmt.Errorf("%s has a space, quotation mark, comma, brace or bar, and so matches no set; give one name or glob in each rule or entry", quote(glob))
	case err != nil:
		return fmt.Errorf("%s is no valid glob; use * for any text, ? for one character and [a-c] for one of several", quote(glob))
	default:
		return nil
	}
}

// Nearest returns the machine set of which the rule's name or glob is a likely typo, if any.
func (r Rule) Nearest(machineSets []string) string {
	if i := slices.IndexFunc(machineSets, func(set string) bool { return matches(fold(r.MachineSet), fold(set)) }); i >= 0 {
		return machineSets[i]
	}

	// Names of sets have long ends in common, so they must be nearer than other words.
	if set := nearest(r.MachineSet, machineSets); levenshtein.ComputeDistance(fold(r.MachineSet), fold(set)) <= 2 {
		return set
	}

	return ""
}

func matches(glob, name string) bool {
	matched, err := path.Match(glob, name)

	return err == nil && matched
}

// covers reports whether a glob is certain to match all that another does.
func covers(glob, other string) bool {
	onlyStars := !strings.ContainsAny(glob, `?[\`) && !strings.ContainsAny(other, `[\`)

	return glob == "*" || glob == other || ((isLiteral(other) || onlyStars) && matches(glob, other))
}

// mayOverlap is false if two globs are certain to have no match in common.
func mayOverlap(a, b string) bool {
	switch {
	case isLiteral(a):
		return matches(b, a)
	case isLiteral(b):
		return matches(a, b)
	}

	startA, endA := fixedEnds(a)
	startB, endB := fixedEnds(b)

	return (strings.HasPrefix(startA, startB) || strings.HasPrefix(startB, startA)) && (strings.HasSuffix(endA, endB) || strings.HasSuffix(endB, endA))
}

// fixedEnds returns the text with which all matches of a glob that is no literal start, and that with which they end.
func fixedEnds(glob string) (start, end string) {
	return glob[:strings.IndexAny(glob, wildcards)], glob[strings.LastIndexAny(glob, wildcards+"]")+1:]
}

func isLiteral(glob string) bool {
	return !strings.ContainsAny(glob, wildcards)
}
