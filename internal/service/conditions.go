// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

var errNoKubernetes = errors.New("this machine has a Service, but no Kubernetes cluster is configured")

// Failure returns the result of a call to Kubernetes. Only a race stops the chain: what needs only Omni goes on.
func Failure(err error) step.Result {
	switch {
	case err == nil:
		return step.Result{}
	case errors.Is(err, errNoKubernetes):
		return step.Result{Problem: resources.ReasonKubernetesNotConfigured.Because("%v", err)}
	}

	result := step.Result{
		Err:     fmt.Errorf("kubernetes: %w", err),
		Problem: resources.ReasonKubernetesUnavailable.Because("the API server cannot be used; the log has the error"),
	}

	if kube.IsRefusal(err) && !kube.IsUnauthorizedOrThrottled(err) {
		result.Problem = resources.ReasonServiceRejected.Because("Kubernetes says: %v", err)
	}

	result.Stop = result.Raced()

	return result
}

// Unwritable says why the Service of our name, which may be nil, cannot be written, if it cannot.
func Unwritable(provider resources.Provider, service *corev1.Service) step.Result {
	switch {
	case service == nil:
		return step.Result{}
	case !IsOurs(provider, service):
		return nameTaken("the Service " + service.Namespace + "/" + service.Name)
	case service.DeletionTimestamp != nil:
		return terminating(service)
	default:
		return step.Result{}
	}
}

// Elsewhere guards against a wrong --namespace, in which a second Service would select no pod and could get another address.
// It takes the recorded Service, as namespace/name. One that never led anywhere may be left behind, so that the flag can be corrected.
func Elsewhere(namespace, recorded string, hasBackends bool) step.Result {
	if namespace == "" || recorded == "" || strings.HasPrefix(recorded, namespace+"/") || !hasBackends {
		return step.Result{}
	}

	return step.Blocked(resources.ReasonNamespaceChanged.Because("the Service is %s, but --namespace is %s", recorded, namespace))
}

// nameTaken asks for a recheck, as an object without our label is not watched.
func nameTaken(object string) step.Result {
	return step.Result{Problem: resources.ReasonServiceNameTaken.Because("%s exists and is not ours", object), Recheck: step.RecheckInterval}
}

// terminating asks for a recheck, as a Service that has lost our label goes without an event.
func terminating(service *corev1.Service) step.Result {
	return step.Result{
		Problem: resources.ReasonServiceTerminating.Because("the Service %s is being deleted, and has the finalizers %v", service.Name, service.Finalizers),
		Recheck: step.RecheckInterval,
	}
}

func contested(object string, fields []string, recheck time.Duration) step.Result {
	return step.Result{Problem: resources.ReasonBackingOff.Because("something keeps changing %s of the %s", strings.Join(fields, ", "), object), Recheck: recheck}
}

// Event tells those who look at a Service of a change in its status.
type Event struct {
	Reason, Message string
	Warning         bool
}

// WarningOf returns the Event that gives a condition's cause and cure.
func WarningOf(condition resources.Condition) Event {
	return Event{Reason: string(condition.Reason), Message: condition.Message + ". " + condition.Cure, Warning: true}
}

// RecordEvent puts an Event on a Service, if that is ours. A failure is only logged.
func (k Keeper) RecordEvent(ctx context.Context, service *corev1.Service, event Event) {
	if k.refusal != nil || !IsOurs(k.provider, service) {
		return
	}

	eventType := corev1.EventTypeNormal
	if event.Warning {
		eventType = corev1.EventTypeWarning
	}

	if err := k.client.RecordEvent(ctx, service, eventType, event.Reason, event.Message); err != nil && ctx.Err() == nil {
		k.logger.Warn("failed to record an Event", zap.String("service", service.Name), zap.Error(err))
	}
}
