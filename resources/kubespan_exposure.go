// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package resources

import (
	"net/netip"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/typed"
)

// KubeSpanExposure says that a machine is to be exposed, how far that has come, and why. Its ID is the machine request's.
type KubeSpanExposure = typed.Resource[KubeSpanExposureSpec, KubeSpanExposureExtension]

// NewKubeSpanExposure creates the exposure of a machine request.
func NewKubeSpanExposure(provider Provider, request resource.ID) *KubeSpanExposure {
	return typed.NewResource[KubeSpanExposureSpec, KubeSpanExposureExtension](
		resource.NewMetadata(provider.Namespace(), provider.resourceType(exposurePlural), request, resource.VersionUndefined),
		KubeSpanExposureSpec{},
	)
}

// KubeSpanExposureSpec is the state of one machine's exposure.
type KubeSpanExposureSpec struct {
	// MachineSet is the ID of the machine request set.
	MachineSet string `yaml:"machineSet" protobuf:"1"`
	// Pool is the pool that the endpoint comes from.
	Pool string `yaml:"pool" protobuf:"2"`
	// Phase is how far the exposure has come.
	Phase Phase `yaml:"phase" protobuf:"3"`
	// Reason is that of the first link that is not OK, else of the first warning.
	Reason Reason `yaml:"reason" protobuf:"4"`
	// Endpoints are the current outside endpoints that the patch request announces.
	Endpoints []netip.AddrPort `yaml:"endpoints" protobuf:"5"`
	// Claims are the IDs of the AllocatedEndpoints that count. Only an External pool binds more than one, or changes them without a Move.
	Claims []resource.ID `yaml:"claims,omitempty" protobuf:"6"`
	// Service is the machine's Service, as namespace/name.
	Service string `yaml:"service,omitempty" protobuf:"7"`
	// Backends are the addresses to which the Service forwards.
	Backends []netip.Addr `yaml:"backends,omitempty" protobuf:"8"`
	// MachineID is the machine's UUID, once it has joined Omni.
	MachineID string `yaml:"machineID,omitempty" protobuf:"9"`
	// TalosVersion is the version that the machine was requested with.
	TalosVersion string `yaml:"talosVersion,omitempty" protobuf:"10"`
	// Form is the form of KubeSpan's configuration that is known to be safe on this machine.
	Form Form `yaml:"form,omitempty" protobuf:"11"`
	// EnabledBy says which patch turns KubeSpan on.
	EnabledBy EnabledBy `yaml:"enabledBy,omitempty" protobuf:"12"`
	// Links are the links that the controller has reached, in the order of the chain.
	Links []Link `yaml:"links,omitempty" protobuf:"13"`
	// Warnings need attention but break no link.
	Warnings []Condition `yaml:"warnings,omitempty" protobuf:"14"`
	// Cluster is the machine's cluster, if the Operator key has seen it. Form and EnabledBy then change only while that key works.
	Cluster string `yaml:"cluster,omitempty" protobuf:"15"`
	// Retired are the earlier endpoints that the patch request still announces, the newest first.
	Retired []netip.AddrPort `yaml:"retired,omitempty" protobuf:"16"`
	// WithdrawnAt is when the machine last had its set's turn to give up retired endpoints.
	WithdrawnAt time.Time `yaml:"withdrawnAt,omitempty" protobuf:"17"`
}

// DeepCopy implements typed.DeepCopyable.
func (s KubeSpanExposureSpec) DeepCopy() KubeSpanExposureSpec {
	s.Endpoints = slices.Clone(s.Endpoints)
	s.Retired = slices.Clone(s.Retired)
	s.Claims = slices.Clone(s.Claims)
	s.Backends = slices.Clone(s.Backends)
	s.Links = slices.Clone(s.Links)
	s.Warnings = slices.Clone(s.Warnings)

	return s
}

// Link returns the recorded state of one link, if the controller has reached it.
func (s KubeSpanExposureSpec) Link(name LinkName) (Link, bool) {
	for _, link := range s.Links {
		if link.Name == name {
			return link, true
		}
	}

	return Link{}, false
}

// Phase is how far an exposure has come.
type Phase string

// The phases of an exposure.
const (
	// PhasePending means that no patch announces an endpoint.
	PhasePending Phase = "Pending"
	// PhaseAnnounced means that the patch is written. It does not say that it is applied, or that a peer is up.
	PhaseAnnounced Phase = "Announced"
	// PhaseReleasing means that the machine is gone and its endpoint is being removed.
	PhaseReleasing Phase = "Releasing"
	// PhaseReleased means that a rule has taken the endpoint from a machine that lives on. Its patch still keeps KubeSpan on.
	PhaseReleased Phase = "Released"
)

// Form is one of Talos's two ways to configure KubeSpan. A config that has both is invalid.
type Form string

// The forms of KubeSpan's configuration.
const (
	// FormUnknown means that neither form is known to be safe.
	FormUnknown Form = ""
	// FormLegacy is machine.network.kubespan.
	FormLegacy Form = "legacy"
	// FormDocument is the KubeSpanConfig document of Talos 1.13 and later.
	FormDocument Form = "document"
)

// EnabledBy names the patch that turns KubeSpan on for a machine.
type EnabledBy string

// The patches that can turn KubeSpan on.
const (
	// EnabledByUser means that no patch of ours does: it is left to the user.
	EnabledByUser EnabledBy = ""
	// EnabledByMachine is the machine's own patch.
	EnabledByMachine EnabledBy = "machine"
	// EnabledByCluster is our patch for the whole cluster.
	EnabledByCluster EnabledBy = "cluster"
	// EnabledByWithheld means that the machine's own patch would, but leaves it out, as Talos might refuse the config.
	EnabledByWithheld EnabledBy = "withheld"
)

const exposurePlural = "KubeSpanExposures"

// KubeSpanExposureExtension provides the definition of KubeSpanExposure.
type KubeSpanExposureExtension struct{}

// ResourceDefinition implements typed.Extension.
func (KubeSpanExposureExtension) ResourceDefinition() meta.ResourceDefinitionSpec {
	return firstProvider().exposureDefinition()
}

func (p Provider) exposureDefinition() meta.ResourceDefinitionSpec {
	return meta.ResourceDefinitionSpec{
		Type:             p.resourceType(exposurePlural),
		Aliases:          []resource.Type{"exposure", "exposures"},
		DefaultNamespace: p.Namespace(),
		PrintColumns: []meta.PrintColumn{
			{Name: "Set", JSONPath: "{.machineSet}"},
			{Name: "Pool", JSONPath: "{.pool}"},
			{Name: "Endpoint", JSONPath: "{.endpoints[*]}"},
			{Name: "Phase", JSONPath: "{.phase}"},
			{Name: "Reason", JSONPath: "{.reason}"},
		},
	}
}
