// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// maxCauses bounds the causes of one reason, as each cluster may have a patch or a peer of its own to name.
const maxCauses = 3

// Cause is a warning as the first of all that have it tells it.
type Cause struct {
	Warning

	// Of names the machines or sets that have it.
	Of []string
}

// Causes has each cause once, in the order of their first mention.
type Causes struct {
	index  map[Warning]int
	states map[resources.Reason]State
	All    []Cause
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
		c.index, c.states = map[Warning]int{}, map[resources.Reason]State{}
	}

	// A machine's broken link and one of its warnings can have the same cause.
	if at, known := c.index[key]; !known {
		c.index[key], c.All = len(c.All), append(c.All, Cause{Warning: warning, Of: []string{of}})
	} else if !slices.Contains(c.All[at].Of, of) {
		c.All[at].Of = append(c.All[at].Of, of)
	}
}

// AddMachine notes the link that the report names, and the warnings.
func (c *Causes) AddMachine(m Machine) {
	names := []string{m.UUID, m.MachineSet, m.Cluster, resources.ServiceName(m.ID)}

	if m.Link != "" {
		c.Add(Warning{Condition: m.LinkNamed(m.Link).Condition}, m.ID, names...)
		c.states[m.Reason] = m.State
	}

	for _, warning := range m.Warnings {
		c.Add(warning, m.ID, names...)
	}
}

// AddAPIServer notes an endpoint's problems and warnings, by its set.
func (c *Causes) AddAPIServer(server APIServer) {
	for _, problem := range server.Problems {
		c.Add(problem, server.MachineSet, resources.APIServerServiceName(server.MachineSet))
		c.states[problem.Reason] = StateBroken
	}

	for _, warning := range server.Warnings {
		c.Add(warning, server.MachineSet)
	}
}

// StateOf returns the state that a reason has led to, or else "warning".
func (c *Causes) StateOf(reason resources.Reason) string {
	return cmp.Or(string(c.states[reason]), "warning")
}

// Few returns the first few causes of each reason, and the rest by their reason alone.
func (c *Causes) Few() (first, rest []Cause) {
	var byReason Causes

	counts := map[resources.Reason]int{}

	for _, cause := range c.All {
		if counts[cause.Reason]++; counts[cause.Reason] <= maxCauses {
			first = append(first, cause)

			continue
		}

		for _, of := range cause.Of {
			byReason.Add(Warning{Condition: resources.Condition{Reason: cause.Reason}}, of)
		}
	}

	return first, byReason.All
}
