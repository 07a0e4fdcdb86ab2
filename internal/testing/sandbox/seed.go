// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"context"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/api/omni/specs"
	"github.com/siderolabs/omni/client/pkg/omni/resources/auth"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	omniregistry "github.com/siderolabs/omni/client/pkg/omni/resources/registry"
	"github.com/siderolabs/omni/client/pkg/omni/resources/siderolink"
	"github.com/siderolabs/omni/client/pkg/omni/resources/system"
)

// definitions are encoded once for all stand-ins of a process.
var definitions = sync.OnceValues(func() ([]resource.Resource, error) {
	definitionSpecs := []meta.ResourceDefinitionSpec{new(meta.ResourceDefinition).ResourceDefinition(), new(meta.Namespace).ResourceDefinition()}

	for _, res := range omniregistry.Resources {
		definitionSpecs = append(definitionSpecs, res.ResourceDefinition())
	}

	encoded := make([]resource.Resource, len(definitionSpecs))

	for i, spec := range definitionSpecs {
		definition, err := meta.NewResourceDefinition(spec)
		if err != nil {
			return nil, err
		}

		if encoded[i], err = protobuf.FromResource(definition); err != nil {
			return nil, err
		}
	}

	return encoded, nil
})

// seedSystem creates what omnictl and the provider SDK read before they do anything.
func seedSystem(ctx context.Context, st state.State) error {
	all, err := definitions()
	if err != nil {
		return err
	}

	for _, definition := range all {
		if err = st.Create(ctx, definition.DeepCopy(), state.WithCreateOwner(meta.Owner)); err != nil {
			return err
		}
	}

	version := system.NewSysVersion(system.SysVersionID)
	version.TypedSpec().Value.BackendVersion = "v1.6.6"
	version.TypedSpec().Value.BackendApiVersion = 2
	version.TypedSpec().Value.InstanceName = "sandbox"

	api := siderolink.NewAPIConfig()
	api.TypedSpec().Value.MachineApiAdvertisedUrl = "grpc://127.0.0.1:8090"
	api.TypedSpec().Value.EventsPort = 8091
	api.TypedSpec().Value.LogsPort = 8092

	for _, res := range []resource.Resource{version, api, auth.NewAuthConfig()} {
		if err = st.Create(ctx, res); err != nil {
			return err
		}
	}

	return nil
}

// createForProvider creates those of the resources that do not exist yet, visible to the provider.
func createForProvider(ctx context.Context, st state.State, providerID string, all ...resource.Resource) error {
	for _, res := range all {
		res.Metadata().Labels().Set(omni.LabelInfraProviderID, providerID)

		if err := st.Create(ctx, res); err != nil && !state.IsConflictError(err) {
			return err
		}
	}

	return nil
}

// SeedMachine creates a request of the set and its status, as Omni and a provider would have, without either running.
// The set is not created. With an empty UUID the machine has not joined yet.
func (o *Omni) SeedMachine(ctx context.Context, set RequestSet, requestID, uuid string) error {
	request := newRequest(set.Resource(), requestID)

	requestStatus := infra.NewMachineRequestStatus(requestID)
	*requestStatus.Metadata().Labels() = *request.Metadata().Labels()
	requestStatus.TypedSpec().Value.Id = uuid
	requestStatus.TypedSpec().Value.Stage = specs.MachineRequestStatusSpec_PROVISIONED

	if err := o.state.Create(ctx, request, state.WithCreateOwner(RequestOwner)); err != nil {
		return err
	}

	return o.state.Create(ctx, requestStatus, state.WithCreateOwner(ProviderOwner(set.ProviderID)))
}
