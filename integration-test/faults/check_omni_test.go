// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// machine is what the checker knows of a machine request.
type machine struct {
	travel

	joined, patchWritten, createdLate time.Time
	// claimed is when the machine last claimed each port.
	claimed map[uint16]time.Time
	// holds has each of its claims.
	holds map[resource.ID]*resources.AllocatedEndpointSpec
	// lateCreator made the Service after the release had begun, which only it can know.
	lateCreator *harness.Process
	talos       string
	// patch is what its patch request says, or said last. endpoints are those in it, and announced those of one that is not being deleted.
	patch                talosPatch
	endpoints, announced []netip.AddrPort
	// current are the endpoints in its exposure, and bound the last of a bound claim, which are newer while a write of the patch fails.
	current, bound []netip.AddrPort
	// names are those in the patch for its API server's certificate.
	names []string
	// newest has the last of the rising addresses that each type of resource has had.
	newest                         map[resource.Type]netip.Addr
	port                           uint16
	live, releasing, stoppedHiding bool
	// latePatch means that the patch request was written after the machine's death, and hadTurn that it has let old endpoints go.
	latePatch, hadTurn bool
}

func (c *checker) machine(id string) *machine {
	if c.machines[id] == nil {
		c.machines[id] = &machine{
			claimed: map[uint16]time.Time{}, holds: map[resource.ID]*resources.AllocatedEndpointSpec{}, newest: map[resource.Type]netip.Addr{},
			travel: travel{reachable: map[place][]netip.AddrPort{}, informed: map[*harness.Process]bool{}},
		}
	}

	return c.machines[id]
}

func (c *checker) observe(change sandbox.Change) {
	wire, gone := change.New, change.New == nil
	if gone {
		wire = change.Old
	}

	res, err := sandbox.Decode(wire)

	c.mu.Lock()
	defer c.mu.Unlock()

	if err != nil {
		c.violateLocked("%s cannot be decoded: %v", resource.String(wire), err)

		return
	}

	switch res := res.(type) {
	case *infra.MachineRequest:
		m, live := c.machine(res.Metadata().ID()), !gone && res.Metadata().Phase() == resource.PhaseRunning
		if m.live != live {
			c.noteLocked("request %s live=%t", res.Metadata().ID(), live)
		}

		m.live, m.talos = live, res.TypedSpec().Value.TalosVersion

		c.observeMembers(poolOf(res.Metadata().ID()))
	case *infra.MachineRequestStatus:
		if m := c.machine(res.Metadata().ID()); m.joined.IsZero() && res.TypedSpec().Value.Id != "" {
			m.joined = time.Now()
		}
	case *resources.KubeSpanExposure:
		c.observeExposure(res, gone)
	case *resources.AllocatedEndpoint:
		c.observeClaim(res, change.Old == nil, gone)
	case *infra.ConfigPatchRequest:
		if id, ok := strings.CutPrefix(res.Metadata().ID(), c.provider.APIServerPatchID("")); ok {
			c.observeCertificatePatch(id, res, gone)
		} else {
			c.observePatch(res, gone)
		}
	case *resources.Move:
		c.observeMove(res, gone)
	case *resources.APIServerEndpoint:
		c.observeAPIServerEndpoint(res, gone)
	case *omni.ConfigPatch:
		c.observeConfigPatch(res, gone)
	case *omni.MachineLabels:
		c.observeLabels(change)
	}
}

func (c *checker) observeExposure(exposure *resources.KubeSpanExposure, gone bool) {
	id, spec := exposure.Metadata().ID(), exposure.TypedSpec()
	c.noteLocked("exposure %s gone=%t %s %v %v %v retired=%v", id, gone, spec.Phase, reasonsOf(spec), spec.Claims, spec.Endpoints, spec.Retired)

	for _, endpoint := range spec.Endpoints {
		c.neverGoesBack(id, exposure.Metadata().Type(), endpoint.Addr())
	}

	m := c.machine(id)
	m.releasing = m.releasing || (!m.live && (gone || spec.Phase == resources.PhaseReleasing))

	if m.live && spec.Phase == resources.PhaseReleasing {
		c.violateLocked("%s is being released while it lives", id)
	}

	// A retired endpoint is still in the patch, but the machine is without one for all who read its exposure or its labels.
	if m.live && len(m.current) > 0 && len(spec.Endpoints) == 0 && !c.isLeaving(id) {
		last, claimed := slices.Concat(m.current[:1], m.bound), maps.Clone(m.claimed)

		c.suspect(func() bool {
			return slices.ContainsFunc(last, func(endpoint netip.AddrPort) bool { return c.ledElsewhere(id, endpoint, claimed[endpoint.Port()]) })
		}, "%s was left with no endpoint in place of %s", id, last)
	}

	m.current = spec.Endpoints

	for _, claimID := range spec.Claims {
		if claim := m.holds[claimID]; claim != nil && len(claim.Endpoints) > 0 {
			m.bound = claim.Endpoints
		}
	}

	if len(spec.Claims) > 0 && poolOf(id) != poolExternal {
		port, _ := resources.ClaimedPort(spec.Claims[0])
		c.keepsPort(id, port)
	} else if c.isLeaving(id) {
		m.port = 0
	}
}

func reasonsOf(spec *resources.KubeSpanExposureSpec) (reasons []resources.Reason) {
	for _, link := range spec.Links {
		if link.State == resources.LinkBroken {
			reasons = append(reasons, link.Condition.Reason)
		}
	}

	for _, warning := range spec.Warnings {
		reasons = append(reasons, warning.Reason)
	}

	return reasons
}

func (c *checker) keepsPort(id string, port uint16) {
	m := c.machine(id)

	if m.live && m.port != 0 && m.port != port {
		c.checkNewPort(id, m, port)
	}

	m.port = port
}

func (c *checker) observeClaim(claim *resources.AllocatedEndpoint, created, gone bool) {
	id, port := claim.TypedSpec().MachineRequest, claim.TypedSpec().Port
	c.noteLocked("claim %s of %s gone=%t %v", claim.Metadata().ID(), id, gone, claim.TypedSpec().Endpoints)

	m := c.machine(id)
	if len(claim.TypedSpec().Assigned) > 0 {
		m.assigned = append(m.assigned, fmt.Sprint(claim.TypedSpec().Frozen.Address))
	}

	if m.holds[claim.Metadata().ID()] = claim.TypedSpec(); gone {
		delete(m.holds, claim.Metadata().ID())
	}

	// After a release it starts over.
	if len(m.holds) == 0 {
		m.assigned = nil
	}

	if gone && roams(id) && (m.live || !m.latePatch) {
		c.checkClaimed(id, m, m.endpoints)
	}

	switch {
	case created:
		m.claimed[port] = time.Now()
	case !gone || poolOf(id) == poolExternal || port != m.port:
	case m.live && c.mayBeReleased(id) && m.place == place{}:
	case m.live:
		c.violateLocked("%s lost the claim on its port %d", id, port)
	case len(m.endpoints) > 0 && !m.latePatch:
		c.violateLocked("the port %d was freed while the patch request of %s announces it", port, id)
	}
}

func (c *checker) observePatch(request *infra.ConfigPatchRequest, gone bool) {
	id := strings.TrimPrefix(request.Metadata().ID(), c.provider.PatchID(""))
	m := c.machine(id)

	var (
		patch     talosPatch
		announced []netip.AddrPort
		next      place
	)

	if !gone {
		patch = c.readPatch(request, id, m.talos)

		if request.Metadata().Phase() == resource.PhaseRunning {
			announced, next = patch.endpoints, placeOf(request.Metadata().Annotations().Raw())
		} else {
			patch.hides = false
		}
	}

	c.noteLocked("patch %s gone=%t %s %s", id, gone, request.Metadata().Phase(), patch)

	if m.live {
		c.followPatch(id, m, next, patch)
		c.checkEndpoints(id, m, patch.endpoints)
		c.checkEnabling(id, m, patch)

		if next != (place{}) || !c.mayBeReleased(id) {
			c.checkWithdrawals(id, m, announced)
		}
	} else if len(m.endpoints) == 0 {
		m.latePatch = true
	}

	if !gone {
		if m.live && m.patch.text != "" {
			c.checkHiding(id, m, patch)
			c.checkOrder(id, m, patch)
		}

		m.patch = patch
	}

	m.endpoints, m.announced, m.patchWritten = patch.endpoints, announced, time.Now()

	c.checkArrival(id, time.Now())
}

// checkEndpoints holds a live machine's new endpoints against its port and against the others' patches.
func (c *checker) checkEndpoints(id string, m *machine, endpoints []netip.AddrPort) {
	for _, endpoint := range step.Without(endpoints, m.endpoints) {
		// Kubernetes gives a cluster IP away without asking, so two patches may have it for a moment.
		if isClusterEndpoint(endpoint) {
			c.suspect(func() bool { return !c.lastSeen[endpoint][id].IsZero() }, "%s announces %s, which its Service never had", id, endpoint)

			continue
		}

		for otherID, other := range c.machines {
			if other != m && other.live && slices.Contains(other.endpoints, endpoint) {
				c.violateLocked("%s stands in the patch requests of %s and %s", endpoint, id, otherID)
			}
		}

		if roams(id) {
			c.checkClaimed(id, m, []netip.AddrPort{endpoint})
		}

		if poolOf(id) != poolExternal && !mayFollow(id) {
			c.keepsPort(id, endpoint.Port())
		}

		c.neverGoesBack(id, infra.ConfigPatchRequestType, endpoint.Addr())
	}
}

func (c *checker) neverGoesBack(id string, in resource.Type, address netip.Addr) {
	if poolOf(id) != poolPicked || !risingAddresses.Contains(address) {
		return
	}

	newest := c.machine(id).newest
	if address.Less(newest[in]) {
		c.violateLocked("%s went back from %s to the stale address %s in %s", id, newest[in], address, in)
	}

	newest[in] = address
}

func (c *checker) patchWritten(patchID string) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()

	return c.machine(strings.TrimPrefix(patchID, c.provider.PatchID(""))).patchWritten
}

// omniWrite checks what an instance asks for, whether or not Omni grants it.
func (c *checker) omniWrite(from sender, call sandbox.Call, next func() error) error {
	if !c.isOurs(call) {
		c.violate("%s wrote to something that is not ours: %s", from.name, call)
	}

	if call.Resource != nil && slices.ContainsFunc(*call.Resource.Metadata().Finalizers(), func(name string) bool { return name != sandbox.PatchOwner }) {
		c.violate("%s set a finalizer: %s", from.name, call)
	}

	if err := next(); err != nil {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()

	if !call.IsHeartbeat() {
		c.writes++
	}

	c.noteLocked("  by %s: %s", from.name, shortCall(call))
	c.countOmniWrite(from, call)

	return nil
}

func (c *checker) isOurs(call sandbox.Call) bool {
	switch call.Type {
	case infra.ConfigPatchRequestType:
		return strings.HasPrefix(call.ID, c.provider.PatchID("")) || strings.HasPrefix(call.ID, c.provider.APIServerPatchID(""))
	case omni.ConfigPatchType:
		return call.ID == resources.ClusterPatchID(clusterOld) || call.ID == resources.ClusterPatchID(clusterNew)
	default:
		return call.Type == omni.MachineLabelsType || call.Namespace == c.provider.Namespace()
	}
}

func shortCall(call sandbox.Call) string {
	kind, _, _ := strings.Cut(call.Type, ".")

	return fmt.Sprintf("%s %s %s", call.Verb, kind, call.ID)
}
