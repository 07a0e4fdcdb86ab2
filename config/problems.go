// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/siderolabs/gen/xslices"
)

const (
	maxProblems    = 100
	maxQuotedBytes = 80
	// keyStart is how every service account key begins.
	keyStart = "eyJ"
)

var plainKey = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}$`)

// field is the path of a value, such as pools.public.ports or expose[0].pool.
type field string

func (f field) key(name string) field {
	switch {
	case !plainKey.MatchString(name) || strings.Contains(name, keyStart):
		return f + field("["+quote(name)+"]")
	case f == "":
		return field(name)
	default:
		return f + "." + field(name)
	}
}

func (f field) index(i int) field {
	return f + field("["+strconv.Itoa(i)+"]")
}

func (f field) parent() field {
	return f[:max(0, strings.LastIndexAny(string(f), ".["))]
}

type problem struct {
	field   field
	message string
	line    int
}

// report collects all problems of one input. Its zero value serves a configuration that has no lines.
type report struct {
	file  string
	lines map[field]int
	// unreadable holds the fields that could not be decoded. What would follow from their absence is not reported.
	unreadable map[field]bool
	problems   []problem
}

// add reports a problem, unless it involves an unreadable field. An argument that is a field is printed with its line.
func (r *report) add(at field, format string, args ...any) {
	if r.isFull() || r.isUnreadable(at) {
		return
	}

	shown := slices.Clone(args)

	for i, arg := range args {
		if other, ok := arg.(field); ok {
			if r.isUnreadable(other) {
				return
			}

			if line, written := r.lines[other]; written {
				shown[i] = fmt.Sprintf("%s (line %d)", other, line)
			}
		}
	}

	line := r.lines[at]
	for outer := at; line == 0 && outer != ""; line = r.lines[outer] {
		outer = outer.parent()
	}

	r.addAt(line, at, fmt.Sprintf(format, shown...))
}

func (r *report) addAt(line int, at field, message string) {
	if !r.isFull() {
		r.problems = append(r.problems, problem{field: at, message: message, line: line})
	}
}

// isFull reports whether a further problem would not be shown. One past the limit is kept, to tell that there are more.
func (r *report) isFull() bool {
	return len(r.problems) > maxProblems
}

func (r *report) isUnreadable(at field) bool {
	for ; at != ""; at = at.parent() {
		if r.unreadable[at] {
			return true
		}
	}

	return false
}

// err returns one error with a line of text for each problem, or nil.
func (r *report) err() error {
	slices.SortStableFunc(r.problems, func(a, b problem) int { return cmp.Compare(a.line, b.line) })

	errs := make([]error, 0, len(r.problems))

	for _, p := range r.problems[:min(len(r.problems), maxProblems)] {
		place := r.file

		switch {
		case p.line > 0 && r.file != "":
			place += ":" + strconv.Itoa(p.line)
		case p.line > 0:
			place = "line " + strconv.Itoa(p.line)
		}

		parts := slices.DeleteFunc([]string{place, string(p.field), p.message}, func(part string) bool { return part == "" })
		errs = append(errs, errors.New(strings.Join(parts, ": ")))
	}

	if r.isFull() {
		errs = append(errs, fmt.Errorf("there are more problems than these %d", maxProblems))
	}

	return errors.Join(errs...)
}

// quote makes a user's text short and safe for a terminal. The wrong file may hold a service account key, which is never shown.
func quote(text string) string {
	switch {
	case strings.Contains(text, keyStart):
		return "(text that looks like a key)"
	case len(text) > maxQuotedBytes:
		return strconv.Quote(strings.ToValidUTF8(text[:maxQuotedBytes], "") + "...")
	default:
		return strconv.Quote(text)
	}
}

// nearest returns the known word of which the word is a likely typo, if any.
func nearest(word string, known []string) string {
	short := func(text string) string { return fold(text[:min(len(text), maxQuotedBytes)]) }
	best, bestDistance := "", math.MaxInt

	for _, name := range known {
		if distance := levenshtein.ComputeDistance(short(word), short(name)); distance < bestDistance && distance <= max(2, len(name)/3) {
			best, bestDistance = name, distance
		}
	}

	return best
}

// suggest returns the cure for an unknown word: the nearest known one, else all of them.
func suggest(word string, known []string) string {
	if name := nearest(word, known); name != "" {
		return "did you mean " + quote(name) + "?"
	}

	const maxListed = 16

	names := xslices.Map(xslices.CopyN(known, maxListed), func(name string) string { return strings.Trim(quote(name), `"`) })
	if len(known) > maxListed {
		names = append(names, "...")
	}

	return "use one of: " + strings.Join(names, ", ")
}

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

// fold makes machineSet, MachineSet and machine_set one word.
func fold(word string) string {
	return separators.Replace(strings.ToLower(word))
}

func sortedKeys[V any](m map[string]V) []string {
	return slices.Sorted(maps.Keys(m))
}
