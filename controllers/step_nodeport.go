// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// maxNodePortsDeclined bounds how many of the API server's picks are given back in a row.
	maxNodePortsDeclined = 8
	// declinePause follows such a row. Each of its writes wakes the machine, which would otherwise start the next at once.
	declinePause = 30 * time.Second
)

// allocateNodePort creates the Service before the claim, as only the API server knows which node ports are free.
func (p *pass) allocateNodePort(ctx context.Context) error {
	if problem := p.serviceBlocked(); problem.Reason != "" {
		p.record(resources.LinkPortClaimed, problem)

		return errStop
	}

	if _, paused := p.paused.Load(p.id); paused {
		return p.noNodePort()
	}

	var refused []uint16

	for declined := 0; declined < maxNodePortsDeclined; {
		port := unclaimedNodePort(p.service)

		if port == 0 {
			asked, err := p.askForNodePort(ctx, refused)

			switch {
			case kube.IsNodePortTaken(err):
				refused = append(refused, asked)
			case err != nil:
				return p.stopOnKubeError(err)
			case unclaimedNodePort(p.service) == 0: // a dry run
				return errStop
			}

			continue
		}

		if p.index.Allows(p.machine.MachineSet, port) && !p.index.HeldByOther(port, p.id) {
			if claimed, err := p.tryPort(ctx, port); err != nil || claimed {
				return err
			}
		}

		// The port is reserved, or is that of a machine whose Service was deleted and is about to be restored.
		if err := p.saveService(ctx, service.WithoutNodePort(p.service)); err != nil {
			return p.stopOnKubeError(err)
		}

		if slices.Contains(refused, port) { // it has few others to offer
			break
		}

		refused = append(refused, port)
		declined++
	}

	machines, id := p.machines, p.id

	machines.paused.Store(id, struct{}{})
	time.AfterFunc(declinePause, func() {
		machines.paused.Delete(id)
		machines.waker.Wake(id)
	})

	return p.noNodePort()
}

func (p *pass) noNodePort() error {
	p.record(resources.LinkPortClaimed, resources.ReasonPoolFull.Because("the node ports that Kubernetes offers are all reserved or claimed"))

	return errStop
}

// askForNodePort asks for a port of the pool's range, or for any if it has none.
func (p *pass) askForNodePort(ctx context.Context, refused []uint16) (uint16, error) {
	var port uint16

	if !allocator.Candidates(p.cfg, p.selection).IsZero() {
		var err error

		if port, err = p.choosePort(refused); err != nil {
			return 0, err
		}
	}

	desired := service.Service(p.provider, p.claim, p.service)
	desired.Spec.Ports[0].NodePort = int32(port)

	return port, p.saveService(ctx, desired)
}

func (p *pass) stopOnKubeError(err error) error {
	if isStale(err) || errors.Is(err, errStop) {
		return err
	}

	p.record(resources.LinkPortClaimed, p.kubeProblem(err))

	return errStop
}

func unclaimedNodePort(svc *corev1.Service) uint16 {
	if svc == nil || svc.Spec.Type != corev1.ServiceTypeNodePort || len(svc.Spec.Ports) == 0 {
		return 0
	}

	return uint16(svc.Spec.Ports[0].NodePort)
}
