// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package installation lets one installation serve a provider: the replicas that serve one namespace of one host cluster.
package installation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	heartbeatInterval = time.Minute
	// heartbeatLifetime outlasts two lost heartbeats.
	heartbeatLifetime = 3*heartbeatInterval + 10*time.Second

	// unrecorded names an installation of a release that wrote no ControllerStatus.
	unrecorded = "unrecorded"
)

// Place is where an installation runs. Host is empty if it is not known, and both are without Kubernetes.
type Place struct {
	Host      string
	Namespace string
}

// matches reports whether nothing in a status tells its installation from one in this place.
func (p Place) matches(spec *resources.ControllerStatusSpec) bool {
	return p.Namespace == spec.Namespace && (p.Host == spec.Host || p.Host == "" || spec.Host == "")
}

// Service is one that Omni records for a machine or a set's API servers.
type Service struct {
	Namespace string
	Name      string
	// Live means that it was last seen to have a backend.
	Live bool
	// Found means that it is in this place. It is set only where the hosts cannot be compared.
	Found bool
}

// Observed is all that decides whether an installation in one place may act.
type Observed struct {
	// Status may be nil.
	Status *resources.ControllerStatus
	// Now is by Omni's clock. It is read only for the status of another place.
	Now  time.Time
	Here Place
	// TakeOverFrom names the installation that the user means to replace.
	TakeOverFrom string
	Services     []Service
}

// LastHeartbeat is by Omni's clock. A resource that was never updated has its writer's time as that of its update.
func LastHeartbeat(status *resources.ControllerStatus) time.Time {
	if md := status.Metadata(); md.Version().Value() > 1 {
		return md.Updated()
	}

	return status.Metadata().Created()
}

// Lifetime returns how much longer a heartbeat lasts, at a time by Omni's clock. It is zero once the controller is down.
func Lifetime(status *resources.ControllerStatus, now time.Time) time.Duration {
	if status.TypedSpec().Stopped {
		return 0
	}

	return max(LastHeartbeat(status).Add(heartbeatLifetime).Sub(now), 0)
}

func (o Observed) stored() *resources.ControllerStatusSpec {
	if o.Status == nil {
		return &resources.ControllerStatusSpec{Installation: unrecorded}
	}

	return o.Status.TypedSpec()
}

func (o Observed) takesOver() bool {
	return o.TakeOverFrom != "" && o.TakeOverFrom == o.stored().Installation
}

func (o Observed) hostsKnown() bool {
	return o.Here.Host != "" && o.stored().Host != ""
}

func (o Observed) liveIn(namespace string) []Service {
	return slices.DeleteFunc(slices.Clone(o.Services), func(service Service) bool { return !service.Live || service.Namespace != namespace })
}

// Objection says why an installation in this place must stand back, if it must.
func (o Observed) Objection() resources.Condition {
	return cmp.Or(o.OtherHost(), o.otherInstallation())
}

// OtherHost objects if the Services are in another cluster than this. It holds whether or not a controller runs there.
func (o Observed) OtherHost() resources.Condition {
	var objection resources.Condition

	switch live := o.liveIn(o.Here.Namespace); {
	case o.takesOver() || len(o.Services) == 0:
		return objection
	case o.hostsKnown() && o.Here.Host != o.stored().Host:
		objection = resources.ReasonOtherHost.Because("the Services, such as %s/%s, are in the host cluster %s, and this is %s",
			o.Services[0].Namespace, o.Services[0].Name, o.stored().Host, o.Here.Host)
	case !o.hostsKnown() && len(live) > 0 && !slices.ContainsFunc(o.Services, func(service Service) bool { return service.Found }):
		objection = resources.ReasonOtherHost.Because("this cluster has none of the Services that Omni records, such as %s/%s", live[0].Namespace, live[0].Name)
	default:
		return objection
	}

	objection.Cure += fmt.Sprintf(" If the machines have moved here, give --take-over-from=%s.", o.stored().Installation)

	return objection
}

// otherInstallation objects while the heartbeat of an installation in another place lasts.
func (o Observed) otherInstallation() resources.Condition {
	if !o.yields() || Lifetime(o.Status, o.Now) == 0 {
		return resources.Condition{}
	}

	stored, place := o.stored(), "without Kubernetes"
	if stored.Namespace != "" {
		place = fmt.Sprintf("in the namespace %s of the host cluster %s", stored.Namespace, cmp.Or(stored.Host, "(unknown)"))
	}

	objection := resources.ReasonOtherInstallation.Because("the installation %s serves this provider, %s", stored.Installation, place)
	objection.Cure += fmt.Sprintf(" To replace that one at once, give --take-over-from=%s.", stored.Installation)

	return objection
}

// yields reports whether the status is that of an installation which goes first.
// One with a wrong --namespace does not, or it would keep out its own correction, and stay for good once it had slipped in.
func (o Observed) yields() bool {
	if o.Status == nil || o.Here.matches(o.stored()) || o.takesOver() {
		return false
	}

	return len(o.liveIn(o.Here.Namespace)) == 0 || len(o.liveIn(o.stored().Namespace)) > 0
}
