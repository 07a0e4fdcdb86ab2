// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package omnikey reads Omni service account keys, and keeps them out of logs.
package omnikey

import (
	"fmt"
	"time"
	"unique"

	"github.com/siderolabs/omni/client/pkg/access"
)

// Key is a service account key. Printing, logging or marshaling it never shows its secret. Two readings of one key are ==.
type Key struct {
	// Name is the service account's: "infra-provider:<id>" for a provider.
	Name string
	// Expires is zero for a key that never does.
	Expires time.Time

	// A handle compares by value, yet fmt's reflection sees only a pointer in it.
	encoded unique.Handle[string]
}

// ProviderID returns the ID of the infra provider that the key belongs to, if it is a provider's.
func (k Key) ProviderID() (string, bool) {
	account := access.ParseServiceAccountFromName(k.Name)
	if !account.IsInfraProvider || account.BaseName == "" {
		return "", false
	}

	return account.BaseName, true
}

// Expired reports whether the key's time is up.
func (k Key) Expired() bool {
	return !k.Expires.IsZero() && time.Now().After(k.Expires)
}

// Encoded returns the secret, in the form that client.WithServiceAccount takes. It is empty for the zero Key.
func (k Key) Encoded() string {
	if k.encoded == (unique.Handle[string]{}) {
		return ""
	}

	return k.encoded.Value()
}

// String names the key's account.
func (k Key) String() string {
	return fmt.Sprintf("key of %q", k.Name)
}
