// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"fmt"
	"io"
	"strings"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// verdict is how a check came out.
type verdict string

const (
	passed  verdict = "ok"
	warned  verdict = "warn"
	failed  verdict = "FAIL"
	skipped verdict = "skip"
)

// maxLines bounds the lines of one check and verdict, as a fault in a selector holds for every machine.
const maxLines = 10

// results prints the checks' lines, and counts them.
type results struct {
	out    io.Writer
	counts map[verdict]int
	lines  map[string]int
}

func newResults(out io.Writer) *results {
	return &results{out: out, counts: map[verdict]int{}, lines: map[string]int{}}
}

// report prints one line, and says whether it was within the limit.
func (r *results) report(v verdict, name, format string, args ...any) bool {
	key := string(v) + name

	r.counts[v]++
	r.lines[key]++

	switch {
	case r.lines[key] <= maxLines:
		output.Line(r.out, "%-4s  %-12s  %s", v, name, fmt.Sprintf(format, args...))
	case r.lines[key] == maxLines+1:
		output.Line(r.out, "%-4s  %-12s  there are more; only the first %d are shown", v, name, maxLines)
	}

	return r.lines[key] <= maxLines
}

func (r *results) reportCondition(v verdict, name, subject string, condition resources.Condition) bool {
	return r.report(v, name, "%s: %s: %s. %s", subject, condition.Reason, condition.Message, condition.Cure)
}

// reportError gives each line of an error a line of its own.
func (r *results) reportError(name string, err error) {
	for line := range strings.Lines(err.Error()) {
		r.report(failed, name, "%s", strings.TrimSpace(line))
	}
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}

	return fmt.Sprintf("%d %ss", n, noun)
}
