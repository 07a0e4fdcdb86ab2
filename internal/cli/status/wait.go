// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	exitTimedOut = 2
	exitHidden   = 3
)

// goal returns the link to wait for, if any.
func (f *options) goal(machine string) (resources.LinkName, error) {
	if f.wait == "" {
		return "", nil
	}

	if link, err := parseLink(machine); err == nil {
		return "", fmt.Errorf("%q would be taken for a machine: write --wait=%s", machine, link)
	}

	goal, err := parseLink(f.wait)

	switch {
	case err != nil:
		return "", fmt.Errorf("--wait: %w", err)
	case f.watch:
		return "", errors.New("--wait ends and --watch does not: leave one out")
	case f.timeout < 0:
		return "", errors.New("--timeout is negative: use 0 to wait for ever")
	case goal == resources.LinkPeersUp && !f.peers:
		return "", fmt.Errorf("--peers=false hides %s: write --wait=%s", goal, resources.LinkPatchApplied)
	default:
		return goal, nil
	}
}

// waitFor shows its progress on the standard error, and prints the last report whichever way it ends.
func (f *options) waitFor(ctx context.Context, goal resources.LinkName, query report.Query, reader *report.Reader, printer *printer) error {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()

	if f.timeout > 0 {
		// Not a deadline: gRPC would pass that on, and Omni might end the watches first, which looks like an outage.
		defer time.AfterFunc(f.timeout, cancel).Stop()
	}

	var (
		last   report.Report
		made   progress
		line   = output.Progress{Out: os.Stderr}
		outage = errors.New("no answer from Omni")
	)

	for current, err := range reader.Follow(waiting) {
		if outage = err; report.IsRefusal(err) {
			break
		}

		if err != nil {
			line.Show("Waiting for Omni: %v", err)

			continue
		}

		last, made = current, toward(goal, query, current)
		line.Show("Waiting for %s", made)

		if made.done() || made.hidden {
			break
		}
	}

	line.Clear()

	switch {
	case report.IsRefusal(outage):
		return outage
	case ctx.Err() != nil:
		return errors.New("interrupted")
	case outage != nil:
		return fmt.Errorf("timed out after %s: %w", f.timeout, outage)
	}

	if err := printer.print(last); err != nil {
		return err
	}

	switch {
	case made.done():
		return nil
	case made.hidden:
		fmt.Fprintf(os.Stderr, "%s cannot be seen for %s: %s. %s Or wait for another link, such as with --wait=%s.\n",
			goal, made.waiting, made.obstacle.Message, made.obstacle.Cure, resources.LinkPatchWritten)

		return flags.ExitCodeError(exitHidden)
	default:
		fmt.Fprintf(os.Stderr, "Timed out after %s waiting for %s\n", f.timeout, made)

		return flags.ExitCodeError(exitTimedOut)
	}
}

// parseLink finds a link by its name, in any letter case and with or without separators: PatchWritten, patch-written.
func parseLink(text string) (resources.LinkName, error) {
	bare := strings.NewReplacer("-", "", "_", "", " ", "").Replace(text)

	var names []string

	for _, name := range resources.Chain() {
		if strings.EqualFold(bare, string(name)) {
			return name, nil
		}

		names = append(names, string(name))
	}

	return "", fmt.Errorf("%q is no link: the links are %s", text, strings.Join(names, ", "))
}

// progress is how far machines have come toward a link.
type progress struct {
	goal resources.LinkName
	// waiting is the first machine that is not there, or the first that hides the goal, and obstacle is its link.
	waiting  string
	obstacle report.Link
	reached  int
	total    int
	// hidden means that waiting is in vain: the goal cannot be seen for one of the machines.
	hidden bool
	// excused means that there are machines, and the rules want none of them exposed.
	excused bool
	// moves are those that have yet to end.
	moves []report.Move
}

// done reports whether there are machines, all are there, and they stay there.
func (p progress) done() bool {
	return (p.total > 0 || p.excused) && p.reached == p.total && len(p.moves) == 0
}

func (p progress) String() string {
	if len(p.moves) > 0 {
		m := p.moves[0]

		return fmt.Sprintf("%s: the move in %s is not over: %s, with %d waiting", p.goal, m.MachineSet, m.Reason, len(m.Waiting))
	}

	if p.total == 0 && !p.excused {
		return fmt.Sprintf("%s: no machine to wait for yet", p.goal)
	}

	text := fmt.Sprintf("%s: %d of %d machines", p.goal, p.reached, p.total)
	if p.done() {
		return text
	}

	return fmt.Sprintf("%s; %s is at %s: %s", text, p.waiting, p.obstacle.Name, p.obstacle.Reason)
}

// toward measures a report against a goal. A machine is there when that link holds and none before it is broken.
//
// The machines that count are those that the query names, else those of the sets that have an exposure:
// the controller may not have come to all of a set yet.
func toward(goal resources.LinkName, query report.Query, current report.Report) progress {
	wanted := slices.DeleteFunc(slices.Clone(current.Machines), func(m report.Machine) bool {
		return m.State == report.StateReleased || m.Reason == report.ReasonDenied
	})
	made := progress{goal: goal, moves: current.Moves, excused: len(wanted) == 0 && len(current.Machines) > 0}
	exposedSets := map[string]bool{}

	for _, m := range wanted {
		if m.State != report.StateUnexposed && m.State != report.StateReleasing {
			exposedSets[m.MachineSet] = true
		}
	}

	for _, m := range wanted {
		if m.State == report.StateReleasing || (!query.NamesMachines() && !exposedSets[m.MachineSet]) {
			continue
		}

		made.total++

		links := m.Links[:slices.Index(resources.Chain(), goal)+1]
		obstacle := *m.LinkNamed(goal)
		hidden := obstacle.State == resources.LinkUnknown && (obstacle.Reason == report.ReasonAccessDenied || obstacle.Reason == resources.ReasonNotVisible)

		if at := slices.IndexFunc(links, func(link report.Link) bool { return link.State == resources.LinkBroken }); at >= 0 && !hidden {
			obstacle = links[at]
		}

		switch {
		// ControllerDown stands on the links that held when it last looked, and endpoints outlast it.
		case obstacle.State == resources.LinkOK || obstacle.State == resources.LinkUnused || obstacle.Reason == resources.ReasonControllerDown:
			made.reached++
		case made.waiting == "" || (hidden && !made.hidden):
			made.waiting, made.obstacle, made.hidden = m.ID, obstacle, hidden
		}
	}

	return made
}
