// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

var errNoKubernetes = errors.New("this machine has a Service, but no Kubernetes cluster is configured")

// keepService creates the Service, or restores our fields of it. It never deletes one to try again.
func (p *pass) keepService(ctx context.Context) error {
	if !allocator.HasService(p.claim.Frozen.Type) {
		p.recordUnused(resources.LinkService)

		return nil
	}

	if elsewhere := p.serviceElsewhere(); elsewhere.Reason != "" {
		p.record(resources.LinkService, elsewhere)

		return errStop
	}

	problem := p.serviceBlocked()

	if problem.Reason == "" {
		err := p.saveService(ctx, service.Service(p.provider, p.claim, p.service))

		switch {
		case isStale(err):
			return err
		case kube.IsNodePortTaken(err):
			p.retryLater()

			problem = resources.ReasonPortTaken.Because("another Service has taken the node port %d", p.claim.Port)
		case err != nil:
			problem = p.kubeProblem(err)
		}
	}

	p.record(resources.LinkService, problem)

	if service.MadeFor(p.provider, p.id, p.service) {
		p.front, p.status.Service = p.service, p.kube.Namespace()+"/"+p.service.Name
	}

	// What is announced stands, but nothing new is announced that leads nowhere.
	if p.front == nil && len(p.announced()) == 0 {
		return errStop
	}

	return nil
}

// serviceElsewhere guards against a wrong --namespace, in which a second Service would select no pod and could get another address.
// A Service that never led anywhere may be left behind, so that the flag can be corrected.
func (p *pass) serviceElsewhere() resources.Condition {
	if p.exposure == nil || p.kube == nil {
		return resources.Condition{}
	}

	stored := p.exposure.TypedSpec()

	namespace, _, _ := strings.Cut(stored.Service, "/")
	if namespace == p.kube.Namespace() || len(stored.Backends) == 0 {
		return resources.Condition{}
	}

	return resources.ReasonNamespaceChanged.Because("this machine is served by %s, but --namespace is %s", stored.Service, p.kube.Namespace())
}

// serviceBlocked says why the Service of our name cannot be written, if it cannot.
func (p *pass) serviceBlocked() resources.Condition {
	switch {
	case p.service == nil:
		return p.rivalService()
	case !service.MadeFor(p.provider, p.id, p.service):
		// Without our label it is not watched.
		p.retryLater()

		return resources.ReasonServiceNameTaken.Because("the Service %s/%s exists and is not ours", p.service.Namespace, p.service.Name)
	case p.service.DeletionTimestamp != nil:
		return terminating(p.service)
	default:
		return resources.Condition{}
	}
}

// rivalService reports a Service of ours that was made for the same port, as when a backup has brought back a deleted machine.
// The API server would accept a second one, and the two would compete for the traffic.
func (p *pass) rivalService() resources.Condition {
	if p.cache == nil || p.claim.Frozen.Type != resources.PoolLoadBalancer {
		return resources.Condition{}
	}

	for awaited := false; ; awaited = true {
		others := p.othersOnPort(p.claim.Port)

		i := slices.IndexFunc(others, func(other *corev1.Service) bool {
			claim, _ := allocator.DecodeClaim(other.Annotations)

			return service.Owns(p.provider, other) && claim.Port == p.claim.Port
		})

		switch {
		case i < 0:
			return resources.Condition{}
		case awaited:
			return resources.ReasonPortTaken.Because("the Service %s of another machine has the port %d", others[i].Name, p.claim.Port)
		}

		p.waker.Await(topicPort(p.claim.Port), p.id)
	}
}

func terminating(svc *corev1.Service) resources.Condition {
	return resources.ReasonServiceTerminating.Because("the Service %s is being deleted, and has the finalizers %v", svc.Name, svc.Finalizers)
}

func (p *pass) saveService(ctx context.Context, desired *corev1.Service) error {
	if p.service != nil && equality.Semantic.DeepEqual(p.service, desired) {
		return nil
	}

	if p.kubeErr != nil {
		return p.kubeErr
	}

	err := p.mayWrite()
	if err != nil {
		return err
	}

	if p.service == nil {
		p.unfenced = true
		desired, err = p.kube.Services.Create(ctx, desired)
	} else {
		desired, err = p.kube.Services.Patch(ctx, p.service, desired)
	}

	if err == nil {
		p.service = desired
	}

	return err
}

// kubeProblem words a failed call, and has it retried.
func (p *pass) kubeProblem(err error) resources.Condition {
	if errors.Is(err, errNoKubernetes) {
		return resources.ReasonKubernetesNotConfigured.Because("%v", err)
	}

	p.retry = fmt.Errorf("kubernetes: %w", err)

	if errors.Is(err, errSliceNotOurs) {
		return resources.ReasonServiceNameTaken.Because("%v", err)
	}

	if kube.IsRefusal(err) && !kube.IsUnauthorizedOrThrottled(err) {
		return resources.ReasonServiceRejected.Because("Kubernetes says: %v", err)
	}

	p.waker.Await(topicKubernetes, p.id)

	return resources.ReasonKubernetesUnavailable.Because("the API server cannot be used; the log has the error")
}

// takeBackLateService deletes the Service that this pass has just created, if another instance has meanwhile released the machine.
// Left for later it would be an orphan, as the exposure that entitles us to delete it would be gone.
func (p *pass) takeBackLateService(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			p.maybeLate.Store(p.id, struct{}{})
		} else {
			p.maybeLate.Delete(p.id)
		}
	}()

	if err := p.readRequest(ctx, p.omni); err != nil || isLive(p.request) {
		return err
	}

	svc, err := p.kube.Services.Get(ctx, resources.ServiceName(p.id))
	if err == nil && svc != nil && service.Owns(p.provider, svc) {
		_, err = p.kube.Services.Delete(ctx, svc)
	}

	return err
}
