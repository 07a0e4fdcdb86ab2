// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package resources holds what omni-kubespan stores in Omni, and the labels, names and reasons that others may rely on.
//
// All of it is a stored format: a field keeps its protobuf number, and a name or an owner never changes.
package resources

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	omnires "github.com/siderolabs/omni/client/pkg/omni/resources"
)

// Provider is the ID of the infra provider that we run beside. Omni wants it in our namespace and in the names of our types.
type Provider string

// Namespace returns the Omni namespace that holds the provider's resources.
func (p Provider) Namespace() resource.Namespace {
	return omnires.InfraProviderSpecificNamespacePrefix + string(p)
}

// Definitions returns the definitions of all our types for this provider.
func (p Provider) Definitions() []meta.ResourceDefinitionSpec {
	return []meta.ResourceDefinitionSpec{
		p.exposureDefinition(), p.allocatedEndpointDefinition(), p.apiServerEndpointDefinition(), p.moveDefinition(), p.controllerStatusDefinition(),
	}
}

func (p Provider) resourceType(plural string) resource.Type {
	return plural + "." + string(p) + ".infraprovider.sidero.dev"
}

// registry mirrors COSI's process-wide type registry, which refuses duplicates and cannot be asked.
var registry struct {
	known map[Provider]struct{}
	first Provider
	mu    sync.Mutex
}

// Register lets a COSI client decode the provider's resources. It may be called again, and for several providers.
//
// Helpers that take a resource's type from a zero value, such as safe.StateListAll, see the provider that was registered first.
// For the others, pass the metadata of a new resource to safe.StateGet or safe.StateList.
func (p Provider) Register() error {
	registry.mu.Lock()
	defer registry.mu.Unlock()

	if _, ok := registry.known[p]; ok {
		return nil
	}

	if err := errors.Join(
		protobuf.RegisterDynamic[KubeSpanExposureSpec](p.exposureDefinition().Type, &KubeSpanExposure{}),
		protobuf.RegisterDynamic[AllocatedEndpointSpec](p.allocatedEndpointDefinition().Type, &AllocatedEndpoint{}),
		protobuf.RegisterDynamic[APIServerEndpointSpec](p.apiServerEndpointDefinition().Type, &APIServerEndpoint{}),
		protobuf.RegisterDynamic[MoveSpec](p.moveDefinition().Type, &Move{}),
		protobuf.RegisterDynamic[ControllerStatusSpec](p.controllerStatusDefinition().Type, &ControllerStatus{}),
	); err != nil {
		return fmt.Errorf("failed to register the resources of provider %q: %w", p, err)
	}

	if registry.known == nil {
		registry.known, registry.first = map[Provider]struct{}{}, p
	}

	registry.known[p] = struct{}{}

	return nil
}

func firstProvider() Provider {
	registry.mu.Lock()
	defer registry.mu.Unlock()

	return registry.first
}
