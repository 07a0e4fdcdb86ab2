// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// evidenceTime is how long a suspicion waits for the reply to a Kubernetes write that would clear it.
	evidenceTime = 5 * time.Second

	// lateness is how long after its decision a write may arrive, with a freeze, a delay and a loaded machine.
	lateness = 15 * time.Second

	shownHistory = 300
)

// checker sees every write to Omni in its true order, and every write to a Service. It shares no code with the controllers.
type checker struct {
	machines map[string]*machine
	// sets are those with an API server endpoint, by their pool.
	sets map[string]*machineSet
	// clusterPatches has the clusters that have had our patch, and usersForms those in which a user's has had a form.
	clusterPatches, usersForms map[string]bool
	// runs has each process's last run of writes to each object.
	runs map[written]writeRun
	// reloads has when each process last reloaded.
	reloads map[*harness.Process]time.Time
	// services are as their last write left them, and marked has the version at which each got the load balancer's annotation.
	services map[string]*corev1.Service
	marked   map[types.UID]uint64
	// lastSeen has, for each endpoint, when each machine's Service was last known to have it. A node port's has no address.
	lastSeen map[netip.AddrPort]map[string]time.Time
	// patches has each text that was ever written, with a machine that got it.
	patches map[patchText]string

	// configs are all that there have been, the newest last.
	configs []pastConfig
	// moves counts what the machines have done to follow their rules.
	moves *tally

	provider   resources.Provider
	history    []event
	violations []event
	suspicions []suspicion
	// started has the names of the instances that have run.
	started map[string]bool
	// writes counts those of the instances that took effect.
	writes int
	mu     sync.Mutex
}

type event struct {
	at   time.Time
	text string
}

// suspicion is a violation unless it is cleared.
type suspicion struct {
	cleared func() bool
	event
}

func newChecker(moves *tally) *checker {
	return &checker{
		moves:    moves,
		machines: map[string]*machine{},
		sets:     map[string]*machineSet{poolShared: {}, poolPicked: {}},
		runs:     map[written]writeRun{},
		reloads:  map[*harness.Process]time.Time{},
		services: map[string]*corev1.Service{},
		marked:   map[types.UID]uint64{},
		lastSeen: map[netip.AddrPort]map[string]time.Time{},
		started:  map[string]bool{},
		patches:  map[patchText]string{},

		clusterPatches: map[string]bool{},
		usersForms:     map[string]bool{},
	}
}

func newEvent(format string, args ...any) event {
	return event{at: time.Now(), text: fmt.Sprintf(format, args...)}
}

func (c *checker) note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()

	c.noteLocked(format, args...)
}

func (c *checker) noteLocked(format string, args ...any) {
	c.history = append(c.history, newEvent(format, args...))
}

func (c *checker) violate(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()

	c.violateLocked(format, args...)
}

func (c *checker) violateLocked(format string, args ...any) {
	c.violations = append(c.violations, newEvent(format, args...))
}

func (c *checker) suspect(cleared func() bool, format string, args ...any) {
	c.suspicions = append(c.suspicions, suspicion{event: newEvent(format, args...), cleared: cleared})
}

func (c *checker) starts(i *instance) {
	c.mu.Lock()
	defer c.mu.Unlock()

	c.started[i.name] = true
	c.noteLocked("%s starts", i.name)
}

// judge decides the suspicions that arose before the given time.
func (c *checker) judge(before time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()

	for ; len(c.suspicions) > 0 && c.suspicions[0].at.Before(before); c.suspicions = c.suspicions[1:] {
		if !c.suspicions[0].cleared() {
			c.violations = append(c.violations, c.suspicions[0].event)
		}
	}
}

func (c *checker) violated() bool {
	c.mu.Lock()
	defer c.mu.Unlock()

	return len(c.violations) > 0
}

func (c *checker) writeCount() int {
	c.mu.Lock()
	defer c.mu.Unlock()

	return c.writes
}

var machineID = regexp.MustCompile(`\b(` + strings.Join(allSets, "|") + `)-\d{3}\b`)

// report lists the violations, and what happened before the first to the machines that it names.
func (c *checker) report() string {
	c.mu.Lock()
	defer c.mu.Unlock()

	if len(c.violations) == 0 {
		return "no invariant was violated"
	}

	first := c.violations[0]
	named := machineID.FindAllString(first.text, -1)

	history := slices.DeleteFunc(slices.Clone(c.history), func(e event) bool {
		id := machineID.FindString(e.text)
		if strings.HasPrefix(e.text, "the config") {
			id = ""
		}

		noise := strings.Contains(e.text, faultDelayedCall) || strings.Contains(e.text, faultFailedCall)

		return e.at.After(first.at.Add(100*time.Millisecond)) || (id == "" && noise) || (id != "" && len(named) > 0 && !slices.Contains(named, id))
	})

	var text strings.Builder

	for _, e := range history[max(len(history)-shownHistory, 0):] {
		fmt.Fprintf(&text, "%s %s\n", e.at.Format("04:05.000"), e.text)
	}

	for _, e := range c.violations[:min(len(c.violations), 10)] {
		fmt.Fprintf(&text, "%s VIOLATION: %s\n", e.at.Format("04:05.000"), e.text)
	}

	return text.String()
}
