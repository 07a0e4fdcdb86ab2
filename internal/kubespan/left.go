// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"crypto/sha256"
	"fmt"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// annotationLeft holds a digest of a cluster's patch as `cleanup` has left it.
const annotationLeft = resources.LabelPrefix + "left"

// Disown returns the next version of our patch for a cluster, which has no owner. We take it back if nobody writes to it meanwhile.
func Disown(provider resources.Provider, patch *omni.ConfigPatch, description string) *omni.ConfigPatch {
	// An owner cannot be unset, so the rest is copied to new metadata.
	left := omni.NewConfigPatch(patch.Metadata().ID())
	left.TypedSpec().Value = patch.TypedSpec().Value

	md, old := left.Metadata(), patch.Metadata().Copy()
	md.SetVersion(old.Version())
	md.SetCreated(old.Created())
	md.Finalizers().Set(*old.Finalizers())

	*md.Labels(), *md.Annotations() = *old.Labels(), *old.Annotations()

	md.Labels().Delete(resources.LabelOwner)
	// A template names each of its patches, so its sync shows even if it was exported with the digest.
	md.Annotations().Delete(omni.ConfigPatchName)
	md.Annotations().Set(omni.ConfigPatchDescription, description)
	md.Annotations().Set(annotationLeft, digest(provider, left))

	return left
}

// digest covers all that a user can edit. Maps are printed in the order of their keys.
func digest(provider resources.Provider, patch *omni.ConfigPatch) string {
	md := patch.Metadata().Copy()
	md.Annotations().Delete(annotationLeft)

	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", provider, md.Labels().Raw(), md.Annotations().Raw(), omnistate.PatchData(patch))))
}

// isAsLeft reports whether a patch is just as this provider's `cleanup` has left it.
func isAsLeft(provider resources.Provider, patch *omni.ConfigPatch) bool {
	md := patch.Metadata()
	recorded, marked := md.Annotations().Get(annotationLeft)

	return marked && md.Owner() == "" && md.Phase() == resource.PhaseRunning && recorded == digest(provider, patch)
}

// takesBack reports whether the patch that `cleanup` has left is to be ours again: where we would write one if there were none.
func (c Cluster) takesBack(enable config.Enable) bool {
	return c.Left != nil && c.Exposed && c.Phase == ClusterRunning && enable != config.EnableNever &&
		c.DiscoveryOffBy == "" && !c.Anywhere.Forms.Both()
}

// takeBack changes the owner in one write and leaves the text, so that no machine notices.
func takeBack(provider resources.Provider, c Cluster) (Write, error) {
	patch := c.Left.DeepCopy()
	md := patch.Metadata()

	md.Annotations().Delete(annotationLeft)
	markAsOurs(provider, c.ID, md)

	return Write{Resource: patch, Unowned: true}, md.SetOwner(provider.ClusterPatchOwner())
}
