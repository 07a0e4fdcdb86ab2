// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// view is what is stored, to be held against what should be.
type view struct {
	*world

	exposures map[string]*resources.KubeSpanExposureSpec
	claims    map[resource.ID]*resources.AllocatedEndpointSpec
	byName    map[string]*corev1.Service
	nodeIPs   []string
	// patches are by their ID, but a machine's KubeSpan patch is under the machine's.
	patches map[string]talosPatch
	// traces has a machine's ID for each thing that exists of it.
	traces map[string]string
}

func (w *world) look() view {
	ctx := w.t.Context()
	v := view{
		world: w, exposures: map[string]*resources.KubeSpanExposureSpec{}, claims: map[resource.ID]*resources.AllocatedEndpointSpec{},
		patches: map[string]talosPatch{}, byName: map[string]*corev1.Service{}, traces: map[string]string{},
	}

	for _, kind := range []resource.Kind{infra.NewMachineRequest("").Metadata(), infra.NewConfigPatchRequest("").Metadata()} {
		list, err := w.State.List(ctx, kind)
		require.NoError(w.t, err)

		for _, res := range list.Items {
			v.traces[resource.String(res)] = machineID.FindString(res.Metadata().ID())
		}
	}

	for _, exposure := range w.Exposures() {
		v.exposures[exposure.Metadata().ID()], v.traces[resource.String(exposure)] = exposure.TypedSpec(), exposure.Metadata().ID()
	}

	for _, claim := range w.Claims() {
		v.claims[claim.Metadata().ID()], v.traces[resource.String(claim)] = claim.TypedSpec(), claim.TypedSpec().MachineRequest
	}

	patches, err := safe.StateListAll[*omni.ConfigPatch](ctx, w.State)
	require.NoError(w.t, err)

	for patch := range patches.All() {
		if id := machineID.FindString(patch.Metadata().ID()); id != "" {
			v.traces[resource.String(patch)] = id
		}

		v.patches[strings.TrimPrefix(patch.Metadata().ID(), w.Provider.PatchID(""))], err = loadPatch(patch)
		require.NoError(w.t, err)
	}

	for _, service := range w.Services() {
		if v.byName[service.Name] = &service; machineOfService(service.Name) != "" {
			v.traces["the Service "+service.Name] = machineOfService(service.Name)
		}
	}

	nodes, err := w.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	require.NoError(w.t, err)

	for _, node := range nodes.Items {
		v.nodeIPs = append(v.nodeIPs, node.Status.Addresses[0].Address)
	}

	return v
}

func (v view) difference() error {
	for _, what := range slices.Sorted(maps.Keys(v.traces)) {
		if !slices.Contains(v.live, v.traces[what]) {
			return fmt.Errorf("%s is left of %s", what, v.traces[what])
		}
	}

	moves, err := safe.StateList[*resources.Move](v.t.Context(), v.State, resources.NewMove(v.Provider, "").Metadata())
	require.NoError(v.t, err)

	for move := range moves.All() {
		if spec := move.TypedSpec(); !v.isStalledForGood(spec.MachineRequest) {
			return fmt.Errorf("a move has not ended: %+v; the exposure is %+v", spec, v.exposures[spec.MachineRequest])
		}
	}

	for id, claim := range v.claims {
		if exposure := v.exposures[claim.MachineRequest]; exposure == nil || (!slices.Contains(exposure.Claims, id) && !holdsAny(id, claim, exposure.Retired)) {
			return fmt.Errorf("the claim %s of %s is neither bound nor for a retired endpoint", id, claim.MachineRequest)
		}
	}

	for _, id := range v.live {
		if err := v.machineDifference(id); err != nil {
			return fmt.Errorf("%s: %w; its patch is %s, and its exposure %+v", id, err, v.patches[id], v.exposures[id])
		}
	}

	for _, pool := range controlPlanes {
		if err := v.apiServerDifference(pool); err != nil {
			return fmt.Errorf("the API server endpoint of %s: %w", setOf(pool), err)
		}
	}

	return v.operatorDifference()
}

func (v view) machineDifference(id string) error {
	exposure, pool := v.exposures[id], poolOf(id)

	switch {
	case roams(id) && v.settings.ruleOf(id).denies && (exposure == nil || len(exposure.Claims) == 0):
		return v.releasedDifference(id)
	case exposure == nil && pool == v.settings.unselected && len(v.patches[id].endpoints) == 0 && v.byName[resources.ServiceName(id)] == nil:
		return nil
	case exposure == nil:
		return errors.New("it has no exposure")
	case slices.ContainsFunc(exposure.Claims, func(claim resource.ID) bool { return v.claims[claim] == nil || v.claims[claim].MachineRequest != id }):
		return errors.New("it has bound a claim that it does not hold")
	}

	if err := v.patchDifference(id); err != nil {
		return err
	}

	switch {
	case roams(id):
		return v.roamingDifference(id)
	case pool == poolExternal:
		return v.externalDifference(id)
	case len(exposure.Claims) == 0:
		return v.waitingDifference(id)
	}

	claim, service := v.claims[exposure.Claims[0]], v.byName[resources.ServiceName(id)]

	if claim.Pool != pool {
		return fmt.Errorf("it has the pool %s", claim.Pool)
	}

	if pool == poolStatic {
		return v.announces(id, claim.Port, v.settings.staticAddress)
	}

	// While its Service was gone or of another type, Kubernetes gave the node port away or leaked it.
	if v.hasNodePort(id) && v.isTaken(id, claim.Port, true) {
		return v.says(id, resources.ReasonPortTaken, resources.ReasonWaitingForAddress, resources.ReasonEndpointConflict)
	}

	if err := v.serviceDifference(id, claim, service); err != nil {
		return err
	}

	switch pool {
	case poolRanged:
		return v.announces(id, claim.Port, rangedAddress)
	case poolAnyPort:
		return v.announces(id, claim.Port, v.nodeIPs...)
	default:
		return v.announces(id, claim.Port, ingressOf(service))
	}
}

func holdsAny(id resource.ID, claim *resources.AllocatedEndpointSpec, endpoints []netip.AddrPort) bool {
	return slices.ContainsFunc(endpoints, func(endpoint netip.AddrPort) bool {
		return slices.Contains(claim.Endpoints, endpoint) || id == resources.ClaimID(endpoint.Port())
	})
}

// patchDifference requires the patch to have the exposure's endpoints, its retired ones and the cluster endpoint, and none to lead to another machine.
func (v view) patchDifference(id string) error {
	exposure, patch := v.exposures[id], v.patches[id]
	recorded := slices.Concat(exposure.Endpoints, exposure.Retired)
	rest := step.Without(patch.endpoints, recorded)

	// An External Service may be gone, and its last cluster endpoint then stands.
	own := xslices.Filter(endpointsOf(v.serviceOf(id)), isClusterEndpoint)

	switch {
	case len(step.Without(recorded, patch.endpoints)) > 0 || slices.ContainsFunc(exposure.Endpoints, isClusterEndpoint):
		return errors.New("the exposure and the patch disagree")
	case len(rest) > 1 || (len(rest) == 1 && !isClusterEndpoint(rest[0])):
		return fmt.Errorf("the exposure does not know %v", rest)
	case (patch.hides || len(rest) > 0) && len(own) > 0 && !slices.Equal(rest, own):
		return fmt.Errorf("its cluster endpoint is %v", own)
	}

	for name, service := range v.byName {
		if theirs := endpointsOf(service); machineOfService(name) != id && slices.ContainsFunc(patch.endpoints, func(endpoint netip.AddrPort) bool {
			return slices.Contains(theirs, endpoint) && !slices.Contains(endpointsOf(v.serviceOf(id)), endpoint)
		}) {
			return fmt.Errorf("it announces an endpoint of the Service %s", name)
		}
	}

	return nil
}

func (v view) serviceDifference(id string, claim *resources.AllocatedEndpointSpec, service *corev1.Service) error {
	switch {
	case service == nil || service.DeletionTimestamp != nil:
		return errors.New("it has no Service")
	case !slices.Equal(portsOf(service), []uint16{claim.Port}) || service.Spec.Ports[0].TargetPort.IntVal != resources.KubeSpanPort:
		return fmt.Errorf("its Service has the ports %v", service.Spec.Ports)
	case !maps.Equal(service.Spec.Selector, map[string]string{"vm.kubevirt.io/name": id}):
		return fmt.Errorf("its Service has the selector %v", service.Spec.Selector)
	case service.Labels[resources.LabelPool] != claim.Pool || service.Labels[resources.LabelMachineRequest] != id || service.Annotations[resources.AnnotationClaim] == "":
		return fmt.Errorf("its Service has the labels %v and the annotations %v", service.Labels, service.Annotations)
	case poolOf(id) == poolShared && !slices.Equal(service.Spec.LoadBalancerSourceRanges, []string{v.settings.sourceRange}):
		return fmt.Errorf("its Service has the source ranges %v", service.Spec.LoadBalancerSourceRanges)
	}

	return nil
}

// waitingDifference accepts a machine without a port only if none is to be had.
func (v view) waitingDifference(id string) error {
	ports := v.settings.ports(poolOf(id))
	if ports == nil || poolOf(id) == v.settings.unselected {
		return errors.New("it has an exposure but no port")
	}

	for _, port := range ports {
		if v.claims[resources.ClaimID(port)] == nil && !v.isTaken(id, port, v.hasNodePort(id)) {
			return fmt.Errorf("it waits although the port %d is free", port)
		}
	}

	return v.says(id, resources.ReasonPoolFull)
}

func (v view) externalDifference(id string) error {
	service := v.byName[foreignPrefix+id]

	// A patch that has lost its endpoint to another machine still enables KubeSpan, so it outlives the rule.
	patch, patched := v.patches[id]

	switch {
	case slices.ContainsFunc(patch.endpoints, func(endpoint netip.AddrPort) bool {
		return !isClusterEndpoint(endpoint) && !slices.Contains(v.holders(endpoint), id)
	}):
		return errors.New("it announces an endpoint without a claim")
	case len(v.exposures[id].Claims) == 0 && !patched && v.settings.unselected == poolExternal:
		return errors.New("it has an exposure, but no rule, claim or patch")
	case service == nil:
		return v.says(id, resources.ReasonExternalServiceMissing, resources.ReasonEndpointConflict)
	case ingressOf(service) == "":
		return v.says(id, resources.ReasonWaitingForAddress, resources.ReasonEndpointConflict)
	}

	endpoint := netip.AddrPortFrom(netip.MustParseAddr(ingressOf(service)), portsOf(service)[0])

	if len(step.Without(v.holders(endpoint), []string{id})) > 0 {
		return v.says(id, resources.ReasonEndpointConflict)
	}

	return v.announces(id, endpoint.Port(), ingressOf(service))
}

// holders returns the machines whose claims cover an endpoint.
func (v view) holders(endpoint netip.AddrPort) (ids []string) {
	for _, claimID := range []resource.ID{resources.ClaimID(endpoint.Port()), resources.AddressClaimID(endpoint)} {
		if claim := v.claims[claimID]; claim != nil {
			ids = append(ids, claim.MachineRequest)
		}
	}

	return ids
}

// isTaken reports whether the machine's Service cannot have the port.
func (v view) isTaken(id string, port uint16, asNodePort bool) bool {
	own := false

	for name, service := range v.byName {
		if slices.Contains(portsOf(service), port) {
			if machineOfService(name) != id {
				return true
			}

			own = true
		}
	}

	return !own && asNodePort && v.refusesNodePort(port)
}

func (v view) hasNodePort(id string) bool {
	if roams(id) {
		return v.kindOf(id) == resources.PoolNodePort
	}

	return poolOf(id) == poolRanged || poolOf(id) == poolAnyPort
}

// refusesNodePort asks the API server. One that is killed in the middle of a write leaks the port, and frees it only minutes later.
func (w *world) refusesNodePort(port uint16) bool {
	_, err := w.Kube.CoreV1().Services(w.Namespace).Create(w.t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "dry-run"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 1, NodePort: int32(port)}}},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})

	return kube.IsNodePortTaken(err)
}

// announces requires at least one current endpoint, and only ones at these addresses.
func (v view) announces(id string, port uint16, addresses ...string) error {
	if current := v.exposures[id].Endpoints; len(current) == 0 || slices.ContainsFunc(current, func(endpoint netip.AddrPort) bool {
		return endpoint.Port() != port || !slices.Contains(addresses, endpoint.Addr().String())
	}) {
		return fmt.Errorf("it should announce port %d at %s", port, strings.Join(addresses, " or "))
	}

	return v.says(id)
}

// says requires the first reason, if any is given, and allows no link to be broken for another than these. No pods run here.
func (v view) says(id string, reasons ...resources.Reason) error {
	if len(reasons) > 0 && !harness.HasReason(reasons[0])(v.exposures[id]) {
		return fmt.Errorf("it should say %s", reasons[0])
	}

	// These end by themselves, with a write.
	for _, reason := range []resources.Reason{resources.ReasonBackingOff, resources.ReasonAddressFlapping, resources.ReasonClusterPatchFailed} {
		if harness.HasReason(reason)(v.exposures[id]) {
			return fmt.Errorf("it still says %s", reason)
		}
	}

	for _, link := range v.exposures[id].Links {
		if reason := link.Condition.Reason; link.State == resources.LinkBroken && reason != resources.ReasonNoBackend && !slices.Contains(reasons, reason) {
			return fmt.Errorf("it still says %s", reason)
		}
	}

	return nil
}
