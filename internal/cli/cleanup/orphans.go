// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
)

const wrongOmni = "If the Omni endpoint or the provider ID above is the wrong one, their machines are alive and deleting them cuts those off."

// orphans lists the objects of which this Omni knows nothing. With the wrong Omni, those are the ones that are all in use.
func (p *planner) orphans(ctx context.Context) ([]*group, error) {
	if p.opts.orphansOnly && p.opts.kubernetes == nil {
		return nil, errors.New("orphans are Services, but no Kubernetes cluster is given: give --kubeconfig-file and --namespace")
	}

	if len(p.snapshot.Orphans()) == 0 {
		return nil, nil
	}

	// The snapshot read Omni before Kubernetes, so it takes a machine that was created in between for one.
	confirmed, err := snapshot.ReadOrphans(ctx, p.opts.omni, p.opts.provider, p.opts.kubernetes)

	var groups []*group

	for _, orphan := range confirmed {
		if p.coversSet(orphan.MachineSet) && (orphan.Machine == "" || !p.opts.apiServersOnly) {
			groups = append(groups, p.orphan(orphan))
		}
	}

	return groups, err
}

func (p *planner) orphan(orphan snapshot.Orphan) *group {
	title, state := "machine "+orphan.Machine, "no backend is behind it"

	if orphan.Machine == "" {
		title = "API server endpoint of " + orphan.MachineSet
	}

	if orphan.HasBackend() {
		state = "A BACKEND IS STILL BEHIND IT"
	}

	g := &group{title: fmt.Sprintf("%s (orphan: unknown to this Omni; %s)", title, state)}

	p.removeObjects(g, orphan.Objects)

	switch {
	case !p.opts.deleteOrphans && !p.opts.orphansOnly:
		for i := range g.steps {
			g.steps[i].verb, g.steps[i].run = "keep", nil
		}

		g.warn(nil, "orphaned Services stay. %s If both are right, add --delete-orphans, or remove them alone with --orphans.", wrongOmni)
	case !p.opts.deleteOrphans && orphan.HasBackend() && !slices.ContainsFunc(p.snapshot.Machines(), isServedHere):
		g.refuse("this Omni has none of our machines in this namespace, and orphaned Services are in use. %s If both are right, add --delete-orphans.", wrongOmni)
	default:
		g.warn(nil, "orphaned Services are deleted. %s", wrongOmni)
	}

	return g
}

// isServedHere shows that Omni and the namespace belong together. Another site's Omni may well have a provider of the same ID.
func isServedHere(m *snapshot.Machine) bool {
	return m.Recorded() && m.Service != nil
}
