// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"context"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/gen/containers"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Remover is the part of a Keeper that deletes.
type Remover interface {
	Remove(ctx context.Context, name string) step.Result
	RemoveSlices(ctx context.Context, name string) step.Result
}

// Remove deletes the Service of a name if it has our owner label. It is gone, or not ours, unless the result has a problem.
func (k Keeper) Remove(ctx context.Context, name string) step.Result {
	if k.refusal != nil {
		return Failure(k.refusal)
	}

	// Read here, after the write that told other instances of the release, so that a Service which one of them has just created is seen.
	current, err := k.client.Services.Get(ctx, name)
	if err != nil || current == nil || !Owns(k.provider, current) {
		return Failure(err)
	}

	gone, err := k.client.Services.Delete(ctx, current)
	if err != nil || gone {
		return Failure(err)
	}

	return terminating(current)
}

// RemoveSlices deletes our EndpointSlices of a Service.
func (k Keeper) RemoveSlices(ctx context.Context, name string) step.Result {
	if k.refusal != nil {
		return Failure(k.refusal)
	}

	for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
		slice, err := k.client.Slices.Get(ctx, SliceName(name, family))
		if err == nil && slice != nil && Owns(k.provider, slice) {
			_, err = k.client.Slices.Delete(ctx, slice)
		}

		if err != nil {
			return Failure(err)
		}
	}

	return step.Result{}
}

// Recorded says that a Service's machine or set has been written in Omni. Whoever releases that will now find the Service.
func (k Keeper) Recorded(name string) {
	k.unrecorded.Delete(name)
}

// TakingBack wraps a pass so that an unrecorded Service is deleted if another instance has meanwhile released its machine or set.
// Left for later it would be an orphan, as the resource that entitles us to delete it is gone. After a failure the next pass tries again.
func (k Keeper) TakingBack(ctx context.Context, name string, isLive func() (bool, error), pass func(bool) step.Result) func(bool) step.Result {
	return func(cached bool) step.Result {
		if result := k.takeBack(ctx, name, isLive); result.Err != nil {
			return result
		}

		return pass(cached).And(k.takeBack(ctx, name, isLive))
	}
}

func (k Keeper) takeBack(ctx context.Context, name string, isLive func() (bool, error)) step.Result {
	if _, unrecorded := k.unrecorded.Load(name); !unrecorded {
		return step.Result{}
	}

	live, err := isLive()
	if err == nil && !live {
		err = k.Remove(ctx, name).Err
	}

	if err == nil {
		k.unrecorded.Delete(name)
	}

	return step.Result{Err: err}
}

// Orphans are the machines or sets that have a Service of ours, and of which this Omni knows nothing.
// It may be a wrong or an empty Omni, so the Services stay until `cleanup`.
type Orphans struct {
	ids containers.ConcurrentMap[resource.ID, struct{}]
}

// Note takes the Service, or nil, of a machine or set that this Omni does not know, and logs a new orphan.
func (o *Orphans) Note(provider resources.Provider, id resource.ID, service *corev1.Service, logger *zap.Logger) {
	if service == nil || !Owns(provider, service) || service.DeletionTimestamp != nil {
		o.Forget(id)

		return
	}

	if _, known := o.ids.GetOrCreate(id, struct{}{}); !known {
		logger.Warn("orphaned Service: this Omni knows nothing of its machines, so it is left alone; "+
			"check the Omni endpoint and the provider ID, and if both are right, run `omni-kubespan cleanup --orphans`", zap.String("service", service.Name))
	}
}

// Forget says that a machine or set has no orphan.
func (o *Orphans) Forget(id resource.ID) {
	o.ids.Remove(id)
}

// IDs returns the machines or sets.
func (o *Orphans) IDs() []resource.ID {
	var ids []resource.ID

	o.ids.ForEach(func(id resource.ID, _ struct{}) { ids = append(ids, id) })

	return ids
}
