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

	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
)

// surveyor builds a Plan.
type surveyor struct {
	*Plan

	inventory *snapshot.Snapshot
	// placed has the clusters that the machines of each request set are in.
	placed   map[string][]string
	operator snapshot.Operator
}

// Survey works out what there is to remove. It writes nothing.
func Survey(ctx context.Context, opts Options) (*Plan, error) {
	if opts.Cluster != "" && opts.Operator == nil {
		return nil, errors.New("the provider's key cannot see which machines are in a cluster: give --omni-operator-key-file, or narrow with --machine-set")
	}

	ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()

	s := surveyor{Plan: &Plan{opts: opts}, placed: map[string][]string{}}

	var err error

	if s.inventory, err = snapshot.Read(ctx, snapshot.NewMirror(ctx, opts.State), opts.Provider); err != nil {
		return nil, err
	}

	if opts.Operator != nil {
		if s.operator, err = snapshot.ReadOperator(ctx, snapshot.NewMirror(ctx, opts.Operator)); err != nil {
			return nil, fmt.Errorf("with the operator key: %w", err)
		}
	}

	if opts.Kubernetes != nil {
		if err = s.inventory.ReadKubernetes(ctx, opts.Kubernetes); err != nil {
			return nil, err
		}

		if err = s.surveyLease(ctx); err != nil {
			return nil, err
		}
	}

	for _, machine := range s.inventory.Machines() {
		if s.canary == nil && machine.Live() && s.covers(machine) {
			s.canary = machine.Exposure
		}

		if set, cluster := machine.MachineSet(), s.clusterOf(machine); cluster != "" && !slices.Contains(s.placed[set], cluster) {
			s.placed[set] = append(s.placed[set], cluster)
		}
	}

	s.surveyAPIServers()

	if !opts.APIServersOnly {
		s.surveyClusters()
		s.surveyMachines()
		s.surveyStrayLabels()
	}

	return s.Plan, nil
}

// covers reports whether a machine is among those to clean up.
func (s *surveyor) covers(m *snapshot.Machine) bool {
	return (s.opts.MachineSet == "" || s.opts.MachineSet == m.MachineSet()) && (s.opts.Cluster == "" || s.opts.Cluster == s.clusterOf(m))
}

// coversSet reports whether a whole request set is to be cleaned up, which it is not if it also serves another cluster.
func (s *surveyor) coversSet(set string) bool {
	return (s.opts.MachineSet == "" || s.opts.MachineSet == set) && (s.opts.Cluster == "" || slices.Equal(s.clustersOf(set), []string{s.opts.Cluster}))
}

// clusterOf prefers what the controller has seen. Only a request set that Omni made for a MachineSet has that set's ID.
func (s *surveyor) clusterOf(m *snapshot.Machine) string {
	return cmp.Or(recordedCluster(m), s.operator.ClusterOf(m.MachineSet()))
}

func (s *surveyor) clustersOf(set string) []string {
	if clusters := s.placed[set]; len(clusters) > 0 {
		return clusters
	}

	return []string{s.operator.ClusterOf(set)}
}

func recordedCluster(m *snapshot.Machine) string {
	if m.Exposure == nil {
		return ""
	}

	return m.Exposure.TypedSpec().Cluster
}

func (s *surveyor) addGroup(stage int, g *group) {
	if slices.ContainsFunc(g.steps, func(s step) bool { return s.verb != "" }) {
		s.stages[stage] = append(s.stages[stage], g)
	}
}

// warn says each thing once, however many machines it holds for.
func (s *surveyor) warn(patch []byte, format string, args ...any) {
	text := fmt.Sprintf(format, args...)

	if !slices.ContainsFunc(s.notes, func(n note) bool { return n.text == text }) {
		s.notes = append(s.notes, note{text: text, patch: patch})
	}
}

func (s *surveyor) refuse(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.refusals, text) {
		s.refusals = append(s.refusals, text)
	}
}
