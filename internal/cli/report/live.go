// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"context"
	"slices"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/tunnel"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// addLive adds to the chosen machines what no exposure records.
func (r *Reader) addLive(ctx context.Context, from *snapshot.Mirror, all, chosen []*subject) error {
	patches, err := snapshot.ReadConfigPatches(ctx, from)
	if err == nil {
		err = r.query.joinClusters(ctx, from, all, chosen)
	}

	if err != nil && !isDenied(err) {
		return err
	}

	var applied []*subject

	for _, s := range chosen {
		switch {
		case !s.announced():
		case err != nil:
			s.LinkNamed(resources.LinkPatchApplied).hide(because(ReasonAccessDenied, "this key may not read config patches and machine configs"))
			s.LinkNamed(resources.LinkPeersUp).hide(because(ReasonAccessDenied, "this key may not read from machines"))
		default:
			s.judgePatch(patches[s.Provider.PatchID(s.ID)])
		}

		if s.LinkNamed(resources.LinkPatchApplied).State == resources.LinkOK {
			applied = append(applied, s)
		}

		s.judgeConfig()
	}

	r.addPeers(ctx, applied)

	return nil
}

// judgePatch decides whether the machine runs with our patch, and with KubeSpan on.
func (s *subject) judgePatch(patch *omni.ConfigPatch) {
	machine := tunnel.Machine{
		UUID: s.UUID, PatchID: s.Provider.PatchID(s.ID), Endpoints: s.Endpoints, Patch: s.patch, HasPatch: patch != nil && !omnistate.IsVoid(patch.Metadata()),
	}

	if s.member != nil {
		machine.Member, machine.Cluster = tunnel.MemberOf(s.member.Status, s.member.Config), s.cluster.Cluster
	}

	link := s.LinkNamed(resources.LinkPatchApplied)
	link.State, link.Condition = machine.JudgePatch()
}

// judgeConfig adds the warnings that follow from the machine's config, and drops one that it refutes.
func (s *subject) judgeConfig() {
	if s.member == nil || !s.live() {
		return
	}

	config, ok := s.member.Config.Readable()
	if !ok {
		return
	}

	if config.Enable {
		s.Warnings = slices.DeleteFunc(s.Warnings, func(warning Warning) bool { return warning.Reason == resources.ReasonKubeSpanNotEnabled })
	}

	for _, warning := range NetworkWarnings(config) {
		// The controller's names the patch.
		if !s.warnsOf(warning.Reason) {
			s.Warnings = append(s.Warnings, warning)
		}
	}

	// Its own addresses come first, so that the message names one of them if it can.
	hosts := Hosts{Pods: slices.Concat(s.Backends, s.cluster.hosts.Pods), ClusterIPs: s.cluster.hosts.ClusterIPs}

	switch warning, overlap := SubnetOverlap(hosts, config.Subnets); {
	case overlap == OverlapOfPods:
		s.Warnings = append(s.Warnings, warning)
	case overlap == OverlapOfClusterIPs && len(s.ClusterEndpoints) > 0:
		s.advice = append(s.advice, warning)
	}
}
