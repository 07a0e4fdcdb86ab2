// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"cmp"
	"context"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/typed"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// The resources that exist only in this process. Each has its cluster's ID.
const (
	LocalNamespace     resource.Namespace = "omni-kubespan-clusters"
	ClusterSummaryType resource.Type      = "ClusterSummaries.omni-kubespan.dev"
	PatchStatusType    resource.Type      = "ClusterPatchStatuses.omni-kubespan.dev"
)

// ClusterSummary is what the Index tells the cluster's patch controller and the cluster's machines.
type ClusterSummary = typed.Resource[Cluster, local]

// NewClusterSummary returns an empty summary.
func NewClusterSummary(cluster resource.ID) *ClusterSummary {
	return typed.NewResource[Cluster, local](resource.NewMetadata(LocalNamespace, ClusterSummaryType, cluster, resource.VersionUndefined), Cluster{})
}

// DeepCopy implements typed.DeepCopyable. The stored patch is read-only, and so is shared.
func (c Cluster) DeepCopy() Cluster { return c }

// PatchStatus is what the cluster's patch controller tells the cluster's machines. It exists only while there is something to tell.
type PatchStatus = typed.Resource[PatchStatusSpec, local]

// NewPatchStatus returns an empty status.
func NewPatchStatus(cluster resource.ID) *PatchStatus {
	return typed.NewResource[PatchStatusSpec, local](resource.NewMetadata(LocalNamespace, PatchStatusType, cluster, resource.VersionUndefined), PatchStatusSpec{})
}

// PatchStatusSpec is the state of the writes to a cluster's patch.
type PatchStatusSpec struct {
	// Failure says why the patch is not as it should be.
	Failure resources.Condition
	// Replacing is the revision of the patch that a write is about to replace, or has just. It is zero if there is no such write.
	Replacing int
}

// DeepCopy implements typed.DeepCopyable.
func (s PatchStatusSpec) DeepCopy() PatchStatusSpec { return s }

// Changing reports whether there is a write that the summary does not show yet.
func (s PatchStatusSpec) Changing(c Cluster) bool {
	return s.Replacing != 0 && s.Replacing == c.Revision
}

// local has no definition, as nothing serves these resources.
type local struct{}

func (local) ResourceDefinition() meta.ResourceDefinitionSpec { return meta.ResourceDefinitionSpec{} }

// SpecOf reads a local resource. Its spec is zero if there is none.
func SpecOf[T typed.DeepCopyable[T]](ctx context.Context, reader omnistate.Reader, like *typed.Resource[T, local]) (T, error) {
	found, err := omnistate.Find(ctx, reader, like)

	return *cmp.Or(found, like).TypedSpec(), err
}
