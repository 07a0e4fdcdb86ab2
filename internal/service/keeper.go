// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Writer is the part of a Keeper that keeps a Service.
type Writer interface {
	Ensure(ctx context.Context, current, desired *corev1.Service) (*corev1.Service, step.Result)
}

// SliceWriter is the part of a Keeper that keeps EndpointSlices.
type SliceWriter interface {
	EnsureSlices(ctx context.Context, desired []*discoveryv1.EndpointSlice) step.Result
}

// Keeper reads and writes the Services and EndpointSlices of one chain. Its copies share their memory.
type Keeper struct {
	// client and cache are nil without a cluster.
	client *kube.Client
	cache  *kube.Cache
	// refusal, unless nil, is what every write fails with.
	refusal error
	limiter *throttle.Limiter
	// unrecorded has the names of the Services that were created since their machine or set was last written in Omni.
	unrecorded *sync.Map
	logger     *zap.Logger
	provider   resources.Provider
}

// NewKeeper returns a keeper. Without a cluster it refuses every call.
func NewKeeper(client *kube.Client, cache *kube.Cache, provider resources.Provider, logger *zap.Logger) Keeper {
	k := Keeper{client: client, cache: cache, limiter: throttle.New(throttle.ObjectBurst), unrecorded: &sync.Map{}, logger: logger, provider: provider}
	if client == nil {
		k.refusal = errNoKubernetes
	}

	return k
}

// Refusing returns a keeper whose every write fails with the error, unless that is nil or it refuses already.
func (k Keeper) Refusing(err error) Keeper {
	k.refusal = cmp.Or(k.refusal, err)

	return k
}

// Unthrottled returns a keeper whose writes never back off, for a caller that bounds them itself.
func (k Keeper) Unthrottled() Keeper {
	k.limiter = throttle.New(math.MaxInt)

	return k
}

// Namespace returns the namespace of the Services. It is empty without a cluster.
func (k Keeper) Namespace() string {
	if k.client == nil {
		return ""
	}

	return k.client.Namespace
}

// Read returns the Service of a name, which may be somebody else's, or nil.
// With an error it returns the cache's, so that what needs only Omni goes on while Kubernetes is down.
func (k Keeper) Read(ctx context.Context, name string, cached bool) (*corev1.Service, error) {
	if k.client == nil {
		return nil, errNoKubernetes
	}

	if err := k.cache.Err(); cached || err != nil {
		return k.cache.Service(name), err
	}

	current, err := k.client.Services.Get(ctx, name)
	if err != nil {
		return k.cache.Service(name), err
	}

	return current, nil
}

// Ensure creates a Service, or restores our fields of it, and returns it as it now is. It never deletes one to try again.
func (k Keeper) Ensure(ctx context.Context, current, desired *corev1.Service) (*corev1.Service, step.Result) {
	switch blocked := Unwritable(k.provider, current); {
	case !blocked.OK():
		return current, blocked
	case current != nil && equality.Semantic.DeepEqual(current, desired):
		return current, step.Result{}
	case k.refusal != nil:
		return current, Failure(k.refusal)
	case current == nil:
		k.unrecorded.Store(desired.Name, struct{}{})
	}

	return write(ctx, k.limiter, k.client.Services, current, desired)
}

// EnsureSlices creates the EndpointSlices of a Service that has no selector, or restores our fields of them.
func (k Keeper) EnsureSlices(ctx context.Context, desired []*discoveryv1.EndpointSlice) step.Result {
	for _, slice := range desired {
		if result := k.ensureSlice(ctx, slice); !result.OK() {
			return result
		}
	}

	return step.Result{}
}

func (k Keeper) ensureSlice(ctx context.Context, desired *discoveryv1.EndpointSlice) step.Result {
	upToDate := func(slice *discoveryv1.EndpointSlice) bool {
		return slice.Name == desired.Name && equality.Semantic.DeepEqual(slice, mergeSlice(slice, desired))
	}

	if slices.ContainsFunc(k.cache.Slices(desired.Labels[discoveryv1.LabelServiceName]), upToDate) {
		return step.Result{}
	}

	if k.refusal != nil {
		return Failure(k.refusal)
	}

	current, err := k.client.Slices.Get(ctx, desired.Name)

	switch {
	case err != nil:
		return Failure(err)
	case current == nil:
	case current.Labels[discoveryv1.LabelManagedBy] != SliceManager && !Owns(k.provider, current):
		return nameTaken("the EndpointSlice " + current.Name)
	case upToDate(current):
		return step.Result{}
	default:
		desired = mergeSlice(current, desired)
	}

	_, result := write(ctx, k.limiter, k.client.Slices, current, desired)

	return result
}

// write creates or patches an object, and says so if something else will not let it stay as we set it.
func write[T kube.Object](ctx context.Context, limiter *throttle.Limiter, objects kube.Objects[T], current, desired T) (T, step.Result) {
	var none, written T

	name := objects.Kind + " " + desired.GetName()

	err := limiter.Do(name, func() (err error) {
		if current == none {
			written, err = objects.Create(ctx, desired)
		} else {
			written, err = objects.Patch(ctx, current, desired)
		}

		return err
	})

	refusal, throttled := errors.AsType[*throttle.Error](err)

	switch {
	case throttled && current == none:
		return none, step.Result{Problem: resources.ReasonBackingOff.Because("something keeps deleting the %s", name), Recheck: refusal.Wait}
	case throttled:
		return current, contested(name, kube.ChangedFields(current, desired), refusal.Wait)
	case err != nil:
		return current, Failure(err)
	case current == none:
		return written, step.Result{}
	}

	// A mutating webhook undoes a change within the call itself.
	changed := kube.ChangedFields(current, written)
	undone := slices.DeleteFunc(kube.ChangedFields(current, desired), func(field string) bool { return slices.Contains(changed, field) })

	if len(undone) > 0 {
		return written, contested(name, undone, step.RecheckInterval)
	}

	return written, step.Result{}
}
