// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnistate

import (
	"context"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/virtual"
)

// Role is a key's role in Omni.
type Role string

// RoleInfraProvider is the only role that may write patch requests.
const RoleInfraProvider Role = "InfraProvider"

// ReadRole asks Omni for the role of the key behind a state.
func ReadRole(ctx context.Context, st state.State) (Role, error) {
	user, err := safe.StateGet[*virtual.CurrentUser](ctx, st, virtual.NewCurrentUser().Metadata())
	if err != nil {
		return "", err
	}

	return Role(user.TypedSpec().Value.GetRole()), nil
}

// CanOperate reports whether the role may write config patches and machine labels.
func (r Role) CanOperate() bool {
	return r == "Operator" || r == "Admin"
}

// CanRead reports whether the role may read clusters and their machines' configs.
func (r Role) CanRead() bool {
	return r == "Reader" || r.CanOperate()
}
