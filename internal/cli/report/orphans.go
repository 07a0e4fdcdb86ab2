// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"context"

	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Orphan is a Service of ours of which this Omni knows nothing.
type Orphan struct {
	Service  string             `json:"service"`
	Provider resources.Provider `json:"provider"`
	// Machine is empty for an API server endpoint.
	Machine    string `json:"machine,omitempty"`
	MachineSet string `json:"machineSet,omitempty"`
	// HasBackend means that something still runs behind it.
	HasBackend bool `json:"hasBackend"`
}

// orphans returns nil unless the query names a Kubernetes cluster.
func (r *Reader) orphans(ctx context.Context, snapshots []*snapshot.Snapshot) ([]Orphan, error) {
	cluster := r.query.Kubernetes
	if cluster == nil {
		return nil, nil
	}

	all := []Orphan{}

	for _, taken := range snapshots {
		orphans, err := snapshot.ReadOrphans(ctx, r.state, taken.Provider, cluster)
		if err != nil {
			return nil, err
		}

		for _, orphan := range orphans {
			if r.query.matches(&Machine{ID: orphan.Machine, MachineSet: orphan.MachineSet}) {
				all = append(all, Orphan{
					Service: cluster.Namespace + "/" + orphan.ServiceName(), Provider: taken.Provider,
					Machine: orphan.Machine, MachineSet: orphan.MachineSet, HasBackend: orphan.HasBackend(),
				})
			}
		}
	}

	return all, nil
}
