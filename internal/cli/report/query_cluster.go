// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"cmp"
	"context"
	"strings"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
)

// knownClusters has the clusters of those machines and sets that are seen to have one.
type knownClusters struct {
	byUUID, bySet map[string]string
}

// findClusters notes what the controller has recorded of machines' clusters, and over that what the key may read.
func (q *Query) findClusters(ctx context.Context, from *snapshot.Mirror, all []*subject) error {
	if q.Cluster == "" {
		return nil
	}

	q.clusters = &knownClusters{byUUID: map[string]string{}, bySet: map[string]string{}}

	for _, s := range all {
		if s.exposure != nil && s.exposure.Cluster != "" && s.MachineSet != "" {
			q.clusters.bySet[s.MachineSet] = s.exposure.Cluster
		}
	}

	sets, err := snapshot.ReadMachineSets(ctx, from)
	if err != nil && !isDenied(err) {
		return err
	}

	for id, set := range sets {
		q.clusters.bySet[id] = snapshot.Label(set, omni.LabelCluster)
	}

	members, err := snapshot.ReadMembers(ctx, from)
	if err != nil && !isDenied(err) {
		return err
	}

	for uuid, member := range members {
		q.clusters.byUUID[uuid] = member.Cluster()
	}

	return nil
}

// inCluster goes by the set's name where the cluster cannot be seen: Omni starts that with the cluster's.
func (q Query) inCluster(m *Machine) bool {
	named, isControlPlane := strings.CutSuffix(m.MachineSet, "-"+omni.ControlPlanesIDSuffix)

	switch known := cmp.Or(q.clusters.byUUID[m.UUID], q.clusters.bySet[m.MachineSet]); {
	case known != "":
		return strings.EqualFold(q.Cluster, known)
	case isControlPlane:
		return strings.EqualFold(q.Cluster, named)
	default:
		return strings.HasPrefix(strings.ToLower(m.MachineSet), strings.ToLower(q.Cluster)+"-")
	}
}
