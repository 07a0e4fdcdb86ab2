// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/go-api-signature/pkg/pgp"
	"github.com/siderolabs/go-api-signature/pkg/serviceaccount"
	"github.com/siderolabs/omni/client/pkg/access"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/siderolink"
)

// Role is what an account may do.
type Role string

// Omni's roles, from the weakest to the strongest.
const (
	RoleInfraProvider Role = "InfraProvider"
	RoleReader        Role = "Reader"
	RoleOperator      Role = "Operator"
	RoleAdmin         Role = "Admin"
)

// DefaultKeyLifetime is the lifetime of a key for which none is chosen.
const DefaultKeyLifetime = 300 * 24 * time.Hour

// Key is one key of a service account.
type Key struct {
	Expires time.Time

	// Name is the account's: "infra-provider:<id>" for a provider.
	Name        string
	Role        Role
	Fingerprint string

	// Encoded is the value of OMNI_SERVICE_ACCOUNT_KEY.
	Encoded string
}

// ProviderID is the ID of the provider that the key belongs to, or empty.
func (k Key) ProviderID() string {
	if k.Role != RoleInfraProvider {
		return ""
	}

	return strings.TrimPrefix(k.Name, access.InfraProviderServiceAccountPrefix)
}

type registeredKey struct {
	verifier *pgp.Key
	Key
}

func generateKey(name string, role Role, lifetime time.Duration) (*registeredKey, error) {
	if lifetime == 0 {
		lifetime = DefaultKeyLifetime
	}

	if role == RoleInfraProvider && !strings.HasPrefix(name, access.InfraProviderServiceAccountPrefix) {
		name = access.InfraProviderServiceAccountPrefix + name
	}

	account := access.ParseServiceAccountFromName(name)

	key, err := pgp.GenerateKey(account.BaseName, "sandbox", account.FullID(), lifetime)
	if err != nil {
		return nil, fmt.Errorf("generating a key for %q: %w", name, err)
	}

	encoded, err := serviceaccount.Encode(name, key)
	if err != nil {
		return nil, err
	}

	return &registeredKey{
		verifier: key,
		Key:      Key{Name: name, Role: role, Fingerprint: key.Fingerprint(), Encoded: encoded, Expires: time.Now().Truncate(time.Second).Add(lifetime)},
	}, nil
}

// NewKey issues a key; a lifetime of 0 means DefaultKeyLifetime. For RoleInfraProvider the name is the provider's ID, and
// the provider is registered. A name used before gets a further key, and its old ones stay valid.
func (o *Omni) NewKey(ctx context.Context, name string, role Role, lifetime time.Duration) (Key, error) {
	key, err := generateKey(name, role, lifetime)
	if err != nil {
		return Key{}, err
	}

	if id := key.ProviderID(); id != "" {
		joinConfig := siderolink.NewProviderJoinConfig(id)
		joinConfig.TypedSpec().Value.JoinToken = "sandbox"

		if err = createForProvider(ctx, o.state, id, infra.NewProvider(id), joinConfig); err != nil {
			return Key{}, err
		}
	}

	o.keys.Store(key.Fingerprint, key)

	return key.Key, nil
}

// RevokeKey makes Omni refuse new calls with a key, just as it does once the key has expired. Open streams stay.
func (o *Omni) RevokeKey(key Key) {
	o.keys.Delete(key.Fingerprint)
}

// NewKeyOn is NewKey for a real Omni, through a client with the Admin role.
func NewKeyOn(ctx context.Context, admin *client.Client, name string, role Role, lifetime time.Duration) (Key, error) {
	key, err := generateKey(name, role, lifetime)
	if err != nil {
		return Key{}, err
	}

	public, err := key.verifier.ArmorPublic()
	if err != nil {
		return Key{}, err
	}

	if id := key.ProviderID(); id != "" {
		if err = admin.Omni().State().Create(ctx, infra.NewProvider(id)); err != nil && !state.IsConflictError(err) {
			return Key{}, fmt.Errorf("registering provider %q: %w", id, err)
		}
	}

	if _, createErr := admin.Management().CreateServiceAccount(ctx, key.Name, public, string(role), false); createErr != nil {
		if _, err = admin.Management().RenewServiceAccount(ctx, key.Name, public); err != nil {
			return Key{}, fmt.Errorf("account %q could be neither created (%w) nor renewed (%w)", key.Name, createErr, err)
		}
	}

	return key.Key, nil
}
