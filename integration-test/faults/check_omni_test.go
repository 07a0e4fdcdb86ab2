// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// machine is what the checker knows of a machine request.
type machine struct {
	patchWritten time.Time
	// claimed is when the machine last claimed each port.
	claimed map[uint16]time.Time
	// lateCreator made the Service after the release had begun, which only it can know.
	lateCreator *harness.Process
	talos       string
	newest      netip.Addr
	// endpoints are those in its patch request, and announced those of one that is not being deleted.
	endpoints, announced []netip.AddrPort
	port                 uint16
	live, releasing      bool
	// latePatch means that the patch request was written after the machine's death.
	latePatch bool
}

func (c *checker) machine(id string) *machine {
	if c.machines[id] == nil {
		c.machines[id] = &machine{claimed: map[uint16]time.Time{}}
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
	case *resources.KubeSpanExposure:
		c.observeExposure(res.Metadata().ID(), res.TypedSpec(), gone)
	case *resources.AllocatedEndpoint:
		c.observeClaim(res, change.Old == nil, gone)
	case *infra.ConfigPatchRequest:
		c.observePatch(res, gone)
	}
}

func (c *checker) observeExposure(id string, spec *resources.KubeSpanExposureSpec, gone bool) {
	c.noteLocked("exposure %s gone=%t %s %s %v %v", id, gone, spec.Phase, spec.Reason, spec.Claims, spec.Endpoints)

	m := c.machine(id)
	m.releasing = m.releasing || (!m.live && (gone || spec.Phase == resources.PhaseReleasing))

	if m.live && spec.Phase == resources.PhaseReleasing {
		c.violateLocked("%s is being released while it lives", id)
	}

	if len(spec.Claims) > 0 && poolOf(id) != poolExternal {
		port, _ := resources.ClaimedPort(spec.Claims[0])
		c.keepsPort(id, port)
	}
}

func (c *checker) keepsPort(id string, port uint16) {
	m := c.machine(id)

	if m.live && m.port != 0 && m.port != port {
		c.violateLocked("the port of %s moved from %d to %d", id, m.port, port)
	}

	m.port = port
}

func (c *checker) observeClaim(claim *resources.AllocatedEndpoint, created, gone bool) {
	id, port := claim.TypedSpec().MachineRequest, claim.TypedSpec().Port
	c.noteLocked("claim %s of %s gone=%t %v", claim.Metadata().ID(), id, gone, claim.TypedSpec().Endpoints)

	m := c.machine(id)

	switch {
	case created:
		m.claimed[port] = time.Now()
	case !gone || poolOf(id) == poolExternal || port != m.port:
	case m.live:
		c.violateLocked("%s lost the claim on its port %d", id, port)
	case len(m.endpoints) > 0 && !m.latePatch:
		c.violateLocked("the port %d was freed while the patch request of %s announces it", port, id)
	}
}

func (c *checker) observePatch(patch *infra.ConfigPatchRequest, gone bool) {
	id := strings.TrimPrefix(patch.Metadata().ID(), c.provider.PatchID(""))
	m := c.machine(id)

	var endpoints, announced []netip.AddrPort

	if !gone {
		text, err := harness.PatchText(patch)
		if err == nil {
			endpoints, err = harness.Announced(text)
		}

		if err != nil {
			c.violateLocked("the patch of %s is invalid: %v", id, err)
		}

		c.patches[patchText{text: text, talos: m.talos}] = id

		if patch.Metadata().Phase() == resource.PhaseRunning {
			announced = endpoints
		}
	}

	c.noteLocked("patch %s gone=%t %s %v", id, gone, patch.Metadata().Phase(), endpoints)

	if m.live {
		c.checkAnnouncement(id, m, endpoints, announced)
	} else if len(m.endpoints) == 0 {
		m.latePatch = true
	}

	m.endpoints, m.announced, m.patchWritten = endpoints, announced, time.Now()
}

func (c *checker) checkAnnouncement(id string, m *machine, endpoints, announced []netip.AddrPort) {
	for _, endpoint := range endpoints {
		for otherID, other := range c.machines {
			if other != m && other.live && slices.Contains(other.endpoints, endpoint) {
				c.violateLocked("%s stands in the patch requests of %s and %s", endpoint, id, otherID)
			}
		}

		if poolOf(id) != poolExternal {
			c.keepsPort(id, endpoint.Port())
		}

		if poolOf(id) == poolPicked {
			if endpoint.Addr().Less(m.newest) {
				c.violateLocked("%s went back from %s to the stale address %s", id, m.newest, endpoint.Addr())
			}

			m.newest = endpoint.Addr()
		}
	}

	// The one cause that counts: the endpoint may have led to another machine.
	if len(m.announced) > 0 && len(announced) == 0 {
		port := m.announced[0].Port()
		since := m.claimed[port]

		c.suspicions = append(c.suspicions, suspicion{
			event:   newEvent("%s lost its endpoint without cause: %v", id, m.announced),
			cleared: func() bool { return c.othersHadPort(id, port, since) },
		})
	}
}

func (c *checker) patchWritten(patchID string) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()

	return c.machine(strings.TrimPrefix(patchID, c.provider.PatchID(""))).patchWritten
}

// omniWrite checks what an instance asks for, whether or not Omni grants it.
func (c *checker) omniWrite(i *instance, call sandbox.Call, next func() error) error {
	ourPatch := call.Type == infra.ConfigPatchRequestType && strings.HasPrefix(call.ID, c.provider.PatchID(""))
	if !ourPatch && call.Namespace != c.provider.Namespace() {
		c.violate("%s wrote to something that is not ours: %s", i.name, call)
	}

	if call.Resource != nil && slices.ContainsFunc(*call.Resource.Metadata().Finalizers(), func(name string) bool { return name != sandbox.PatchOwner }) {
		c.violate("%s set a finalizer: %s", i.name, call)
	}

	if err := next(); err != nil {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()

	c.writes++
	c.noteLocked("  by %s: %s", i.name, shortCall(call))

	return nil
}

func shortCall(call sandbox.Call) string {
	kind, _, _ := strings.Cut(call.Type, ".")

	return fmt.Sprintf("%s %s %s", call.Verb, kind, call.ID)
}
