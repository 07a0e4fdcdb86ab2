// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"slices"

	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// judgeAnnouncement reads the machine's patch, and says what the machine risks by what it announces.
func (s *subject) judgeAnnouncement() {
	if s.request == nil {
		return
	}

	stored, err := talosconfig.Parse(omnistate.PatchData(s.request))
	if err != nil {
		return
	}

	// The patch tells the mode, as the claim of an earlier release has none.
	if s.patch, s.Mode = stored.Patch, resources.EndpointsAll; s.patch.HideLocalEndpoints {
		s.Mode = resources.EndpointsStable
	}

	// The selector of an External pool's Service is not recorded.
	isPod := len(s.claim.Settings.Selector) > 0 || (s.claim.Frozen.Type == resources.PoolExternal && len(s.Backends) > 0)

	switch {
	case !s.announced():
	case s.Mode == resources.EndpointsAll && isPod:
		cause, cure := kubespan.WhyAll(s.claim.Announcement)

		s.advice = append(s.advice, Warning{Condition: resources.Condition{
			Reason: ReasonOwnAddressesAnnounced,
			Message: "the machine announces its own addresses, as " + cause + ". A worker's first contact takes 31 s or more, " +
				"and about 25 minutes after the VM restarts with a new pod address it drops out of the mesh for minutes",
			Cure: cure + " A filter of yours that hides a running machine's addresses causes that outage once.",
		}})
	case s.Mode == resources.EndpointsStable && s.claim.Announcement.Mode == "" && len(s.patch.DirectNetworks) == 0:
		s.advice = append(s.advice, Warning{Condition: because(ReasonNoClusterEndpoint,
			"the machine hides its own addresses and announces no cluster IP, as an earlier release exposed it. "+
				"Its neighbours reach it at its outside address alone, so etcd depends on that address")})
	}
}

// advice has one notice for each cause, however many machines it holds for.
func advice(machines []*subject) []Notice {
	var all []Notice

	for _, s := range machines {
		for _, warning := range s.advice {
			at := slices.IndexFunc(all, func(notice Notice) bool { return notice.Warning == warning })
			if at < 0 {
				at, all = len(all), append(all, Notice{Warning: warning})
			}

			if !slices.Contains(all[at].MachineSets, s.MachineSet) {
				all[at].MachineSets = append(all[at].MachineSets, s.MachineSet)
			}

			all[at].Machines = append(all[at].Machines, s.ID)
		}
	}

	return all
}
