// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// journal follows the stand-in's writes. It stops the clocks, and keeps what was written so that the floor can write the same.
type journal struct {
	// lastPatch gets the time at which the last machine got its patch request.
	lastPatch chan time.Time
	// patchUpdated gets each update of a patch request, if there is room.
	patchUpdated chan patchUpdate

	versions  map[written][]resource.Resource
	unpatched int
	mu        sync.Mutex
}

// written names one resource of a machine.
type written struct {
	typ     resource.Type
	machine resource.ID
}

type patchUpdate struct {
	at    time.Time
	patch resource.Resource
}

func newJournal(machines int) *journal {
	return &journal{lastPatch: make(chan time.Time, 1), patchUpdated: make(chan patchUpdate, 1), versions: map[written][]resource.Resource{}, unpatched: machines}
}

func (j *journal) record(change sandbox.Change) {
	if change.New == nil {
		return
	}

	md := change.New.Metadata()

	machine, labelled := md.Labels().Get(resources.LabelMachineRequest)
	if !labelled {
		machine = md.ID()
	}

	j.mu.Lock()
	defer j.mu.Unlock()

	key := written{md.Type(), machine}
	j.versions[key] = append(j.versions[key], change.New)

	switch {
	case md.Type() != infra.ConfigPatchRequestType:
	case len(j.versions[key]) == 1:
		if j.unpatched--; j.unpatched == 0 {
			j.lastPatch <- time.Now()
		}
	default:
		select {
		case j.patchUpdated <- patchUpdate{time.Now(), change.New}:
		default:
		}
	}
}

// history returns each version of a machine's resource of the example's type, oldest first.
func history[T resource.Resource](j *journal, example T, machine resource.ID) ([]T, error) {
	j.mu.Lock()
	defer j.mu.Unlock()

	var all []T

	for _, wire := range j.versions[written{example.Metadata().Type(), machine}] {
		decoded, err := sandbox.Decode(wire)
		if err != nil {
			return nil, err
		}

		all = append(all, decoded.(T)) //nolint:errcheck,forcetypeassert // the type's name decides its Go type
	}

	return all, nil
}
