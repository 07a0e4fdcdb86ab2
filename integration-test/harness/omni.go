// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Omni is the Omni half of an Env, for tests that need no Kubernetes.
type Omni struct {
	// State is for the test's own reads and writes. Under NewStandIn it is unrestricted; under New it has an Admin's rights.
	State state.State

	// StandIn is set only by NewStandIn and NewStandInOmni.
	StandIn *sandbox.Omni

	// VMProvider has a key of its own for the provider's account.
	VMProvider *sandbox.Provider

	// ProviderKey and OperatorKey are for the binary. Writes made with them through Endpoint are counted.
	ProviderKey sandbox.Key
	OperatorKey sandbox.Key

	Provider resources.Provider
	Endpoint string

	t      testing.TB
	newKey func(ctx context.Context, name string, role sandbox.Role, lifetime time.Duration) (sandbox.Key, error)
	writes func(keys ...sandbox.Key) []sandbox.Call

	// abort gives a reason to stop waiting.
	abort func() error

	countedKeys []sandbox.Key
	mu          sync.Mutex
}

// NewOmni is New without Kubernetes. It needs no Main.
func NewOmni(t testing.TB, options ...Option) *Omni {
	t.Helper()

	if UsesRealOmni() {
		return newRealOmni(t, settingsOf(options))
	}

	o := NewStandInOmni(t, options...)
	o.State, o.StandIn = o.StateAs(o.uncountedKey("test-admin", sandbox.RoleAdmin)), nil

	return o
}

// NewStandInOmni is NewStandIn without Kubernetes. It needs no Main.
func NewStandInOmni(t testing.TB, options ...Option) *Omni {
	t.Helper()

	s := settingsOf(options)

	standIn, err := sandbox.Start(t.Context(), s.standIn)
	require.NoError(t, err)
	t.Cleanup(standIn.Close)

	o := &Omni{t: t, State: standIn.State(), StandIn: standIn, Endpoint: standIn.Endpoint(), newKey: standIn.NewKey, writes: standIn.Writes}
	o.setUpProvider(cmp.Or(s.providerID, "kubevirt"), !s.standIn.NoControllers)

	return o
}

func (o *Omni) setUpProvider(id string, runVMProvider bool) {
	o.t.Helper()

	o.Provider = resources.Provider(id)
	require.NoError(o.t, o.Provider.Register())

	o.ProviderKey = o.NewKey(sandbox.RoleInfraProvider, 0)
	o.OperatorKey = o.NewKey(sandbox.RoleOperator, 0)

	if !runVMProvider {
		return
	}

	ctx, cancel := context.WithTimeout(o.t.Context(), Timeout)
	defer cancel()

	var err error

	o.VMProvider, err = sandbox.StartProvider(ctx, o.Endpoint, o.uncountedKey(id, sandbox.RoleInfraProvider), nil)
	require.NoError(o.t, err)
	o.t.Cleanup(o.VMProvider.Close)
}

// NewKey issues a key whose writes are counted: for RoleInfraProvider a further one of the provider's account, else one of a
// new account. A lifetime of 0 means sandbox.DefaultKeyLifetime.
func (o *Omni) NewKey(role sandbox.Role, lifetime time.Duration) sandbox.Key {
	o.t.Helper()

	name := "test-" + randomName()
	if role == sandbox.RoleInfraProvider {
		name = string(o.Provider)
	}

	key, err := o.newKey(o.t.Context(), name, role, lifetime)
	require.NoError(o.t, err)

	o.mu.Lock()
	defer o.mu.Unlock()

	o.countedKeys = append(o.countedKeys, key)

	return key
}

func (o *Omni) uncountedKey(name string, role sandbox.Role) sandbox.Key {
	o.t.Helper()

	key, err := o.newKey(o.t.Context(), name, role, 0)
	require.NoError(o.t, err)

	return key
}

// ClientAs returns the real Omni client with a key.
func (o *Omni) ClientAs(key sandbox.Key) *client.Client {
	o.t.Helper()

	return connect(o.t, o.Endpoint, key.Encoded)
}

// StateAs returns the state as a key sees it.
func (o *Omni) StateAs(key sandbox.Key) state.State {
	o.t.Helper()

	return o.ClientAs(key).Omni().State()
}

// ProviderState returns the state as the provider sees it, with a key whose writes are not counted: for planting resources on any Omni.
func (o *Omni) ProviderState() state.State {
	o.t.Helper()

	return o.StateAs(o.uncountedKey(string(o.Provider), sandbox.RoleInfraProvider))
}

// OtherProviderState registers a second provider, and returns the state as that one sees it.
func (o *Omni) OtherProviderState() state.State {
	o.t.Helper()

	return o.StateAs(o.uncountedKey("other"+randomName(), sandbox.RoleInfraProvider))
}

// OmniWrites returns the writes sent so far with ProviderKey, OperatorKey or a key from NewKey, refused ones included, but no heartbeat.
// On a real Omni they have only a Verb and a Type. It may be called from any goroutine.
func (o *Omni) OmniWrites() []sandbox.Call {
	o.mu.Lock()
	defer o.mu.Unlock()

	return slices.DeleteFunc(o.writes(o.countedKeys...), sandbox.Call.IsHeartbeat)
}

func connect(t testing.TB, endpoint, encodedKey string) *client.Client {
	t.Helper()

	c, err := sandbox.Connect(endpoint, encodedKey)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })

	return c
}
