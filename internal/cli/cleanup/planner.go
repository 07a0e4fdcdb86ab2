// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/state"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type options struct {
	// omni is Omni's state under the provider's key. Any key that reads will do for a listing.
	omni state.State
	// operator is Omni's state under a key with the Operator role, or nil.
	operator state.State
	// kubernetes may be nil.
	kubernetes *kube.Client
	provider   resources.Provider

	// takeOverFrom names the installation whose host cluster this need not be.
	takeOverFrom string

	// machineSet and cluster narrow the work, unless they are empty.
	machineSet string
	cluster    string

	// timeout bounds each read of the whole, and each step.
	timeout time.Duration
	// quietPeriod is how long a running controller is given to show itself.
	quietPeriod time.Duration

	// apiServersOnly narrows the work to the API server endpoints.
	apiServersOnly bool
	// orphansOnly narrows the work to the orphans. No controller touches those, so one may run meanwhile.
	orphansOnly     bool
	disableKubeSpan bool
	deleteOrphans   bool
}

func (o options) narrowed() bool {
	return o.machineSet != "" || o.cluster != "" || o.apiServersOnly
}

// planner is what was observed. Its methods return the steps that follow from it.
type planner struct {
	opts     options
	snapshot *snapshot.Snapshot
	// operator is empty without that key.
	operator snapshot.Operator
}

// newPlan works out what there is to remove. It writes nothing.
func newPlan(ctx context.Context, opts options) (*plan, error) {
	if opts.cluster != "" && opts.operator == nil {
		return nil, errors.New("the provider's key cannot see which machines are in a cluster: give --omni-operator-key-file, or narrow with --machine-set")
	}

	p := &planner{opts: opts}

	ctx, cancel := context.WithTimeout(ctx, opts.timeout)
	defer cancel()

	if err := p.observe(ctx); err != nil {
		return nil, err
	}

	orphans, err := p.orphans(ctx)
	if err != nil {
		return nil, err
	}

	if opts.orphansOnly {
		made := &plan{}
		made.addStage(orphans...)

		return made, nil
	}

	lease, err := planLease(ctx, opts)
	if err != nil {
		return nil, err
	}

	record, err := p.installation(ctx)
	if err != nil {
		return nil, err
	}

	made := &plan{canary: p.canary()}

	// First, while the read that has confirmed them is fresh.
	made.addStage(orphans...)

	if opts.apiServersOnly {
		made.addStage(p.apiServers()...)
	} else {
		made.addStage(p.clusters()...)
		made.addStage(p.apiServers()...)
		made.addStage(p.machines()...)
	}

	made.addStage(p.moves()...)
	made.addStage(lease)
	made.addStage(record)

	return made, nil
}

func (p *planner) observe(ctx context.Context) (err error) {
	if p.snapshot, err = snapshot.Read(ctx, snapshot.NewMirror(ctx, p.opts.omni), p.opts.provider); err != nil {
		return err
	}

	if p.opts.operator != nil {
		if p.operator, err = snapshot.ReadOperator(ctx, snapshot.NewMirror(ctx, p.opts.operator)); err != nil {
			return fmt.Errorf("with the operator key: %w", err)
		}
	}

	if p.opts.kubernetes != nil {
		return p.snapshot.ReadKubernetes(ctx, p.opts.kubernetes)
	}

	return nil
}

func (p *planner) canary() *resources.KubeSpanExposure {
	for _, machine := range p.snapshot.Machines() {
		if machine.Exposure != nil && machine.Live() && p.covers(machine) {
			return machine.Exposure
		}
	}

	return nil
}

func (p *planner) covers(m *snapshot.Machine) bool {
	return (p.opts.machineSet == "" || p.opts.machineSet == m.MachineSet()) && (p.opts.cluster == "" || p.opts.cluster == p.clusterOf(m))
}

// coversSet reports whether a whole request set is to be cleaned up, which it is not if it also serves another cluster.
func (p *planner) coversSet(set string) bool {
	return (p.opts.machineSet == "" || p.opts.machineSet == set) && (p.opts.cluster == "" || slices.Equal(p.clustersOf(set), []string{p.opts.cluster}))
}

// clusterOf prefers what the controller has seen. Only a request set that Omni made for a MachineSet has that set's ID.
func (p *planner) clusterOf(m *snapshot.Machine) string {
	return cmp.Or(recordedCluster(m), p.operator.ClusterOf(m.MachineSet()))
}

func (p *planner) clustersOf(set string) []string {
	var clusters []string

	for _, machine := range p.snapshot.Machines() {
		if cluster := p.clusterOf(machine); machine.MachineSet() == set && cluster != "" && !slices.Contains(clusters, cluster) {
			clusters = append(clusters, cluster)
		}
	}

	if len(clusters) == 0 {
		return []string{p.operator.ClusterOf(set)}
	}

	return clusters
}

func recordedCluster(m *snapshot.Machine) string {
	if m.Exposure == nil {
		return ""
	}

	return m.Exposure.TypedSpec().Cluster
}
