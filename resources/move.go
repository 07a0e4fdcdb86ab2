// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package resources

import (
	"slices"
	"strconv"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/typed"
)

// Move says which machine of a set is following its rule now. Its ID is the set's, so there is at most one. It goes when the move is over.
type Move = typed.Resource[MoveSpec, MoveExtension]

// NewMove creates the move of a machine set.
func NewMove(provider Provider, machineSet resource.ID) *Move {
	return typed.NewResource[MoveSpec, MoveExtension](
		resource.NewMetadata(provider.Namespace(), provider.resourceType(movePlural), machineSet, resource.VersionUndefined),
		MoveSpec{},
	)
}

// MoveSpec is the progress of a move. Where it leads is not stored: that is what the config says now.
type MoveSpec struct {
	// MachineRequest is the machine that moves. It is empty for the set's API server endpoint.
	MachineRequest resource.ID `yaml:"machineRequest" protobuf:"1"`
	// Change says what changes, for people.
	Change string `yaml:"change" protobuf:"2"`
	// Release means that the endpoint is taken away.
	Release bool `yaml:"release,omitempty" protobuf:"3"`
	// From is the claim before the move, to which an undone edit leads back.
	From AllocatedEndpointSpec `yaml:"from" protobuf:"4"`
	// StartedAt is when the move began, or last turned elsewhere.
	StartedAt time.Time `yaml:"startedAt" protobuf:"5"`
	// ArrivedAt is since when the new endpoint has been announced. It is zero before.
	ArrivedAt time.Time `yaml:"arrivedAt,omitempty" protobuf:"6"`
	// PeersSeen means that the machine had peers that were up before the move, which have to come back. An API server endpoint's are its backends.
	PeersSeen bool `yaml:"peersSeen,omitempty" protobuf:"7"`
	// PeersDown are the public keys of those that were not up, and are not waited for.
	PeersDown []string `yaml:"peersDown,omitempty" protobuf:"8"`
	// OwnAddresses means that the machine has announced its own addresses since the move began, so that hiding them withdraws them.
	OwnAddresses bool `yaml:"ownAddresses,omitempty" protobuf:"9"`
	// Reached means that the machine has arrived once, even if a link has broken since.
	Reached bool `yaml:"reached,omitempty" protobuf:"10"`
}

// DeepCopy implements typed.DeepCopyable.
func (s MoveSpec) DeepCopy() MoveSpec {
	s.From, s.PeersDown = s.From.DeepCopy(), slices.Clone(s.PeersDown)

	return s
}

// MoveOwner returns the owner of a move that begins at a time. Each has its own, so that a late write cannot hit the set's next one.
func MoveOwner(start time.Time) string {
	return "omni-kubespan.Move/" + strconv.FormatInt(start.UnixNano(), 10)
}

const movePlural = "Moves"

// MoveExtension provides the definition of Move.
type MoveExtension struct{}

// ResourceDefinition implements typed.Extension.
func (MoveExtension) ResourceDefinition() meta.ResourceDefinitionSpec {
	return firstProvider().moveDefinition()
}

func (p Provider) moveDefinition() meta.ResourceDefinitionSpec {
	return meta.ResourceDefinitionSpec{
		Type:             p.resourceType(movePlural),
		DefaultNamespace: p.Namespace(),
		PrintColumns: []meta.PrintColumn{
			{Name: "Machine", JSONPath: "{.machineRequest}"},
			{Name: "Change", JSONPath: "{.change}"},
			{Name: "Started", JSONPath: "{.startedAt}"},
		},
	}
}
