// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"context"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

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
