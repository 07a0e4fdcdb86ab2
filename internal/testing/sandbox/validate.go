// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"context"
	"fmt"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// maxAnnotationBytes is Omni's limit from v1.9.
const maxAnnotationBytes = 16 << 10

// validate checks what a client writes; old is nil for a creation. Like Omni, it lets any patch request's text through.
func validate(ctx context.Context, st state.State, old, res resource.Resource) error {
	for key, value := range res.Metadata().Annotations().Raw() {
		if len(value) > maxAnnotationBytes && (old == nil || old.Metadata().Annotations().Raw()[key] != value) {
			return status.Errorf(codes.InvalidArgument, "failed to validate: the annotation %q has %d bytes, and may have %d", key, len(value), maxAnnotationBytes)
		}
	}

	if res.Metadata().Type() != omni.ConfigPatchType || (old != nil && sameSpec(old, res)) {
		return nil
	}

	err := validatePatch(res)
	if err == nil && old == nil {
		err = validateParents(ctx, st, res.Metadata().Labels())
	}

	if err != nil {
		return status.Errorf(codes.InvalidArgument, "failed to validate: %v", err)
	}

	return nil
}

func validatePatch(res resource.Resource) error {
	decoded, err := Decode(res)
	if err != nil {
		return err
	}

	patch, ok := decoded.(*omni.ConfigPatch)
	if !ok {
		return fmt.Errorf("%T is no config patch", decoded)
	}

	buffer, err := patch.TypedSpec().Value.GetUncompressedData()
	if err != nil {
		return err
	}

	defer buffer.Free()

	return omni.ValidateConfigPatch(buffer.Data())
}

// validateParents refuses a new patch for a cluster or machine set that is being deleted.
func validateParents(ctx context.Context, st state.State, labels *resource.Labels) error {
	cluster, _ := labels.Get(omni.LabelCluster)
	machineSet, _ := labels.Get(omni.LabelMachineSet)

	for _, ptr := range []resource.Pointer{omni.NewCluster(cluster).Metadata(), omni.NewMachineSet(machineSet).Metadata()} {
		if parent, err := st.Get(ctx, ptr); err == nil && parent.Metadata().Phase() == resource.PhaseTearingDown {
			return fmt.Errorf("%s %q is tearing down", ptr.Type(), ptr.ID())
		}
	}

	return nil
}
