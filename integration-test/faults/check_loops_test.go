// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"slices"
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

	// loopWindow has room for three more. The rest of loopSlack is for replies that an outage cuts off, and for a teardown.
	loopWindow = 10 * time.Second
	loopSlack  = 8
)

type written struct {
	by     *harness.Process
	object string
}

// countWrite counts what a process knows that it has written. A new process starts afresh.
func (c *checker) countWrite(from sender, object string, burst int) {
	if !from.hearsReply {
		return
	}

	key := written{by: from.process, object: object}
	c.recent[key] = append(slices.DeleteFunc(c.recent[key], func(at time.Time) bool { return time.Since(at) > loopWindow }), time.Now())

	if n := len(c.recent[key]); n > burst+loopSlack {
		c.violateLocked("%s does not back off: it wrote %s %d times in %s", from.name, object, n, time.Since(c.recent[key][0]).Round(time.Millisecond))
	}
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
	case resources.NewAllocatedEndpoint(c.provider, "").Metadata().Type():
		// A claim's ID passes from one machine to the next.
		object += " of " + call.Resource.Metadata().Labels().Raw()[resources.LabelMachineRequest]
	}

	c.countWrite(from, object, burst)
}
