// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"context"
	"fmt"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func (s *surveyor) surveyMachines() {
	for _, machine := range s.inventory.Machines() {
		switch {
		case !s.covers(machine):
		case machine.Orphaned():
			s.addGroup(stageMachines, s.orphan("machine "+machine.ID, machine.Objects))
		default:
			s.addGroup(stageMachines, s.machine(machine))
		}
	}
}

// machine removes in the reverse of the controller's order: a port is free only once nothing announces it or listens on it.
func (s *surveyor) machine(m *snapshot.Machine) *group {
	g := &group{title: "machine " + m.ID + " (" + describe(m) + ")"}

	s.removeLabels(g, m.UUID())

	if m.Live() {
		s.guardKubeSpan(g, m)
	}

	switch {
	case m.OwnsPatch:
		g.add("delete", "ConfigPatchRequest", m.Patch.Metadata().ID(), tearDown(s.opts.State, m.Patch))
	case m.Patch == nil:
		// Only a Destroy shows that none has been written since.
		like := infra.NewConfigPatchRequest(s.opts.Provider.PatchID(m.ID))
		g.add("", "ConfigPatchRequest", like.Metadata().ID(), func(ctx context.Context) error {
			return destroy(ctx, s.opts.State, like.Metadata(), s.opts.Provider.PatchRequestOwner())
		})
	}

	if claim, _ := m.Claim(); allocator.HasService(claim.Frozen.Type) {
		var recorded string

		if m.Exposure != nil {
			recorded = m.Exposure.TypedSpec().Service
		}

		s.expectService(recorded, m.Objects, m.OwnsPatch)
	}

	s.removeObjects(g, m.Objects)

	for _, claim := range m.Claims {
		g.add("delete", "AllocatedEndpoint", claim.Metadata().ID(), remove(s.opts.State, claim))
	}

	if m.Exposure != nil {
		g.add("delete", "KubeSpanExposure", m.ID, remove(s.opts.State, m.Exposure))
	}

	return g
}

func describe(m *snapshot.Machine) string {
	if !m.Live() {
		return "deleted in Omni"
	}

	var endpoints []string

	for _, endpoint := range storedPatch(m).Endpoints {
		endpoints = append(endpoints, endpoint.String())
	}

	if len(endpoints) == 0 {
		return "alive"
	}

	return "alive, loses " + strings.Join(endpoints, " and ")
}

// guardKubeSpan sees to it that a live machine's KubeSpan stays as it is, or says why it cannot.
func (s *surveyor) guardKubeSpan(g *group, m *snapshot.Machine) {
	if s.opts.Operator == nil && m.Exposure != nil && m.Exposure.TypedSpec().EnabledBy == resources.EnabledByCluster {
		if s.opts.DisableKubeSpan {
			s.refuse("KubeSpan is enabled by the cluster's patch, which only the operator key can remove. Give --omni-operator-key-file.")
		} else {
			s.warn(nil, "the cluster's patch and the machines' labels stay, as only the operator key reaches them. Run again with --omni-operator-key-file.")
		}
	}

	if !m.OwnsPatch || m.Patch.Metadata().Phase() != resource.PhaseRunning {
		return
	}

	stored, err := talosconfig.Decode(omnistate.PatchData(m.Patch))

	switch {
	case s.opts.DisableKubeSpan:
		if stored.Enable {
			s.warn(nil, "KubeSpan goes off on the machines of %s, unless another patch enables it.", m.MachineSet())
		}
	case err != nil:
		s.refuse("the patch of %s cannot be read, so it may enable KubeSpan. Run the controller once to restore it, or give --disable-kubespan.", m.ID)
	case !stored.Enable:
		if stored.MTU != 0 {
			s.warn(nil, "the machines of %s lose the KubeSpan MTU of %d, unless another patch sets it.", m.MachineSet(), stored.MTU)
		}
	case s.opts.Operator == nil:
		s.refuse("the patches of %s also enable KubeSpan. Give --omni-operator-key-file to leave patches that keep it on; "+
			"or give --disable-kubespan, which leaves it on only where a patch of yours enables it.", m.MachineSet())
	default:
		// The cluster's patch is no substitute: a user's patch in between may turn KubeSpan off.
		s.keepKubeSpan(g, m, stored)
	}
}

func storedPatch(m *snapshot.Machine) talosconfig.Patch {
	if !m.OwnsPatch {
		return talosconfig.Patch{}
	}

	stored, _ := talosconfig.Decode(omnistate.PatchData(m.Patch)) //nolint:errcheck // guardKubeSpan reports it

	return stored
}

// expectService guards against a claim going while its Service, somewhere else, stays.
func (s *surveyor) expectService(recorded string, objects snapshot.Objects, shouldExist bool) {
	if s.opts.Kubernetes == nil {
		s.refuse("there are Services to remove, but no Kubernetes cluster is given. Give --kubeconfig-file and --namespace.")

		return
	}

	switch namespace, _, _ := strings.Cut(recorded, "/"); {
	case objects.Service != nil:
	case namespace != "" && namespace != s.opts.Kubernetes.Namespace():
		s.refuse("Services are recorded in the namespace %s. Give --namespace %s.", namespace, namespace)
	case recorded != "" && shouldExist:
		s.warn(nil, "some recorded Services are not in this Kubernetes cluster. If the kubeconfig is the wrong one, they stay behind as orphans.")
	}
}

// orphan lists the objects of which this Omni knows nothing. With the wrong Omni, those are the ones that are all in use.
func (s *surveyor) orphan(title string, objects snapshot.Objects) *group {
	state := "no backend is behind it"

	if objects.Service != nil {
		if backends, problem := service.Backends(objects.Service, objects.Slices); len(backends) > 0 || problem.Reason == resources.ReasonMultipleBackends {
			state = "A BACKEND IS STILL BEHIND IT"
		}
	}

	g := &group{title: fmt.Sprintf("%s (orphan: unknown to this Omni; %s)", title, state)}

	s.removeObjects(g, objects)

	const danger = "If the Omni endpoint or the provider ID above is the wrong one, their machines are alive and deleting them cuts those off."

	if s.opts.DeleteOrphans {
		s.warn(nil, "orphaned Services are deleted. %s", danger)

		return g
	}

	for i := range g.steps {
		g.steps[i].verb, g.steps[i].run = "keep", nil
	}

	s.warn(nil, "orphaned Services stay. %s If both are right, add --delete-orphans.", danger)

	return g
}

func (s *surveyor) removeObjects(g *group, objects snapshot.Objects) {
	for _, slice := range objects.Slices {
		if snapshot.IsOurSlice(slice) {
			g.add("delete", "EndpointSlice", slice.Name, removeObject(s.opts.Kubernetes.Slices, s.opts.Provider, slice))
		}
	}

	if objects.Service != nil {
		g.add("delete", "Service", objects.Service.Name, removeObject(s.opts.Kubernetes.Services, s.opts.Provider, objects.Service))
	}
}
