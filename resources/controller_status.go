// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package resources

import (
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/typed"
)

// ControllerStatus says which installation serves a provider, and whether it is alive. Its ID is the provider's.
type ControllerStatus = typed.Resource[ControllerStatusSpec, ControllerStatusExtension]

// NewControllerStatus creates the status of a provider's controller.
func NewControllerStatus(provider Provider) *ControllerStatus {
	return typed.NewResource[ControllerStatusSpec, ControllerStatusExtension](
		resource.NewMetadata(provider.Namespace(), provider.resourceType(controllerStatusPlural), string(provider), resource.VersionUndefined),
		ControllerStatusSpec{},
	)
}

// ControllerStatusOwner owns every ControllerStatus.
const ControllerStatusOwner = "omni-kubespan.ControllerStatus"

// ControllerStatusSpec describes an installation: all the replicas that serve one namespace of one host cluster.
type ControllerStatusSpec struct {
	// Installation is a name that is new after each takeover, so that leave to take over from it holds only once.
	Installation string `yaml:"installation" protobuf:"1"`
	// Host identifies the host cluster, by the UID of its PriorityLevelConfiguration "exempt". It is empty if that is not known.
	Host string `yaml:"host" protobuf:"2"`
	// Namespace holds the Services. It is empty for an installation without Kubernetes.
	Namespace string `yaml:"namespace" protobuf:"3"`
	// Version is the controller's.
	Version string `yaml:"version" protobuf:"4"`
	// Pools are those of the config, by name.
	Pools []PoolStatus `yaml:"pools" protobuf:"5"`
	// Heartbeat is the time of the last write by the controller's clock. Its age is judged by the metadata, which has Omni's.
	Heartbeat time.Time `yaml:"heartbeat" protobuf:"6"`
	// Stopped means that the controller has stopped cleanly.
	Stopped bool `yaml:"stopped" protobuf:"7"`
	// Rules are those of the config, in order, if any denies. They tell a machine that is denied from one that is yet to be served.
	Rules []RuleStatus `yaml:"rules,omitempty" protobuf:"8"`
	// Keys are those that the controller works with. A provider that embeds it need not tell.
	Keys []KeyStatus `yaml:"keys,omitempty" protobuf:"9"`
}

// KeyStatus says when a service account's key has to be renewed.
type KeyStatus struct {
	Account string `yaml:"account" protobuf:"1"`
	// Expires is zero for a key that never does.
	Expires time.Time `yaml:"expires,omitempty" protobuf:"2"`
}

// RuleStatus says which machines a rule is for, and whether it has `expose: false`.
type RuleStatus struct {
	MachineSet string `yaml:"machineSet,omitempty" protobuf:"1"`
	Machine    string `yaml:"machine,omitempty" protobuf:"2"`
	Denies     bool   `yaml:"denies,omitempty" protobuf:"3"`
}

// PoolStatus is what another provider's pools must keep clear of.
type PoolStatus struct {
	Name string   `yaml:"name" protobuf:"1"`
	Type PoolType `yaml:"type" protobuf:"2"`
	// FirstPort and LastPort are zero where somebody else picks the ports.
	FirstPort uint16 `yaml:"firstPort,omitempty" protobuf:"3"`
	LastPort  uint16 `yaml:"lastPort,omitempty" protobuf:"4"`
	// Addresses are those that the pool declares or advertises, host names included.
	Addresses []string `yaml:"addresses,omitempty" protobuf:"5"`
}

// DeepCopy implements typed.DeepCopyable.
func (s ControllerStatusSpec) DeepCopy() ControllerStatusSpec {
	s.Pools, s.Rules = slices.Clone(s.Pools), slices.Clone(s.Rules)
	s.Keys = slices.Clone(s.Keys)

	for i := range s.Pools {
		s.Pools[i].Addresses = slices.Clone(s.Pools[i].Addresses)
	}

	return s
}

const controllerStatusPlural = "ControllerStatuses"

// ControllerStatusExtension provides the definition of ControllerStatus.
type ControllerStatusExtension struct{}

// ResourceDefinition implements typed.Extension.
func (ControllerStatusExtension) ResourceDefinition() meta.ResourceDefinitionSpec {
	return firstProvider().controllerStatusDefinition()
}

func (p Provider) controllerStatusDefinition() meta.ResourceDefinitionSpec {
	return meta.ResourceDefinitionSpec{
		Type:             p.resourceType(controllerStatusPlural),
		DefaultNamespace: p.Namespace(),
		PrintColumns: []meta.PrintColumn{
			{Name: "Installation", JSONPath: "{.installation}"},
			{Name: "Serves", JSONPath: "{.namespace}"},
			{Name: "Release", JSONPath: "{.version}"},
			{Name: "Heartbeat", JSONPath: "{.heartbeat}"},
			{Name: "Stopped", JSONPath: "{.stopped}"},
		},
	}
}
