// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type plan struct {
	// canary is the exposure on which a running controller is made to show itself. It may be nil.
	canary *resources.KubeSpanExposure

	// Each stage needs the one before it. The groups within a stage do not depend on each other.
	stages [][]*group

	// notes and refusals are the groups', each once however many machines it holds for.
	notes    []note
	refusals []string
}

// group is the steps for one machine, API server endpoint or cluster, in their order.
type group struct {
	title string
	steps []step
	notes []note
	// refusals say why none of the plan may be done.
	refusals []string
}

type step struct {
	// run is nil for what is only listed.
	run action
	// verb is empty for a precaution that is not listed.
	verb, kind, name string
}

type action func(context.Context) error

// note is something that the user must know, with the patch that it speaks of.
type note struct {
	text  string
	patch []byte
}

func (g *group) add(verb, kind, name string, run action) {
	g.steps = append(g.steps, step{verb: verb, kind: kind, name: name, run: run})
}

func (g *group) warn(patch []byte, format string, args ...any) {
	g.notes = append(g.notes, note{text: fmt.Sprintf(format, args...), patch: patch})
}

func (g *group) refuse(format string, args ...any) {
	g.refusals = append(g.refusals, fmt.Sprintf(format, args...))
}

func (g *group) listed() []step {
	return xslices.Filter(g.steps, func(s step) bool { return s.verb != "" })
}

func (g *group) changes() int {
	return len(xslices.Filter(g.listed(), func(s step) bool { return s.run != nil }))
}

func (p *plan) addStage(groups ...*group) {
	p.stages = append(p.stages, xslices.Filter(groups, func(g *group) bool { return len(g.listed()) > 0 }))

	for _, g := range groups {
		p.notes = xslices.Deduplicate(append(p.notes, g.notes...), func(n note) string { return n.text })
		p.refusals = xslices.Deduplicate(append(p.refusals, g.refusals...), strings.Clone)
	}
}

func (p *plan) groups() []*group {
	return slices.Concat(p.stages...)
}

// changes counts the steps that change something.
func (p *plan) changes() int {
	count := 0

	for _, g := range p.groups() {
		count += g.changes()
	}

	return count
}

// print lists the steps in their order, then what the user must know, then why the plan is refused if it is.
func (p *plan) print(out io.Writer) {
	for _, g := range p.groups() {
		output.Line(out, "")
		output.Line(out, "%s", g.title)

		for _, s := range g.listed() {
			output.Line(out, "  %-8s %-18s %s", s.verb, s.kind, s.name)
		}
	}

	for _, n := range p.notes {
		output.Line(out, "")
		output.Line(out, "Warning: %s", n.text)
		output.Indent(out, 4, string(n.patch))
	}

	for _, refusal := range p.refusals {
		output.Line(out, "")
		output.Line(out, "Refused: %s", refusal)
	}

	output.Line(out, "")
}
