// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const discardPort = 9

// Close ends a Service's flows and then deletes it, if it is ours and as it was read. It is gone unless the result stops.
//
// Established UDP flows outlive their Service, so peers would stay on the old endpoints of all machines, and lose them together when the address goes.
// kube-proxy does drop the flows to a backend that a Service no longer has. So the Service first leads to the discard port, for the drain time.
func (k Keeper) Close(ctx context.Context, current *corev1.Service, drain time.Duration) step.Result {
	if k.refusal != nil {
		return Failure(k.refusal).Stopping()
	}

	if !IsOurs(k.provider, current) {
		return step.Result{}
	}

	if drain > 0 && current.DeletionTimestamp == nil {
		if result := k.drain(ctx, current, drain); !result.OK() {
			return result.Stopping()
		}
	}

	if len(current.Spec.Selector) == 0 {
		if result := k.RemoveSlices(ctx, current.Name); !result.OK() {
			return result.Stopping()
		}
	}

	switch gone, err := k.client.Services.Delete(ctx, current); {
	case err != nil:
		return Failure(err).Stopping()
	case !gone:
		return terminating(current).Stopping()
	default:
		return step.Result{}
	}
}

func (k Keeper) drain(ctx context.Context, current *corev1.Service, length time.Duration) step.Result {
	closed := current.DeepCopy()

	since, err := time.Parse(time.RFC3339Nano, closed.Annotations[resources.AnnotationClosed])
	if err != nil || time.Until(since) > length {
		since = time.Now().UTC()
		metav1.SetMetaDataAnnotation(&closed.ObjectMeta, resources.AnnotationClosed, since.Format(time.RFC3339Nano))
	}

	for i := range closed.Spec.Ports {
		closed.Spec.Ports[i].TargetPort = intstr.FromInt32(discardPort)
	}

	var ours []*discoveryv1.EndpointSlice

	for _, slice := range k.cache.Slices(current.Name) {
		if slice.Labels[discoveryv1.LabelManagedBy] == SliceManager && len(slice.Endpoints) > 0 {
			ours = append(ours, EndpointSlice(closed, corev1.IPFamily(slice.AddressType), ParseAddrs(slice.Endpoints[0].Addresses)))
		}
	}

	written, result := k.Ensure(ctx, current, closed)
	if result.OK() {
		result = k.EnsureSlices(ctx, ours)
	}

	if wait := time.Until(since.Add(length)); wait > 0 || written != current {
		result = result.And(step.Result{Problem: resources.ReasonMoving.Because("the old endpoint is being closed"), Recheck: max(wait, time.Millisecond)})
	}

	return result
}
