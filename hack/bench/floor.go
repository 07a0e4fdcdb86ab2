// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnikey"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// script holds the writes that the design needs for one machine, with the content that the product gave them.
type script struct {
	exposure, binding, status *resources.KubeSpanExposure
	claim                     *resources.AllocatedEndpoint
	patch                     *infra.ConfigPatchRequest
	svc                       *corev1.Service
	event                     *corev1.Event
}

// scripts collects what the product has written, and fails unless that is a whole chain on a port of its own for each machine.
func (s *site) scripts(ctx context.Context) ([]script, error) {
	events, err := s.kube.Client().CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=" + string(resources.PhaseAnnounced)})
	if err != nil {
		return nil, err
	}

	eventOn := map[string]*corev1.Event{}

	for _, event := range events.Items {
		eventOn[event.InvolvedObject.Name] = &event
	}

	scripts, ports := make([]script, 0, len(s.machines)), map[uint16]bool{}

	for _, machine := range s.machines {
		exposures, exposuresErr := history(s.journal, resources.NewKubeSpanExposure(provider, ""), machine)
		claims, claimsErr := history(s.journal, resources.NewAllocatedEndpoint(provider, ""), machine)
		patches, patchesErr := history(s.journal, infra.NewConfigPatchRequest(""), machine)

		if err = errors.Join(exposuresErr, claimsErr, patchesErr); err != nil {
			return nil, err
		}

		bound := slices.IndexFunc(exposures, func(exposure *resources.KubeSpanExposure) bool { return len(exposure.TypedSpec().Claims) > 0 })
		event := eventOn[resources.ServiceName(machine)]

		if bound < 0 || len(claims) == 0 || len(patches) == 0 || event == nil || ports[claims[0].TypedSpec().Port] {
			return nil, fmt.Errorf("the machine %s was not announced on a port of its own", machine)
		}

		ports[claims[0].TypedSpec().Port] = true
		scripts = append(scripts, script{
			exposure: exposures[0], binding: exposures[bound], status: exposures[len(exposures)-1], claim: claims[0], patch: patches[0],
			svc: service.ForMachine(provider, *claims[0].TypedSpec(), nil), event: event,
		})
	}

	return scripts, nil
}

// bareClients are the product's own clients, without the product.
type bareClients struct {
	omni *omniconn.Conn
	kube *kube.Client
}

func (s *site) dial() (c bareClients, err error) {
	key, err := omnikey.Parse([]byte(s.key.Encoded))
	if err != nil {
		return c, err
	}

	if c.kube, err = kube.NewClient(s.kube.RESTConfig(), namespace, false, zap.NewNop()); err != nil {
		return c, err
	}

	c.omni, err = omniconn.Dial(omniconn.Options{Endpoint: s.omni.Endpoint()}, key)

	return c, err
}

// floor plays the scripts. Its clock stops where the product's does, at the last patch request.
func (s *site) floor(ctx context.Context, scripts []script) (result trial, err error) {
	clients, err := s.dial()
	if err != nil {
		return result, err
	}

	defer clients.omni.Close()

	result.calls, err = s.countCalls(ctx, func() error {
		started := time.Now()

		if err := inParallel(ctx, len(scripts), func(ctx context.Context, i int) error { return clients.play(ctx, scripts[i]) }); err != nil {
			return fmt.Errorf("the floor failed: %w", err)
		}

		select {
		case last := <-s.journal.lastPatch:
			result.took = last.Sub(started)

			return nil
		default:
			return errors.New("the floor left machines without a patch request")
		}
	})

	return result, err
}

func (c bareClients) play(ctx context.Context, s script) error {
	if err := c.create(ctx, s.exposure); err != nil {
		return err
	}

	if err := c.create(ctx, s.claim); err != nil {
		return err
	}

	if err := c.update(ctx, s.exposure, s.binding); err != nil {
		return err
	}

	svc, err := c.kube.Services.Create(ctx, s.svc)
	if err != nil {
		return err
	}

	if err = c.create(ctx, s.patch); err != nil {
		return err
	}

	if err = c.update(ctx, s.binding, s.status); err != nil {
		return err
	}

	return c.kube.RecordEvent(ctx, svc, s.event.Type, s.event.Reason, s.event.Message)
}

func (c bareClients) create(ctx context.Context, res resource.Resource) error {
	return c.omni.State.Create(ctx, res, state.WithCreateOwner(res.Metadata().Owner()))
}

func (c bareClients) update(ctx context.Context, old, res resource.Resource) error {
	res.Metadata().SetVersion(old.Metadata().Version())

	return c.omni.State.Update(ctx, res, state.WithUpdateOwner(res.Metadata().Owner()))
}
