// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func (p *planner) machines() []*group {
	var groups []*group

	// Two requests may have had one UUID, and its labels go with the first.
	labels := maps.Clone(p.operator.Labels)

	for _, machine := range p.snapshot.Machines() {
		if p.covers(machine) && !machine.Orphaned() {
			groups = append(groups, p.machine(machine, labels[machine.UUID()]))
			delete(labels, machine.UUID())
		}
	}

	if p.opts.narrowed() {
		return groups
	}

	for _, uuid := range slices.Sorted(maps.Keys(labels)) {
		g := &group{title: "machine " + uuid + " (only its labels are left)"}

		p.removeLabels(g, labels[uuid])
		groups = append(groups, g)
	}

	return groups
}

// machine removes in the reverse of the controller's order: a port is free only once nothing announces it or listens on it.
func (p *planner) machine(m *snapshot.Machine, labels *omni.MachineLabels) *group {
	g := &group{title: "machine " + m.ID + " (" + describe(m) + ")"}

	if labels != nil {
		p.removeLabels(g, labels)
	}

	if m.Live() {
		p.guardKubeSpan(g, m)
	}

	switch {
	case m.OwnsPatch:
		g.add("delete", "ConfigPatchRequest", m.Patch.Metadata().ID(), tearDown(p.opts.omni, m.Patch))
	case m.Patch == nil && (len(m.Claims) > 0 || m.InKubernetes()):
		id := p.opts.provider.PatchID(m.ID)
		g.add("", "ConfigPatchRequest", id, proveNoPatchRequest(p.opts.omni, id))
	}

	// In a move, the Service may still be that of another claim than the current one.
	if claims := m.AllClaims(); slices.ContainsFunc(claims, func(claim allocator.Claim) bool { return allocator.HasService(claim.Frozen.Type) }) {
		var recorded string

		if m.Exposure != nil {
			recorded = m.Exposure.TypedSpec().Service
		}

		p.expectService(g, recorded, m.Objects, m.OwnsPatch)

		// Also where its patch request is gone, as an earlier run may have been cut short.
		if p.opts.operator != nil && m.Live() && m.UUID() != "" {
			ours := xslices.FlatMap(claims, func(claim allocator.Claim) []netip.AddrPort {
				return slices.Concat(claim.Endpoints, claim.Announcement.ClusterEndpoints)
			})
			g.add("", "machine", m.UUID(), awaitOwnAddresses(p.opts.operator, m.UUID(), ours))
		}
	}

	p.removeObjects(g, m.Objects)

	for _, claim := range m.Claims {
		g.add("delete", "AllocatedEndpoint", claim.Metadata().ID(), destroy(p.opts.omni, claim))
	}

	if m.Exposure != nil {
		g.add("delete", "KubeSpanExposure", m.ID, destroy(p.opts.omni, m.Exposure))
	}

	return g
}

func describe(m *snapshot.Machine) string {
	if !m.Live() {
		return "deleted in Omni"
	}

	var endpoints []string

	if m.OwnsPatch {
		stored, _ := talosconfig.Parse(omnistate.PatchData(m.Patch)) //nolint:errcheck // guardKubeSpan reports it
		endpoints = xslices.Map(stored.Endpoints, netip.AddrPort.String)
	}

	if len(endpoints) == 0 {
		return "alive"
	}

	return "alive, loses " + strings.Join(endpoints, " and ")
}

// guardKubeSpan sees to it that a live machine's KubeSpan stays as it is, or says why it cannot.
func (p *planner) guardKubeSpan(g *group, m *snapshot.Machine) {
	if p.opts.operator == nil && m.Exposure != nil && m.Exposure.TypedSpec().EnabledBy == resources.EnabledByCluster {
		if p.opts.disableKubeSpan {
			g.refuse("KubeSpan is enabled by the cluster's patch, which only the operator key can remove. Give --omni-operator-key-file.")
		} else {
			g.warn(nil, "the cluster's patch and the machines' labels stay, as only the operator key reaches them. Run again with --omni-operator-key-file.")
		}
	}

	if !m.OwnsPatch || m.Patch.Metadata().Phase() != resource.PhaseRunning {
		return
	}

	stored, err := talosconfig.Parse(omnistate.PatchData(m.Patch))
	keepsRules := len(stored.DirectNetworks) > 0 && p.opts.operator != nil && !p.opts.disableKubeSpan

	p.warnOfOutages(g, m, stored.Patch, keepsRules)

	switch {
	case p.opts.disableKubeSpan:
		if stored.Enable {
			g.warn(nil, "KubeSpan goes off on the machines of %s, unless another patch enables it.", m.MachineSet())
		}
	case err != nil:
		g.refuse("the patch of %s cannot be read, so it may enable KubeSpan. Run the controller once to restore it, or give --disable-kubespan.", m.ID)
	case !stored.Enable:
		if stored.MTU != 0 {
			g.warn(nil, "the machines of %s lose the KubeSpan MTU of %d, unless another patch sets it.", m.MachineSet(), stored.MTU)
		}

		// Without them, etcd would move into the tunnel just as the tunnel's endpoints go.
		if keepsRules {
			p.leavePatch(g, m, talosconfig.Patch{DirectNetworks: stored.DirectNetworks})
		} else if len(stored.DirectNetworks) > 0 {
			g.warn(nil, "the machines of %s lose the routing rules of directNetworks. Give --omni-operator-key-file to leave patches that keep them.", m.MachineSet())
		}
	case p.opts.operator == nil:
		g.refuse("the patches of %s also enable KubeSpan. Give --omni-operator-key-file to leave patches that keep it on; "+
			"or give --disable-kubespan, which leaves it on only where a patch of yours enables it.", m.MachineSet())
	default:
		// The cluster's patch is no substitute: a user's patch in between may turn KubeSpan off.
		// The filter goes with the endpoints, or the machine would announce nothing.
		p.leavePatch(g, m, talosconfig.Patch{Form: stored.Form, Enable: true, MTU: stored.MTU, DirectNetworks: stored.DirectNetworks})
	}
}

// warnOfOutages names no machine, so that each is said once.
func (p *planner) warnOfOutages(g *group, m *snapshot.Machine, stored talosconfig.Patch, keepsRules bool) {
	if len(stored.Endpoints) > 0 {
		g.warn(nil, "live machines stop announcing their endpoints. About half an hour later, when those expire in the discovery service, "+
			"all of them that still run KubeSpan drop out of the mesh for up to 15 minutes.")
	}

	if claim, _ := m.Claim(); !stored.HideLocalEndpoints || !allocator.HasService(claim.Frozen.Type) {
		return
	}

	if !keepsRules {
		g.warn(nil, "machines that hide their own addresses reach each other through the Services that go. They announce their own again, "+
			"but while KubeSpan stays on, their etcd is cut off for about five minutes. To avoid that, first run the controller with kubespan.directNetworks.")
	}

	if p.opts.operator == nil {
		g.warn(nil, "a machine that hides its addresses has no working endpoint until Omni applies its new config, which a locked one never gets. "+
			"Give --omni-operator-key-file, and each Service stays until then.")
	}
}

// expectService guards against a claim going while its Service, somewhere else, stays.
func (p *planner) expectService(g *group, recorded string, objects snapshot.Objects, shouldExist bool) {
	if p.opts.kubernetes == nil {
		g.refuse("there are Services to remove, but no Kubernetes cluster is given. Give --kubeconfig-file and --namespace.")

		return
	}

	switch namespace, _, _ := strings.Cut(recorded, "/"); {
	case objects.Service != nil:
	case namespace != "" && namespace != p.opts.kubernetes.Namespace:
		g.refuse("Services are recorded in the namespace %s. Give --namespace %s.", namespace, namespace)
	case recorded != "" && shouldExist:
		g.warn(nil, "some recorded Services are not in this Kubernetes cluster. If the kubeconfig is the wrong one, they stay behind as orphans.")
	}
}

func (p *planner) removeObjects(g *group, objects snapshot.Objects) {
	for _, slice := range objects.Slices {
		if snapshot.IsOurSlice(slice) {
			g.add("delete", "EndpointSlice", slice.Name, removeObject(p.opts.kubernetes.Slices, p.opts.provider, slice))
		}
	}

	if objects.Service != nil {
		g.add("delete", "Service", objects.Service.Name, removeObject(p.opts.kubernetes.Services, p.opts.provider, objects.Service))
	}
}

func (p *planner) apiServers() []*group {
	var groups []*group

	for _, apiServer := range p.snapshot.APIServers() {
		if !p.coversSet(apiServer.MachineSet) {
			continue
		}

		g := &group{title: "API server endpoint of " + apiServer.MachineSet}

		for _, patch := range apiServer.Patches {
			g.add("delete", "ConfigPatchRequest", patch.Metadata().ID(), tearDown(p.opts.omni, patch))
			g.warn(nil, "the API servers of %s restart, as their certificates lose the endpoint's names.", apiServer.MachineSet)
		}

		if !apiServer.Orphaned {
			p.removeObjects(g, apiServer.Objects)
		}

		if apiServer.Endpoint != nil {
			p.expectService(g, apiServer.Endpoint.TypedSpec().Service, apiServer.Objects, len(apiServer.Patches) > 0)
			g.add("delete", "APIServerEndpoint", apiServer.MachineSet, destroy(p.opts.omni, apiServer.Endpoint))
		}

		groups = append(groups, g)
	}

	return groups
}
