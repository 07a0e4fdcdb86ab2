// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package ui

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const pageSize = 50

// states are the words that have a colour, the worst first.
var states = []string{"broken", "down", "Pending", "unknown", "warning", "releasing", "Releasing", "ready", "up", "Serving", "released", "unexposed"}

func byState[T ~string](a, b T) int {
	return cmp.Compare(slices.Index(states, string(a)), slices.Index(states, string(b)))
}

type cell struct {
	Text, Link string
}

// table is one page of the rows that a URL's query asks for: q searches, a column's key filters, and sort names a column, after a minus to descend.
type table struct {
	Columns []column
	Rows    [][]cell
	Query   url.Values
	// First and Last number the rows shown, among those that Match of the Total.
	First, Last, Match, Total int
	Previous, Next            string
}

type column struct {
	Name, Key string
	// Choices are offered as a filter.
	Choices []string
	// Order is the value of aria-sort, and Sort the link that changes it.
	Order, Sort string
}

// newTable takes the columns' names, with a star after those that offer a filter, and rows in their default order.
func newTable(query url.Values, size int, names []string, rows [][]cell) table {
	t := table{Query: query, Total: len(rows)}

	for i, name := range names {
		name, offered := strings.CutSuffix(name, "*")
		c := column{Name: name, Key: strings.ToLower(name), Order: "none"}

		if chosen := query.Get(c.Key); offered || chosen != "" {
			c.Choices = choices(rows, i, chosen)
		}

		t.Columns = append(t.Columns, c)
	}

	words := strings.Fields(strings.ToLower(query.Get("q")))
	rows = slices.DeleteFunc(rows, func(row []cell) bool { return !t.matches(row, words) })

	for i := range t.Columns {
		c := &t.Columns[i]
		c.Sort = t.with("sort", c.Key)

		switch query.Get("sort") {
		case "": // which is also the key of a column without a name
		case c.Key:
			c.Order, c.Sort = "ascending", t.with("sort", "-"+c.Key)
			sortRows(rows, i, 1)
		case "-" + c.Key:
			c.Order = "descending"
			sortRows(rows, i, -1)
		}
	}

	number, _ := strconv.Atoi(query.Get("page")) //nolint:errcheck // anything else is the first
	number = max(1, min(number, (len(rows)+size-1)/size))

	t.Match, t.First, t.Last = len(rows), (number-1)*size+1, min(number*size, len(rows))
	t.Rows = rows[t.First-1 : t.Last]

	if number > 1 {
		t.Previous = t.with("page", strconv.Itoa(number-1))
	}

	if t.Last < t.Match {
		t.Next = t.with("page", strconv.Itoa(number+1))
	}

	return t
}

// choices keeps the chosen value after its last row has gone, or the form would hide a filter that still holds.
func choices(rows [][]cell, at int, chosen string) []string {
	seen := map[string]bool{chosen: true}
	for _, row := range rows {
		seen[row[at].Text] = true
	}

	delete(seen, "")

	return slices.Sorted(maps.Keys(seen))
}

func (t *table) matches(row []cell, words []string) bool {
	for i, c := range t.Columns {
		if chosen := t.Query.Get(c.Key); chosen != "" && chosen != row[i].Text {
			return false
		}
	}

	return !slices.ContainsFunc(words, func(word string) bool {
		return !slices.ContainsFunc(row, func(c cell) bool { return strings.Contains(strings.ToLower(c.Text), word) })
	})
}

// with returns this page's address with one value changed.
func (t *table) with(key, value string) string {
	query := maps.Clone(t.Query)
	query.Del("page")
	query.Set(key, value)

	return "?" + query.Encode()
}

var digits = regexp.MustCompile(`\d+`)

// sortRows puts states in their order, and numbers within text in theirs.
func sortRows(rows [][]cell, at, direction int) {
	keys := map[string]string{}

	for _, row := range rows {
		if text := row[at].Text; keys[text] == "" {
			keys[text] = digits.ReplaceAllStringFunc(text, func(number string) string { return strings.Repeat("0", max(0, 10-len(number))) + number })
		}
	}

	slices.SortStableFunc(rows, func(a, b []cell) int {
		return direction * cmp.Or(byState(a[at].Text, b[at].Text), cmp.Compare(keys[a[at].Text], keys[b[at].Text]))
	})
}
