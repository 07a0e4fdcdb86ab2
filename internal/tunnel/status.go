// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package tunnel

import (
	"cmp"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Answer is what came of asking a machine for its peers. It is zero if the machine was not asked just now.
type Answer struct {
	// Peers is nil if the call has failed.
	Peers *Peers
	Asked bool
	// Never means that no machine is asked at all.
	Never bool
	// reached means that a peer outside is up.
	reached bool
}

// AnswerOf reads the outcome of a call to one of the cluster's machines.
func (c Cluster) AnswerOf(statuses safe.List[*kubespan.PeerStatus], err error) Answer {
	if err != nil {
		return Answer{Asked: true}
	}

	answer := Answer{Asked: true, Peers: &Peers{Total: statuses.Len()}}

	// neighbors is how many of the peers that are up may be the provider's.
	neighbors := len(c.hosted) - 1

	for status := range statuses.All() {
		spec := status.TypedSpec()
		name := ShortName(spec.Label)
		hosted := slices.Contains(c.hosted, name)

		if spec.State == kubespan.PeerStateUp {
			answer.reached = answer.reached || (!hosted && slices.Contains(c.outside, name))

			continue
		}

		if answer.Peers.NotUp = append(answer.Peers.NotUp, spec.Label); hosted && !slices.Contains(c.outside, name) {
			neighbors--
		}
	}

	// Talos keeps the label under which it first saw a peer, so one that has been renamed tells only by the count.
	answer.reached = answer.reached || answer.Peers.Total-len(answer.Peers.NotUp) > max(neighbors, 0)

	return answer
}

// RunsKubeSpan reports whether the machine can have peers, which it may with an earlier patch too.
func (m Machine) RunsKubeSpan() bool {
	config, _ := m.Member.Config.Readable()

	return config.Enable
}

// verdict is a link as it has lasted: a fault counts once it has been seen again after a grace period, and a cure at once.
type verdict struct {
	brokenSince time.Time
	// reason is empty if the link holds, or is not known.
	reason resources.Reason
	known  bool
}

func (v verdict) after(link resources.LinkState, reason resources.Reason, now time.Time, grace time.Duration) verdict {
	switch {
	case link == resources.LinkOK:
		return verdict{known: true}
	case link != resources.LinkBroken:
	case v.brokenSince.IsZero():
		v.brokenSince = now
	case now.Sub(v.brokenSince) >= grace:
		v.reason, v.known = reason, true
	}

	return v
}

// Status is what the controller has come to know of a machine's last two links.
type Status struct {
	Cluster string

	patch, peers verdict
	// reach is broken while no machine outside has a tunnel to it, and calls while they fail.
	reach, calls verdict
	ControlPlane bool
}

// DeepCopy implements typed.DeepCopyable.
func (s Status) DeepCopy() Status { return s }

// After returns the status after one more look at the machine.
func (s Status) After(m Machine, answer Answer, now time.Time, grace time.Duration) Status {
	s.Cluster, s.ControlPlane = m.Cluster.ID, m.ControlPlane

	applied, cause := m.JudgePatch()
	s.patch = s.patch.after(applied, cause.Reason, now, grace)

	// Such a machine is not asked, so what held before must not stand for ever.
	if applied == resources.LinkUnknown {
		s.patch = verdict{known: true, reason: cause.Reason}
	}

	switch up, cause := m.Cluster.JudgePeers(answer.Peers); {
	case s.patch.reason != "":
		s.peers = verdict{}
	case applied != resources.LinkOK:
	case up == resources.LinkUnknown && answer.Never:
		s.peers = verdict{known: true, reason: resources.ReasonNotVisible}
	default:
		s.peers = s.peers.after(up, cause.Reason, now, grace)
	}

	if answer.Asked && answer.Peers == nil {
		s.calls = s.calls.after(resources.LinkBroken, resources.ReasonMachineUnreachable, now, grace)
	} else if answer.Asked || answer.Never || !m.RunsKubeSpan() {
		s.calls = verdict{}
	}

	_, readable := m.Member.Config.Readable()

	switch {
	case len(m.Cluster.outside) == 0 || s.calls.reason != "":
		s.reach = verdict{}
	case answer.reached:
		s.reach = verdict{known: true}
	// One that runs without KubeSpan, or was refused its first config, need not be asked.
	case answer.Peers != nil, readable && !m.RunsKubeSpan(), m.Member.Config == nil && m.Member.Refusal != "":
		s.reach = s.reach.after(resources.LinkBroken, resources.ReasonPeerDown, now, grace)
	case answer.Never || !readable:
		s.reach = verdict{}
	}

	return s
}

var (
	patchReasons = []resources.Reason{
		resources.ReasonConfigPatchMissing, resources.ReasonNotInCluster, resources.ReasonConfigRejected,
		resources.ReasonKubeSpanOff, resources.ReasonMachineLocked, resources.ReasonUpdatePending,
	}
	peersReasons = []resources.Reason{resources.ReasonPeersWithoutKubeSpan, resources.ReasonPeerDown, resources.ReasonPeersUndiscovered, resources.ReasonNoPeers}
)

// Fault returns the reason of the first broken link, if any. The one shown so far stands while its link is not known, as after a restart.
func (s Status) Fault(shown resources.Reason) resources.Reason {
	of := func(v verdict, reasons []resources.Reason) resources.Reason {
		if !v.known {
			v.reason = shown
		}

		if !slices.Contains(reasons, v.reason) {
			return ""
		}

		return v.reason
	}

	return cmp.Or(of(s.patch, patchReasons), of(s.peers, peersReasons))
}

// Reason is empty only if both links were seen to hold.
func (s Status) Reason() resources.Reason {
	reason := cmp.Or(s.patch.reason, s.calls.reason, s.peers.reason)
	if !s.patch.known || !s.peers.known {
		return cmp.Or(reason, resources.ReasonNotVisible)
	}

	return reason
}

// Reach says whether a machine outside has a tunnel to this one. It is unknown if there is no such machine.
func (s Status) Reach() resources.LinkState {
	switch {
	case !s.reach.known:
		return resources.LinkUnknown
	case s.reach.reason != "":
		return resources.LinkBroken
	default:
		return resources.LinkOK
	}
}
