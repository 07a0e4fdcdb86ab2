// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"context"
	"slices"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/installation"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// checkRecorded repeats the faults that the controller has met, with its own credentials and config.
func (c *checker) checkRecorded(ctx context.Context, conn *omniconn.Conn, taken *snapshot.Snapshot) {
	const name = "controller"

	if taken == nil {
		c.report(skipped, name, "it needs Omni")

		return
	}

	down, err := isDown(ctx, conn, taken.Provider)
	if err != nil {
		c.report(failed, name, "%v. Check again, with a longer --timeout if time ran out.", err)

		return
	}

	causes, grave := recordedFaults(taken)

	for _, cause := range causes.All {
		switch of := output.Some(cause.Of); {
		case down:
			// It may have been cured since, and `check` comes before the next start.
			c.reportWarning(warned, name, "before it went down, for "+of, cause.Warning)
		case grave[cause.Reason]:
			c.reportWarning(failed, name, of, cause.Warning)
		default:
			c.reportWarning(warned, name, of, cause.Warning)
		}
	}

	switch {
	case len(causes.All) > 0:
	case down:
		c.report(skipped, name, "it is down, and had recorded no fault")
	default:
		c.report(passed, name, "no fault is recorded, if one has run")
	}
}

func isDown(ctx context.Context, conn *omniconn.Conn, provider resources.Provider) (bool, error) {
	status, err := snapshot.ReadController(ctx, snapshot.NewMirror(ctx, conn.State), provider)
	if err != nil || status == nil {
		return false, err
	}

	now, err := omnistate.ReadClock(ctx, conn.State)

	return installation.Lifetime(status, now) == 0, err
}

// recordedFaults also tells which reasons are grave. The others pass by themselves, or have a check that goes by the config at hand, which may be their cure.
func recordedFaults(taken *snapshot.Snapshot) (report.Causes, map[resources.Reason]bool) {
	var causes report.Causes

	grave := map[resources.Reason]bool{resources.ReasonDiscoveryDisabled: true, resources.ReasonFirewallClosed: true, resources.ReasonServiceRejected: true}
	graveLinks := []resources.LinkName{resources.LinkService, resources.LinkAddress, resources.LinkPatchWritten}

	add := func(of string, names []string, conditions ...resources.Condition) {
		for _, condition := range conditions {
			// checkMoves tells of these.
			if move.WarningOf([]resources.Condition{condition}).Reason == "" && condition.Reason != resources.ReasonPoolChanged {
				causes.Add(report.WarningOf(condition), of, names...)
			}
		}
	}

	for _, machine := range taken.Machines() {
		if machine.Exposure == nil || !machine.Live() {
			continue
		}

		spec := machine.Exposure.TypedSpec()
		names := []string{spec.MachineID, spec.MachineSet, spec.Cluster, resources.ServiceName(machine.ID)}

		if i := slices.IndexFunc(spec.Links, func(link resources.Link) bool { return link.State == resources.LinkBroken }); i >= 0 {
			link := spec.Links[i]
			if slices.Contains(graveLinks, link.Name) && link.Condition.Reason != resources.ReasonWaitingForMachine && !(subject{Machine: machine}).isMoving() {
				grave[link.Condition.Reason] = true
			}

			add(machine.ID, names, link.Condition)
		}

		add(machine.ID, names, spec.Warnings...)
	}

	for _, server := range taken.APIServers() {
		if server.Endpoint != nil {
			add("the API servers of "+server.MachineSet, []string{server.MachineSet}, server.Endpoint.TypedSpec().Problems...)
		}
	}

	return causes, grave
}
