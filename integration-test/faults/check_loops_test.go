// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"maps"
	"strings"
	"time"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// This file holds invariant 10: every loop is bounded.

const (
	// After so many quick writes the wait doubles from a second.
	objectBurst = 10
	statusBurst = 30

	// loopPause ends a run of writes, and the fifth wait is longer. The rest of loopSlack is for replies that an outage cuts off, and for a teardown.
	loopPause = 10 * time.Second
	loopSlack = 8
)

type written struct {
	by     *harness.Process
	object string
}

type writeRun struct {
	last   time.Time
	writes int
}

// countWrite counts what a process knows that it has written. A new process starts afresh.
func (c *checker) countWrite(from sender, object string, burst int) {
	if !from.hearsReply {
		return
	}

	key := written{by: from.process, object: object}

	run := c.runs[key]
	if time.Since(run.last) > loopPause {
		run.writes = 0
	}

	run.writes, run.last = run.writes+1, time.Now()

	if c.runs[key] = run; run.writes > burst+loopSlack {
		c.violateLocked("%s does not back off: it wrote %s %d times without a pause", from.name, object, run.writes)
	}
}

// reloaded lets a process start afresh, as a reload restarts its controllers.
func (c *checker) reloaded(i *instance) {
	c.mu.Lock()
	defer c.mu.Unlock()

	maps.DeleteFunc(c.runs, func(key written, _ writeRun) bool { return key.by == i.process.Load() })
	c.reloads[i.process.Load()] = time.Now()
	c.noteLocked("%s has reloaded", i.name)
}

func (c *checker) countOmniWrite(from sender, call sandbox.Call) {
	if call.Resource == nil { // no loop is made of removals alone
		return
	}

	kind, _, _ := strings.Cut(call.Type, ".")
	object, burst := kind+" "+call.ID, objectBurst

	switch call.Type {
	case resources.NewKubeSpanExposure(c.provider, "").Metadata().Type(), resources.NewAPIServerEndpoint(c.provider, "").Metadata().Type(), omni.MachineLabelsType:
		burst = statusBurst
	case resources.NewMove(c.provider, "").Metadata().Type():
		object, burst = object+" of "+call.Resource.Metadata().Labels().Raw()[resources.LabelMachineRequest], statusBurst
	case resources.NewAllocatedEndpoint(c.provider, "").Metadata().Type():
		// A claim's ID passes from one machine to the next.
		object += " of " + call.Resource.Metadata().Labels().Raw()[resources.LabelMachineRequest]
	}

	c.countWrite(from, object, burst)
}
