// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/tunnel"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Labels are what the Omni UI shows of a machine's exposure. The zero value is none.
type Labels struct {
	Endpoint netip.AddrPort
	State    string
}

// labelsOf leaves warnings out, so that filtering by the state Announced finds every machine with no broken link.
func labelsOf(spec *resources.KubeSpanExposureSpec) Labels {
	labels := Labels{State: string(spec.Phase)}

	if i := slices.IndexFunc(spec.Links, func(link resources.Link) bool { return link.State == resources.LinkBroken }); i >= 0 {
		labels.State = string(spec.Links[i].Condition.Reason)
	}

	if len(spec.Endpoints) > 0 {
		labels.Endpoint = spec.Endpoints[0]
	}

	return labels
}

// With returns the labels with the fault of the last two links, if the others hold. stored is nil if the machine has no labels.
func (l Labels) With(status tunnel.Status, stored *omni.MachineLabels) Labels {
	var shown string

	if stored != nil {
		shown = label(stored.Metadata(), resources.LabelState)
	}

	if l.State == string(resources.PhaseAnnounced) {
		l.State = cmp.Or(string(status.Fault(resources.Reason(shown))), l.State)
	}

	return l
}

// LabelIndex finds the labels of a machine, whose exposure has another ID. It is safe for concurrent use.
type LabelIndex struct {
	wake func(machine resource.ID)

	mu sync.Mutex
	// Both are by request.
	labels    map[resource.ID]Labels
	machineOf relation[resource.ID]
	// inOmni has the machines that have a MachineStatus.
	inOmni map[resource.ID]bool
}

// NewLabelIndex returns an empty index. It calls wake, which must not block, for a machine whose labels have changed.
func NewLabelIndex(wake func(machine resource.ID)) *LabelIndex {
	return &LabelIndex{wake: wake, labels: map[resource.ID]Labels{}, machineOf: newRelation[resource.ID](), inOmni: map[resource.ID]bool{}}
}

// Observe takes in the events of exposures and machines, and ignores all others.
func (x *LabelIndex) Observe(event state.Event) {
	x.mu.Lock()
	defer x.mu.Unlock()

	switch res := event.Resource.(type) {
	case *omni.MachineStatus:
		put(x.inOmni, res.Metadata().ID(), event.Type != state.Destroyed)
	case *resources.KubeSpanExposure:
		x.observeExposure(res, event.Type != state.Destroyed)
	}
}

func (x *LabelIndex) observeExposure(exposure *resources.KubeSpanExposure, exists bool) {
	request, spec := exposure.Metadata().ID(), exposure.TypedSpec()
	machine := onlyIf(exists && spec.Phase != resources.PhaseReleasing, spec.MachineID)
	before := x.machineOf.move(request, machine)

	if !put(x.labels, request, onlyIf(machine != "", labelsOf(spec))) && before == machine {
		return
	}

	for _, id := range []resource.ID{before, machine} {
		if id != "" {
			x.wake(id)
		}
	}
}

// Of returns a machine's labels. One that is reused has two requests for a moment, and the first counts.
func (x *LabelIndex) Of(machine resource.ID) Labels {
	x.mu.Lock()
	defer x.mu.Unlock()

	requests := slices.Sorted(x.machineOf.in(machine))
	if len(requests) == 0 {
		return Labels{}
	}

	return x.labels[requests[0]]
}

// InOmni reports whether Omni still has the machine.
func (x *LabelIndex) InOmni(machine resource.ID) bool {
	x.mu.Lock()
	defer x.mu.Unlock()

	return x.inOmni[machine]
}
