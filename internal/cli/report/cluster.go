// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
)

// cluster sums up a guest cluster's machines, whether exposed or not.
type cluster struct {
	// off names those whose config leaves KubeSpan off, and on counts those whose config turns it on.
	off []string
	on  int
	// forms are those in which their configs have KubeSpan.
	forms talosconfig.Forms
	// backends are the addresses of its exposed machines in the host cluster.
	backends []netip.Addr
}

// joinClusters finds the clusters of the chosen machines, and reads the configs of all their members.
func (q Query) joinClusters(ctx context.Context, from *snapshot.Mirror, all, chosen []*subject) error {
	members, err := snapshot.ReadMembers(ctx, from)
	if err != nil {
		return err
	}

	clusters := map[string]*cluster{}

	for _, s := range chosen {
		if member := members[s.UUID]; member != nil {
			s.Cluster = member.Cluster()

			if s.live() {
				clusters[s.Cluster] = &cluster{}
			}
		}
	}

	if len(clusters) == 0 {
		return nil
	}

	maps.DeleteFunc(members, func(_ resource.ID, member *snapshot.Member) bool { return clusters[member.Cluster()] == nil })

	var onlyCluster string

	if q.namesMachines() && len(clusters) == 1 {
		onlyCluster = slices.Collect(maps.Keys(clusters))[0]
	}

	if err = snapshot.ReadConfigs(ctx, from, members, onlyCluster); err != nil {
		return err
	}

	for _, uuid := range slices.Sorted(maps.Keys(members)) {
		clusters[members[uuid].Cluster()].count(members[uuid])
	}

	for _, s := range all {
		if s.member = members[s.UUID]; s.member != nil {
			s.cluster = clusters[s.member.Cluster()]
			s.cluster.backends = append(s.cluster.backends, s.Backends...)
		}
	}

	return nil
}

func (c *cluster) count(member *snapshot.Member) {
	config, ok := member.Runs()
	if !ok || member.Status.Metadata().Phase() == resource.PhaseTearingDown {
		return
	}

	c.forms = c.forms.Union(talosconfig.FormsOf(config.Form))

	if config.Enable {
		c.on++
	} else {
		c.off = append(c.off, member.Name())
	}
}
