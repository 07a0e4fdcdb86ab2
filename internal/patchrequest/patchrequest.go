// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package patchrequest keeps our ConfigPatchRequests: a machine's KubeSpan patch, and the names of its API server's certificate.
package patchrequest

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// lagInterval is how soon to look again where Omni's answer and our watch disagree.
const lagInterval = time.Second

// Content is what a patch says.
type Content interface {
	IsEmpty() bool
	// Matches reports whether stored data says the same, in any layout.
	Matches(data []byte) bool
	Encode(talosconfig.Version) ([]byte, error)
}

// Desired is a patch request as it should be.
type Desired struct {
	Content             Content
	Labels, Annotations map[string]string
	ID, MachineRequest  resource.ID
	Talos               talosconfig.Version
	// OnlyUpdate leaves a missing patch request missing.
	OnlyUpdate bool
}

// Owns reports whether a patch request, which may be nil, is ours. It goes by our labels, as the owner is borrowed from the provider.
func Owns(provider resources.Provider, patch *infra.ConfigPatchRequest) bool {
	if patch == nil || patch.Metadata().Owner() != provider.PatchRequestOwner() {
		return false
	}

	md := patch.Metadata()

	if _, forAPIServer := md.Labels().Get(resources.LabelAPIServer); forAPIServer && strings.HasPrefix(md.ID(), provider.APIServerPatchID("")) {
		return true
	}

	request, labelled := md.Labels().Get(resources.LabelMachineRequest)

	return labelled && md.ID() == provider.PatchID(request)
}

// Read returns the newest patch request that can be had, or nil. Omni answers from a cache of its own, which may be behind our watch.
// So a patch request counts as gone or unchanged only when a write has shown it: see Prove.
func Read(ctx context.Context, watched, source omnistate.Reader, id resource.ID) (*infra.ConfigPatchRequest, step.Result) {
	seen, err := omnistate.Find(ctx, watched, infra.NewConfigPatchRequest(id))
	if err != nil || source == watched {
		return seen, step.FromOmni(err)
	}

	patch, err := omnistate.Find(ctx, source, infra.NewConfigPatchRequest(id))
	if err != nil {
		return nil, step.FromOmni(fmt.Errorf("failed to read the patch request: %w", err))
	}

	// If it is Omni's cache that is behind, no event will follow.
	if (seen == nil) != (patch == nil) || (seen != nil && !seen.Metadata().Equal(*patch.Metadata())) {
		return patch, step.Result{Recheck: lagInterval}
	}

	return patch, step.Result{}
}

// Writer is the part of a Keeper that keeps a patch request.
type Writer interface {
	Keep(ctx context.Context, stored *infra.ConfigPatchRequest, desired Desired) (*infra.ConfigPatchRequest, step.Result)
}

// Remover is the part of a Keeper that lets one go.
type Remover interface {
	Remove(ctx context.Context, stored *infra.ConfigPatchRequest) step.Result
	Prove(ctx context.Context, id resource.ID, read *infra.ConfigPatchRequest) error
}

// Keeper writes a provider's patch requests.
type Keeper struct {
	writer   omnistate.Writer
	provider resources.Provider
}

// NewKeeper returns a keeper that writes under the provider SDK's owner, so that the SDK can remove what it writes.
func NewKeeper(st state.State, provider resources.Provider) Keeper {
	return Keeper{writer: omnistate.Throttle(owned.New(st, provider.PatchRequestOwner()), throttle.New(throttle.ObjectBurst)), provider: provider}
}

// Refusing returns a keeper whose every write fails with the error.
func (k Keeper) Refusing(err error) Keeper {
	k.writer = omnistate.Refuse(err)

	return k
}

// Keep brings a patch request from stored to desired, and returns it as it now is. Either may be nil: there is none while it would say nothing.
func (k Keeper) Keep(ctx context.Context, stored *infra.ConfigPatchRequest, desired Desired) (*infra.ConfigPatchRequest, step.Result) {
	if stored != nil && !Owns(k.provider, stored) {
		return stored, step.Blocked(resources.ReasonPatchIDTaken.Because("the ConfigPatchRequest %s exists and is not ours", desired.ID))
	}

	if stored != nil && (desired.Content.IsEmpty() || stored.Metadata().Phase() == resource.PhaseTearingDown) {
		if result := k.Remove(ctx, stored); result.Stop {
			return stored, result
		}

		stored = nil
	}

	if stored == nil && (desired.OnlyUpdate || desired.Content.IsEmpty()) {
		return nil, step.Result{}
	}

	return k.save(ctx, stored, desired)
}

func (k Keeper) save(ctx context.Context, stored *infra.ConfigPatchRequest, desired Desired) (*infra.ConfigPatchRequest, step.Result) {
	patch := infra.NewConfigPatchRequest(desired.ID)
	if stored != nil {
		patch = stored.DeepCopy().(*infra.ConfigPatchRequest) //nolint:errcheck,forcetypeassert // a copy has the same type
	}

	md := patch.Metadata()

	// The SDK finds a machine's patch requests by these two labels.
	md.Labels().Set(omni.LabelInfraProviderID, string(k.provider))
	md.Labels().Set(omni.LabelMachineRequest, desired.MachineRequest)

	for key, value := range desired.Labels {
		md.Labels().Set(key, value)
	}

	for key, value := range desired.Annotations {
		md.Annotations().Set(key, value)
	}

	sameData := stored != nil && desired.Content.Matches(omnistate.PatchData(stored))
	if sameData && md.Equal(*stored.Metadata()) {
		return stored, step.Result{}
	}

	if !sameData {
		data, err := desired.Content.Encode(desired.Talos)
		if err == nil {
			err = patch.TypedSpec().Value.SetUncompressedData(data)
		}

		if err != nil {
			return stored, step.Blocked(resources.ReasonPatchInvalid.Because("%v", err))
		}
	}

	if err := omnistate.Save(ctx, k.writer, patch); err != nil {
		return stored, step.FromOmni(err)
	}

	return patch, step.Result{}
}

// Remove takes a patch request of ours as far towards its end as it can. It is gone unless the result stops.
// Until Omni has removed the ConfigPatch its finalizer keeps the request, and that finalizer's going is an event.
func (k Keeper) Remove(ctx context.Context, stored *infra.ConfigPatchRequest) step.Result {
	md := stored.Metadata()
	ready := md.Finalizers().Empty()

	if md.Phase() == resource.PhaseRunning {
		var err error

		switch ready, err = k.writer.Teardown(ctx, md); {
		case state.IsNotFoundError(err):
			ready = true
		case state.IsPhaseConflictError(err), omnistate.IsRace(err):
			// The SDK is doing the same. That is a conflict of phase, but from v1.9 Omni reports it as a plain one.
			return step.FromOmni(fmt.Errorf("%w: %w", step.ErrStale, err))
		case err != nil:
			return step.FromOmni(fmt.Errorf("failed to tear down the patch request: %w", err))
		}
	}

	if !ready {
		return step.Blocked(Terminating(md.ID()))
	}

	return step.FromOmni(omnistate.Destroy(ctx, k.writer, md))
}

// Prove fails unless a patch request is as it was read, or missing if that is nil. It precedes letting go of an announced port.
func (k Keeper) Prove(ctx context.Context, id resource.ID, read *infra.ConfigPatchRequest) error {
	switch {
	case read == nil:
		return omnistate.Destroy(ctx, k.writer, infra.NewConfigPatchRequest(id).Metadata())
	case Owns(k.provider, read):
		return omnistate.Save(ctx, k.writer, read.DeepCopy())
	default:
		return nil
	}
}

// Terminating says that a patch request waits for Omni.
func Terminating(id resource.ID) resources.Condition {
	return resources.ReasonPatchTerminating.Because("the ConfigPatchRequest %s is being deleted", id)
}
