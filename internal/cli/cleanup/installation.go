// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"context"
	"slices"

	"github.com/cosi-project/runtime/pkg/state/owned"

	"github.com/omni-kubespan/omni-kubespan/internal/installation"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// installation refuses another host cluster, where each Service would seem gone and its port would be freed.
// The ControllerStatus goes last, as it guards the next run too.
func (p *planner) installation(ctx context.Context) (*group, error) {
	g := &group{title: "the installation's record"}

	seen, err := installation.Site{Omni: p.opts.omni, Kube: p.opts.kubernetes, Provider: p.opts.provider, TakeOverFrom: p.opts.takeOverFrom}.Observe(ctx)
	if err != nil {
		return nil, err
	}

	// A run that was cut short leaves exposures without Services, but only after their patches.
	if !slices.ContainsFunc(p.snapshot.Machines(), func(m *snapshot.Machine) bool { return m.OwnsPatch }) {
		for i := range seen.Services {
			seen.Services[i].Live = false
		}
	}

	if objection := seen.OtherHost(); objection.Reason != "" {
		g.refuse("%s. %s", objection.Message, objection.Cure)
	}

	if seen.Status != nil && !p.opts.narrowed() {
		g.add("delete", "ControllerStatus", seen.Status.Metadata().ID(), func(ctx context.Context) error {
			return omnistate.Destroy(ctx, owned.New(p.opts.omni, resources.ControllerStatusOwner), seen.Status.Metadata())
		})
	}

	return g, nil
}
