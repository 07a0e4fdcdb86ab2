// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// This file holds invariant 8: a config edit moves only machines that follow their rule, and of those one of a set at a time.
// It goes by Services and patches, which are what a machine's peers feel, and not by what a Move says.

const (
	changeMove    = "machine moved"
	changeRelease = "machine released"

	closedPort = 9
)

type pastConfig struct {
	replaced time.Time
	settings
}

// place is what a move changes, as the copy of the claim on a Service or a patch request has it. It is zero for a released machine.
type place struct {
	pool, address string
	kind          resources.PoolType
	port          uint16
}

func placeOf(annotations map[string]string) place {
	var claim resources.AllocatedEndpointSpec

	if json.Unmarshal([]byte(annotations[resources.AnnotationClaim]), &claim) != nil || claim.Pool == "" {
		return place{}
	}

	p := place{pool: claim.Pool, kind: claim.Frozen.Type, address: fmt.Sprint(claim.Frozen.Address), port: claim.Port}
	if p.kind == resources.PoolExternal { // its port is not ours to keep
		p.port = 0
	}

	return p
}

func (p place) hasService() bool {
	return p.kind == resources.PoolLoadBalancer || p.kind == resources.PoolNodePort
}

// absence is a time in which a machine's peers cannot count on it. It has no end while it lasts.
type absence struct {
	start, end time.Time
	cause      string
	// unaware means that its first patch crossed the write of an instance which took it to have none, and so to need no turn.
	unaware bool
}

// travel is what the checker knows of a machine's moves.
type travel struct {
	absences []absence
	// place is that of its patch.
	place place
	// service is the newest that anybody has seen of ours, even if it is deleted, and seen is when.
	service *corev1.Service
	seen    time.Time
	// released are the endpoints that releases have taken out of its patch.
	released []netip.AddrPort
	// assigned are the declared addresses under which its claim has recorded one of the load balancer's.
	assigned []string
	// earlierPorts are those that it has moved away from.
	earlierPorts []uint16
	// reachable has the outside endpoints of its open Services, since an instance last closed or deleted one.
	reachable map[place][]netip.AddrPort
	// informed are the processes that have read its patch since it began to announce.
	informed map[*harness.Process]bool
	// holdsMove means that it began a Move while it followed its rule. That goes on when the rule no longer says so.
	holdsMove bool
	// hidInMove means that it has begun to hide its own addresses in the Move that it holds.
	hidInMove bool
	// hasAnnounced means that its patch has had an outside endpoint.
	hasAnnounced, deleted bool
	// refusedIP means that the API server has refused it a cluster IP.
	refusedIP bool
	// ended means that an instance has closed or deleted the Service in its turn. Any other deletion may take a cluster IP that nobody has recorded.
	ended bool
}

func (t *travel) isAway() bool {
	return len(t.absences) > 0 && t.absences[len(t.absences)-1].end.IsZero()
}

func (c *checker) configure(next settings) {
	c.mu.Lock()
	defer c.mu.Unlock()

	c.configs = append(c.configs, pastConfig{settings: next})
	c.noteLocked("the config becomes %q", next.String())
}

// allHaveNewestConfig notes that no instance has an earlier one any more.
func (c *checker) allHaveNewestConfig() {
	c.mu.Lock()
	defer c.mu.Unlock()

	for i := range len(c.configs) - 1 {
		c.configs[i].replaced = cmp.Or(c.configs[i].replaced, time.Now())
	}
}

// anyConfig asks the configs by which a write that arrives now can have been decided.
func (c *checker) anyConfig(says func(*settings) bool) bool {
	return slices.ContainsFunc(c.configs, func(past pastConfig) bool {
		return (past.replaced.IsZero() || time.Since(past.replaced) < lateness) && says(&past.settings)
	})
}

func (c *checker) follows(id string) bool {
	return mayFollow(id) && (c.machine(id).holdsMove || c.anyConfig(func(s *settings) bool { return s.ruleOf(id).follow }))
}

func (c *checker) mayBeReleased(id string) bool {
	return c.follows(id) && c.anyConfig(func(s *settings) bool { return s.ruleOf(id).denies })
}

// isLeaving reports whether a move or a release has left the machine without an endpoint.
func (c *checker) isLeaving(id string) bool {
	m := c.machine(id)

	return c.follows(id) && (m.isAway() || m.place == place{})
}

func (c *checker) observeMove(move *resources.Move, gone bool) {
	spec := move.TypedSpec()
	c.noteLocked("Move of %s gone=%t %s %q release=%t arrived=%t", spec.MachineRequest, gone, move.Metadata().Phase(), spec.Change, spec.Release, !spec.ArrivedAt.IsZero())

	m := c.machine(spec.MachineRequest)
	m.holdsMove, m.hidInMove = !gone && c.follows(spec.MachineRequest), !gone && m.hidInMove
}

// readsPatch takes a read of a patch request that is about to get a current answer.
func (c *checker) readsPatch(from sender, patchID string) {
	c.mu.Lock()
	defer c.mu.Unlock()

	if m := c.machine(strings.TrimPrefix(patchID, c.provider.PatchID(""))); m.hasAnnounced {
		m.informed[from.process] = true
	}
}

// leaves notes that a write has cut a machine off from its peers. One that has announced nothing has none to lose.
func (c *checker) leaves(id, cause string, unaware bool) {
	m, now := c.machine(id), time.Now()
	if !m.live || m.isAway() || !m.hasAnnounced {
		return
	}

	if !c.follows(id) {
		c.violateLocked("%s does not follow its rule, but %s", id, cause)
	}

	m.absences = append(m.absences, absence{start: now, cause: cause, unaware: unaware})
	c.noteLocked("%s LEAVES: %s, unaware=%t", id, cause, unaware)

	for otherID, other := range c.machines {
		last := len(other.absences) - 1
		if other == m || !other.live || poolOf(otherID) != poolOf(id) || last < 0 || unaware || other.absences[last].unaware {
			continue
		}

		// The reply to the write that has ended it may still be on its way.
		endedBy := func(latest time.Time) bool {
			return !other.absences[last].end.IsZero() && other.absences[last].end.Before(latest)
		}

		c.suspect(func() bool { return endedBy(now) }, "two machines of a set move at once: %s, as %s, and %s, as %s", id, cause, otherID, other.absences[last].cause)
		c.suspect(func() bool { return endedBy(now.Add(-pause)) || !endedBy(now) }, "%s did not wait for the pause after %s", id, otherID)
	}
}

// checkArrival ends a machine's absence once its patch has an endpoint that leads to it, or once a release has left nothing.
func (c *checker) checkArrival(id string, at time.Time) {
	m := c.machine(id)
	if !m.isAway() {
		return
	}

	outside, kind := outsideOf(m.announced), changeMove

	switch {
	case !m.place.hasService() && m.service != nil && !m.deleted:
		return
	case m.place == place{}:
		kind = changeRelease
	case !m.place.hasService():
	case !slices.ContainsFunc(outside, func(endpoint netip.AddrPort) bool {
		return slices.Contains(m.reachable[m.place], endpoint) || slices.Contains(m.reachable[m.place], onNodes(endpoint.Port()))
	}):
		return
	}

	m.absences[len(m.absences)-1].end = at

	c.moves.add(kind, 1)
	c.noteLocked("%s ARRIVES at %+v", id, m.place)
}

func outsideOf(endpoints []netip.AddrPort) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(endpoints), isClusterEndpoint)
}

func leadsTo(service *corev1.Service, port int32) bool {
	return len(service.Spec.Ports) > 0 && service.Spec.Ports[0].TargetPort.IntVal == port
}

// followService takes each sight of a Service, from a call that was sent at the given time.
// Reads count too, as an API server that is killed may have made a write and not replied.
func (c *checker) followService(service *corev1.Service, sent time.Time) {
	id := machineOfService(service.Name)
	m := c.machine(id)

	if id == "" || isForeign(service.Name) || (m.service != nil && versionOf(service) <= versionOf(m.service)) {
		return
	}

	if m.service != nil && service.UID != m.service.UID {
		c.checkClusterIP(id, m, service)
	}

	// A read may have found none before the machine's first.
	if m.service == nil || service.UID != m.service.UID {
		m.deleted, m.ended = false, false
	}

	m.service, m.seen, m.deleted = service.DeepCopy(), time.Now(), m.deleted || service.DeletionTimestamp != nil

	switch at := placeOf(service.Annotations); {
	case m.deleted:
	case leadsTo(service, closedPort):
		m.ended = true

		clear(m.reachable)
		c.leaves(id, "its Service was closed", false)
	case leadsTo(service, resources.KubeSpanPort):
		m.reachable[at] = append(m.reachable[at], outsideOf(endpointsOf(service))...)
	}

	c.checkArrival(id, sent)
}

// followAbsence takes a read that has found no Service.
func (c *checker) followAbsence(name string, sent time.Time) {
	if id := machineOfService(name); id != "" && !isForeign(name) && c.machine(id).seen.Before(sent) {
		c.machine(id).deleted = true
		c.checkArrival(id, sent)
	}
}

// followDeletion takes a Service that an instance has deleted, after followService has.
func (c *checker) followDeletion(from sender, service *corev1.Service, sent time.Time) {
	id := machineOfService(service.Name)
	m := c.machine(id)

	// One that still waits for a node port follows its rule in any case.
	if m.live && !c.follows(id) && (placeOf(service.Annotations).port != 0 || len(m.endpoints) > 0) {
		c.violateLocked("%s deleted the Service %s of a live machine", from.name, service.Name)
	}

	if id == "" || m.service.UID != service.UID {
		return
	}

	unaware := !m.informed[from.process]
	m.deleted, m.ended = true, m.ended || !unaware

	// Nobody misses a Service for a place that the machine has left, or has not come to.
	if at := placeOf(service.Annotations); m.place.hasService() && (at == m.place || at == place{}) {
		clear(m.reachable)
		c.leaves(id, "its Service was deleted", unaware)
	}

	c.checkArrival(id, sent)
}

// followPatch takes a live machine's new patch, before the checker has noted it.
func (c *checker) followPatch(id string, m *machine, next place, patch talosPatch) {
	switch {
	case next == m.place:
	case m.place == place{} && m.holdsMove && len(m.absences) > 0: // its release has turned into a move
		m.absences[len(m.absences)-1].end = time.Time{}
	case m.place == place{}: // it had no endpoint to lose
	case next == place{} && !c.mayBeReleased(id): // checkWithdrawals judges that
	case !slices.Contains(m.assigned, m.place.address) && next.kind == resources.PoolLoadBalancer &&
		next == (place{m.place.pool, next.address, m.place.kind, m.place.port}):
		// A declared address that never worked is corrected.
	default:
		c.leaves(id, fmt.Sprintf("its patch went from %+v to %+v", m.place, next), false)
	}

	if next == (place{}) {
		m.released = append(m.released, m.endpoints...)

		if patch.hides {
			c.violateLocked("%s has no endpoint, and hides its own addresses", id)
		}
	}

	m.place, m.hasAnnounced = next, next != place{} && (m.hasAnnounced || len(outsideOf(patch.endpoints)) > 0)
	if !m.hasAnnounced {
		clear(m.informed)
	}
}

// checkNewPort lets a machine that follows its rule leave its port only if a rule no longer allows it, or to go back to the one before.
func (c *checker) checkNewPort(id string, m *machine, port uint16) {
	switch {
	case !c.follows(id):
		c.violateLocked("the port of %s moved from %d to %d", id, m.port, port)
	case slices.Contains(m.earlierPorts, port):
	case !c.anyConfig(func(s *settings) bool {
		// Kubernetes decides which node ports there are to be had.
		return s.allows(id, port) && (!s.allows(id, m.port) || s.pool(s.ruleOf(id).pool).ports.IsZero())
	}):
		c.violateLocked("the port of %s moved from %d to %d, though its range has both", id, m.port, port)
	}

	m.earlierPorts = append(m.earlierPorts, m.port)
}

// checkClusterIP requires the new Service of a machine that moves to have the cluster IP of the last, unless the API server has refused that.
func (c *checker) checkClusterIP(id string, m *machine, service *corev1.Service) {
	if !m.isAway() || !m.ended || !m.place.hasService() || m.service.Spec.ClusterIP == service.Spec.ClusterIP {
		return
	}

	old := m.service.Spec.ClusterIP

	c.suspect(func() bool { return m.refusedIP }, "%s lost its cluster IP %s in a move", id, old)
}

// checkClaimed requires a claim on the port of each outside endpoint that a machine announces.
func (c *checker) checkClaimed(id string, m *machine, endpoints []netip.AddrPort) {
	held := slices.Collect(maps.Values(m.holds))

	for _, endpoint := range outsideOf(endpoints) {
		if !slices.ContainsFunc(held, func(claim *resources.AllocatedEndpointSpec) bool { return claim.Port == endpoint.Port() }) {
			c.violateLocked("the port %d is free while the patch request of %s announces it", endpoint.Port(), id)
		}
	}
}

// hasOpened reports whether the storm's first edit has had a machine released, and two moved.
func (c *checker) hasOpened() bool {
	counts := c.moves.snapshot()

	return counts[changeMove] > 1 && counts[changeRelease] > 0
}

func (c *checker) hasAnnounced(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()

	return c.machine(id).hasAnnounced
}

func (c *checker) isAnyMoving() bool {
	c.mu.Lock()
	defer c.mu.Unlock()

	return slices.ContainsFunc(slices.Collect(maps.Values(c.machines)), func(m *machine) bool { return m.live && m.isAway() })
}
