// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubespan

import (
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Write is the next write that a resource needs. The zero value is none.
type Write struct {
	// Resource is to be saved, unless Destroy is set. It has the version that it was made from.
	Resource resource.Resource
	Destroy  bool
	// Unowned means that the version it replaces has no owner.
	Unowned bool
}

// teardown is an update, and so is of exactly this version. COSI's Teardown would take whichever Omni's lagging cache has.
func teardown(stored resource.Resource) Write {
	res := stored.DeepCopy()
	res.Metadata().SetPhase(resource.PhaseTearingDown)

	return Write{Resource: res}
}

// ClusterPatchWrite returns the next write that our patch for a cluster needs.
func ClusterPatchWrite(provider resources.Provider, c Cluster, cfg config.KubeSpan) (Write, error) {
	if c.takesBack(cfg.Enable) {
		return takeBack(provider, c)
	}

	desired := ClusterPatch(c, cfg)
	patch := omni.NewConfigPatch(resources.ClusterPatchID(c.ID))
	md := patch.Metadata()

	if c.Stored != nil {
		*md = c.Stored.Metadata().Copy()
	}

	switch running := md.Phase() == resource.PhaseRunning; {
	case running && !desired.IsEmpty():
		if c.Stored != nil && desired.Matches(omnistate.PatchData(c.Stored)) {
			return Write{}, nil
		}
	case c.Stored == nil:
		return Write{}, nil
	case md.Finalizers().Empty():
		return Write{Resource: c.Stored, Destroy: true}, nil
	default:
		return onlyIf(running, teardown(c.Stored)), nil
	}

	markAsOurs(provider, c.ID, md)

	data, err := desired.Encode(c.Lowest)
	if err != nil {
		return Write{}, err
	}

	return Write{Resource: patch}, patch.TypedSpec().Value.SetUncompressedData(data)
}

func markAsOurs(provider resources.Provider, cluster resource.ID, md *resource.Metadata) {
	md.Labels().Set(omni.LabelCluster, cluster)
	md.Labels().Set(resources.LabelOwner, resources.LabelValue(string(provider)))
	md.Annotations().Set(omni.ConfigPatchName, "KubeSpan")
	// Omni's list cuts a description after 88 characters, so the provider is named by the label alone.
	md.Annotations().Set(omni.ConfigPatchDescription, "Managed by omni-kubespan, read-only. Enables KubeSpan; your own patches win.")
}

// LabelsWrite returns the next write that a machine's labels need. stored is nil if there are none.
func LabelsWrite(provider resources.Provider, machine resource.ID, inOmni bool, stored *omni.MachineLabels, wanted Labels) Write {
	labels := omni.NewMachineLabels(machine)
	md := labels.Metadata()

	if stored == nil {
		md.Annotations().Set(resources.AnnotationCreated, "")
	} else {
		*md = stored.Metadata().Copy()
	}

	switch other, labelled := md.Annotations().Get(resources.AnnotationLabelledBy); {
	case stored == nil && wanted == Labels{}:
		return Write{}
	case wanted == Labels{} || md.Phase() != resource.PhaseRunning:
		return labelsRemoval(provider, inOmni, stored)
	case md.Owner() != "" || (labelled && other != string(provider)):
		return Write{}
	}

	md.Annotations().Set(resources.AnnotationLabelledBy, string(provider))
	md.Labels().Set(resources.LabelState, wanted.State)

	if wanted.Endpoint.IsValid() {
		md.Labels().Set(resources.LabelEndpoint, wanted.Endpoint.String())
	} else {
		md.Labels().Delete(resources.LabelEndpoint)
	}

	return onlyIf(stored == nil || !md.Equal(*stored.Metadata()), Write{Resource: labels})
}

// labelsRemoval leaves the resource to Omni, which removes it with its machine: a Destroy checks no version, and a late one would hit a user's next labels.
// Only one that has outlived its machine is destroyed, after a teardown, which does check the version.
func labelsRemoval(provider resources.Provider, inOmni bool, stored *omni.MachineLabels) Write {
	labels := stored.DeepCopy()
	changed, destroy := provider.RemoveMachineLabels(labels.Metadata())

	switch running := stored.Metadata().Phase() == resource.PhaseRunning; {
	case destroy && running && !inOmni:
		return teardown(stored)
	case destroy && !running && stored.Metadata().Finalizers().Empty():
		return Write{Resource: stored, Destroy: true}
	case changed && running:
		return Write{Resource: labels}
	default:
		return Write{}
	}
}
