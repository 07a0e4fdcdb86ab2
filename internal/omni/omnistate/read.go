// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnistate

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/siderolabs/omni/client/pkg/omni/resources/virtual"
)

// Reader is a state or a controller's view of one.
type Reader interface {
	Get(context.Context, resource.Pointer, ...state.GetOption) (resource.Resource, error)
}

// Find returns the resource that has the metadata of the given one, or nil if there is none.
func Find[T resource.Resource](ctx context.Context, reader Reader, like T) (T, error) {
	var none T

	found, err := reader.Get(ctx, like.Metadata())
	if state.IsNotFoundError(err) {
		return none, nil
	}

	if err != nil {
		return none, err
	}

	typed, ok := found.(T)
	if !ok {
		return none, fmt.Errorf("%s was decoded as %T", resource.String(found), found)
	}

	return typed, nil
}

// IsRace reports whether a write failed because the resource has changed since it was read.
// The gRPC client also reports a denied or invalid write as a conflict, of owner or of phase; those are no race.
func IsRace(err error) bool {
	return state.IsNotFoundError(err) || (state.IsConflictError(err) && !state.IsOwnerConflictError(err) && !state.IsPhaseConflictError(err))
}

// Patch is a ConfigPatch or a ConfigPatchRequest.
type Patch interface {
	TypedSpec() *omni.ConfigPatchSpec
}

// PatchData returns a patch's text, or nil if somebody has made it unreadable.
func PatchData(patch Patch) []byte {
	buffer, err := patch.TypedSpec().Value.GetUncompressedData()
	if err != nil {
		return nil
	}

	defer buffer.Free()

	return bytes.Clone(buffer.Data())
}

// LabelDisabled switches a ConfigPatch off, whatever its value. Omni has it from v1.10 on, and our client does not.
const LabelDisabled = omni.SystemLabelPrefix + "disabled"

// IsVoid reports whether Omni leaves a patch out of every config: it is disabled, or torn down.
func IsVoid(md *resource.Metadata) bool {
	_, disabled := md.Labels().Get(LabelDisabled)

	return disabled || md.Phase() != resource.PhaseRunning
}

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

// ReadClock returns the time by Omni's clock, which makes the current user's resource anew for each read.
func ReadClock(ctx context.Context, reader Reader) (time.Time, error) {
	user, err := reader.Get(ctx, virtual.NewCurrentUser().Metadata())
	if err != nil {
		return time.Time{}, err
	}

	return user.Metadata().Created(), nil
}

// CanOperate reports whether the role may write config patches and machine labels.
func (r Role) CanOperate() bool {
	return r == "Operator" || r == "Admin"
}

// CanRead reports whether the role may read clusters and their machines' configs.
func (r Role) CanRead() bool {
	return r == "Reader" || r.CanOperate()
}
