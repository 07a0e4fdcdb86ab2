// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/installation"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// addInstallations tells the chosen machines of their providers' controllers. It returns a notice for each that is down and has no machine to tell.
func (r *Reader) addInstallations(ctx context.Context, from *snapshot.Mirror, snapshots []*snapshot.Snapshot, chosen []*subject) ([]Notice, error) {
	providers := xslices.Map(snapshots, func(taken *snapshot.Snapshot) resources.Provider { return taken.Provider })

	if r.query.Provider == "" {
		known, err := snapshot.KnownProviders(ctx, from)
		if err != nil && !isDenied(err) {
			return nil, err
		}

		providers = append(providers, step.Without(known, providers)...)
	}

	var idle []Notice

	r.heartbeatLasts = 0

	for _, provider := range providers {
		own := xslices.Filter(chosen, func(s *subject) bool { return s.Provider == provider })

		// The machines that the user has named are another provider's.
		if len(own) == 0 && len(chosen) > 0 && (r.query.NamesMachines() || r.query.Cluster != "") {
			continue
		}

		status, err := snapshot.ReadController(ctx, from, provider)
		if err != nil {
			return nil, err
		}

		down, err := r.judgeHeartbeat(ctx, status)

		switch {
		case err != nil:
		case len(own) > 0:
			err = addInstallation(ctx, from, cmp.Or(status, resources.NewControllerStatus(provider)), down, own)
		case down.Reason != "":
			idle = append(idle, Notice{Warning: Warning{Condition: down}, MachineSets: []string{}, Provider: provider})
		}

		if err != nil {
			return nil, err
		}
	}

	return idle, nil
}

// addInstallation warns one provider's machines of a controller that is down, and of another provider's hold on their ports.
func addInstallation(ctx context.Context, from *snapshot.Mirror, status *resources.ControllerStatus, down resources.Condition, own []*subject) error {
	neighbors, err := snapshot.ReadNeighbors(ctx, from, own[0].Provider)
	if err != nil && !isDenied(err) {
		return err
	}

	byPool := map[string]resources.Condition{}

	for _, pool := range status.TypedSpec().Pools {
		for _, neighbor := range neighbors {
			byPool[pool.Name] = cmp.Or(byPool[pool.Name], neighbor.PoolClash(pool))
		}
	}

	for _, s := range own {
		// What held when it last looked may have gone since. No link breaks, as endpoints outlast the controller.
		for i := range slices.Index(resources.Chain(), resources.LinkPatchApplied) {
			if down.Reason != "" && s.Links[i].State == resources.LinkOK {
				s.Links[i].hide(down)
			}
		}

		if s.exposure == nil && installation.Denies(status, config.Machine{RequestID: s.ID, MachineSet: s.MachineSet, MachineID: s.UUID}) {
			s.LinkNamed(resources.LinkSelected).breaks(because(ReasonDenied, "its rule says `expose: false`"))
		}

		clash := byPool[s.Pool]
		for _, neighbor := range neighbors {
			clash = cmp.Or(neighbor.EndpointClash(s.Endpoints), clash)
		}

		for _, condition := range []resources.Condition{clash, down} {
			if condition.Reason != "" {
				s.Warnings = slices.Insert(s.Warnings, 0, Warning{Condition: condition})
			}
		}
	}

	return nil
}

// judgeHeartbeat goes by Omni's clock alone, and notes when to judge again.
func (r *Reader) judgeHeartbeat(ctx context.Context, status *resources.ControllerStatus) (resources.Condition, error) {
	const stale = "nothing watches or restores the links up to PatchWritten, and no new machine gets an endpoint"

	if status == nil {
		return resources.Condition{}, nil
	}

	last := installation.LastHeartbeat(status).UTC().Format(time.RFC3339)

	if status.TypedSpec().Stopped {
		return resources.ReasonControllerDown.Because("the controller stopped at %s: %s", last, stale), nil
	}

	if r.clockAhead == nil {
		now, err := omnistate.ReadClock(ctx, r.state)
		if err != nil {
			return resources.Condition{}, err
		}

		r.clockAhead = new(time.Until(now))
	}

	lifetime := installation.Lifetime(status, time.Now().Add(*r.clockAhead))
	if lifetime == 0 {
		return resources.ReasonControllerDown.Because("the controller's last heartbeat was at %s: %s", last, stale), nil
	}

	r.heartbeatLasts = min(cmp.Or(r.heartbeatLasts, lifetime), lifetime)

	return resources.Condition{}, nil
}

// heartbeatDue fires when the first heartbeat of the last report runs out.
func (r *Reader) heartbeatDue() <-chan time.Time {
	if r.heartbeatLasts == 0 {
		return nil
	}

	return time.After(r.heartbeatLasts)
}
