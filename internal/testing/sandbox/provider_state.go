// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"context"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/cosi-project/runtime/pkg/resource/typed"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"google.golang.org/protobuf/types/known/emptypb"
)

const (
	vmNamespace = "infra-provider:sandbox"
	vmType      = "Machines.sandbox.infraprovider.sidero.dev"
)

type (
	// vm is the record that the SDK keeps of each machine.
	vm     = typed.Resource[vmSpec, vmExtension]
	vmSpec = protobuf.ResourceSpec[emptypb.Empty, *emptypb.Empty]

	vmExtension struct{}
)

func (vmExtension) ResourceDefinition() meta.ResourceDefinitionSpec {
	return meta.ResourceDefinitionSpec{Type: vmType, DefaultNamespace: vmNamespace}
}

func newVM(id resource.ID) *vm {
	md := resource.NewMetadata(vmNamespace, vmType, id, resource.VersionUndefined)

	return typed.NewResource[vmSpec, vmExtension](md, protobuf.NewResourceSpec(&emptypb.Empty{}))
}

// providerState is Omni's state, but for two types that stay in memory. VM records do because Omni wants the provider's ID
// in their type, and one process runs many providers. Registrations do because only a real machine can make Omni write one.
type providerState struct {
	omni, local state.CoreState
	vmOwner     string
}

func (s providerState) of(kind resource.Kind) state.CoreState {
	if kind.Type() == vmType || kind.Type() == infra.MachineRegistrationType {
		return s.local
	}

	return s.omni
}

// Get makes up a VM record that is missing. The SDK never finishes a deletion without one, and there is none if the deletion
// came right after the request, or came back with a restore.
func (s providerState) Get(ctx context.Context, ptr resource.Pointer, opts ...state.GetOption) (resource.Resource, error) {
	if ptr.Type() == vmType {
		if err := s.local.Create(ctx, newVM(ptr.ID()), state.WithCreateOwner(s.vmOwner)); err != nil && !state.IsConflictError(err) {
			return nil, err
		}
	}

	return s.of(ptr).Get(ctx, ptr, opts...)
}

func (s providerState) List(ctx context.Context, kind resource.Kind, opts ...state.ListOption) (resource.List, error) {
	return s.of(kind).List(ctx, kind, opts...)
}

func (s providerState) Create(ctx context.Context, res resource.Resource, opts ...state.CreateOption) error {
	return s.of(res.Metadata()).Create(ctx, res, opts...)
}

func (s providerState) Update(ctx context.Context, res resource.Resource, opts ...state.UpdateOption) error {
	return s.of(res.Metadata()).Update(ctx, res, opts...)
}

func (s providerState) Destroy(ctx context.Context, ptr resource.Pointer, opts ...state.DestroyOption) error {
	return s.of(ptr).Destroy(ctx, ptr, opts...)
}

func (s providerState) Watch(ctx context.Context, ptr resource.Pointer, events chan<- state.Event, opts ...state.WatchOption) error {
	return s.of(ptr).Watch(ctx, ptr, events, opts...)
}

func (s providerState) WatchKind(ctx context.Context, kind resource.Kind, events chan<- state.Event, opts ...state.WatchKindOption) error {
	return s.of(kind).WatchKind(ctx, kind, events, opts...)
}

func (s providerState) WatchKindAggregated(ctx context.Context, kind resource.Kind, events chan<- []state.Event, opts ...state.WatchKindOption) error {
	// The removal of a VM record must not wake the SDK, which would ask for it again.
	if kind.Type() == vmType {
		return nil
	}

	return s.of(kind).WatchKindAggregated(ctx, kind, events, opts...)
}
