// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnistate

import (
	"bytes"

	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
)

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
