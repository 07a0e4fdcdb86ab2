// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/google/uuid"
	"github.com/siderolabs/omni/client/pkg/client"
	sdk "github.com/siderolabs/omni/client/pkg/infra"
	"github.com/siderolabs/omni/client/pkg/infra/provision"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"
)

// ProviderOwner is the owner under which the provider SDK writes.
func ProviderOwner(providerID string) string {
	return providerID + ".ProvisionController"
}

// MachineUUID is the UUID with which a Provider's machine joins.
func MachineUUID(requestID string) string {
	return uuid.NewSHA1(uuid.NameSpaceOID, []byte(requestID)).String()
}

// Provider is a VM provider: the SDK's real provision controller, with one step that starts no VM. It runs against any Omni.
type Provider struct {
	local  state.CoreState
	client *client.Client
	stop   func()

	// held has an entry for each set whose machines may not join, with the requests that are waiting.
	held map[string][]string
	id   string
	mu   sync.Mutex
}

// StartProvider starts the provider that the key belongs to, and waits until Omni knows it. It rides out outages until Close.
func StartProvider(ctx context.Context, endpoint string, key Key, logger *zap.Logger) (*Provider, error) {
	if logger == nil {
		logger = zap.NewNop()
	}

	p := &Provider{id: key.ProviderID(), local: newMemory(vmNamespace), held: map[string][]string{}}

	runner, err := sdk.NewProvider(p.id, provision.Provisioner[*vm](provisioner{p}), sdk.ProviderConfig{Name: p.id, Description: "Starts no VMs"})
	if err != nil {
		return nil, err
	}

	if p.client, err = Connect(endpoint, key.Encoded); err != nil {
		return nil, err
	}

	st := state.WrapCore(providerState{omni: p.client.Omni().State(), local: p.local, vmOwner: ProviderOwner(p.id)})

	p.stop = background(func(ctx context.Context) {
		for ctx.Err() == nil {
			runErr := runner.Run(ctx, logger, sdk.WithState(st), sdk.WithConcurrency(4), sdk.WithImageFactoryClient(noImageFactory{}))

			select {
			case <-ctx.Done():
			case <-time.After(200 * time.Millisecond):
				logger.Warn("restarting the VM provider", zap.Error(runErr))
			}
		}
	})

	if _, err = st.WatchFor(ctx, infra.NewProviderStatus(p.id).Metadata(), state.WithEventTypes(state.Created, state.Updated)); err != nil {
		p.Close()

		return nil, fmt.Errorf("waiting for provider %q to register: %w", p.id, err)
	}

	return p, nil
}

// Close stops the provider. Its machines stay.
func (p *Provider) Close() {
	p.stop()
	p.client.Close() //nolint:errcheck // It fails only if it is closed already.
}

// HoldUUIDs keeps the set's new machines from joining: they are provisioned, and their status has no UUID.
func (p *Provider) HoldUUIDs(setID string) {
	p.mu.Lock()
	defer p.mu.Unlock()

	if _, held := p.held[setID]; !held {
		p.held[setID] = nil
	}
}

// ReleaseUUIDs lets the set's machines join.
func (p *Provider) ReleaseUUIDs(ctx context.Context, setID string) error {
	p.mu.Lock()
	defer p.mu.Unlock()

	for _, requestID := range p.held[setID] {
		registration := infra.NewMachineRegistration(MachineUUID(requestID))
		registration.Metadata().Labels().Set(omni.LabelMachineRequest, requestID)

		if err := createForProvider(ctx, state.WrapCore(p.local), p.id, registration); err != nil {
			return err
		}
	}

	delete(p.held, setID)

	return nil
}

type provisioner struct {
	provider *Provider
}

func (p provisioner) ProvisionSteps() []provision.Step[*vm] {
	return []provision.Step[*vm]{provision.NewStep("boot", func(_ context.Context, _ *zap.Logger, machine provision.Context[*vm]) error {
		p.provider.mu.Lock()
		defer p.provider.mu.Unlock()

		setID, _ := machine.GetMachineRequestSetID()

		if waiting, held := p.provider.held[setID]; held {
			p.provider.held[setID] = append(waiting, machine.GetRequestID())
		} else {
			machine.SetMachineUUID(MachineUUID(machine.GetRequestID()))
		}

		return nil
	})}
}

func (provisioner) Deprovision(context.Context, *zap.Logger, *vm, *infra.MachineRequest) error {
	return nil
}

// noImageFactory keeps the SDK from making a client of its own. No step asks for an image.
type noImageFactory struct {
	provision.FactoryClient
}
