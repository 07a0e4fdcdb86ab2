// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"fmt"
	"strings"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// resultsVersion changes only if a field of the JSON form is removed or changes its meaning.
const resultsVersion = 1

// results are all that the checks have found. Their JSON form is a promise to scripts: docs/reference.md describes it.
type results struct {
	Version int      `json:"version"`
	OK      bool     `json:"ok"`
	Checks  []result `json:"checks"`
}

// result is one line. Unless it has a reason, its message holds the subject and the cure.
type result struct {
	Name    string  `json:"name"`
	Verdict verdict `json:"verdict"`
	Subject string  `json:"subject,omitempty"`
	report.Warning
}

type verdict string

const (
	passed  verdict = "ok"
	warned  verdict = "warn"
	failed  verdict = "fail"
	skipped verdict = "skip"
)

// maxLines bounds the printed lines of one check and verdict, as a fault in a selector holds for every machine.
const maxLines = 10

// add keeps a result, and prints it if that is within the limit.
func (c *checker) add(r result) {
	r.Subject, r.Message, r.Cure = output.Printable(r.Subject), output.Printable(r.Message), output.Printable(r.Cure)
	key, label, text := string(r.Verdict)+r.Name, strings.Replace(string(r.Verdict), string(failed), "FAIL", 1), r.Message

	if r.Reason != "" {
		text = fmt.Sprintf("%s: %s: %s. %s", r.Subject, r.Reason, r.Message, r.Cure)
	}

	c.results = append(c.results, r)
	c.counts[r.Verdict]++
	c.lines[key]++

	switch {
	case c.lines[key] <= maxLines:
		output.Line(c.out, "%-4s  %-12s  %s", label, r.Name, text)
		output.Indent(c.out, 22, r.Patch)
	case c.lines[key] == maxLines+1:
		output.Line(c.out, "%-4s  %-12s  there are more; only the first %d are shown, and -o json has all", label, r.Name, maxLines)
	}
}

func (c *checker) report(v verdict, name, format string, args ...any) {
	c.reportCondition(v, name, "", resources.Condition{Message: fmt.Sprintf(format, args...)})
}

func (c *checker) reportCondition(v verdict, name, subject string, condition resources.Condition) {
	c.reportWarning(v, name, subject, report.Warning{Condition: condition})
}

func (c *checker) reportWarning(v verdict, name, subject string, warning report.Warning) {
	c.add(result{Name: name, Verdict: v, Subject: subject, Warning: warning})
}

// reportError gives each line of an error a line of its own.
func (c *checker) reportError(name string, err error) {
	for line := range strings.Lines(err.Error()) {
		c.report(failed, name, "%s", strings.TrimSpace(line))
	}
}
