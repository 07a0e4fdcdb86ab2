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

	"github.com/cosi-project/runtime/pkg/controller"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/omni-kubespan/omni-kubespan/internal/apiserver"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// bindService records in Omni that the Service of our name is this set's, before there is one. Only a bound Service is written or deleted.
func (p *apiServerPass) bindService(ctx context.Context) error {
	if p.kube == nil {
		return p.stop(p.kubeProblem(errNoKubernetes))
	}

	name := p.kube.Namespace() + "/" + resources.APIServerServiceName(p.set)
	if p.status.Service == name {
		return nil
	}

	if elsewhere := p.serviceElsewhere(); elsewhere.Reason != "" {
		return p.stop(elsewhere)
	}

	if err := p.rereadService(ctx); err != nil {
		return p.stop(p.kubeProblem(err))
	}

	if claim, ok := p.restorableClaim(); ok {
		p.status.Claim, p.status.Warnings = apiserver.RefreshAPIServerClaim(p.cfg, claim)
		p.status.Claim.MachineRequests = p.requests
	} else if p.service != nil {
		return p.stop(p.nameTaken())
	}

	p.status.Service = name

	return p.save(ctx)
}

// serviceElsewhere guards against a wrong --namespace, in which a second Service could get another address, and so change the certificates.
// As for a machine, one that never led anywhere may be left behind.
func (p *apiServerPass) serviceElsewhere() resources.Condition {
	namespace, _, _ := strings.Cut(p.before.Service, "/")
	if p.kube == nil || namespace == p.kube.Namespace() || len(p.before.Backends) == 0 {
		return resources.Condition{}
	}

	return resources.ReasonNamespaceChanged.Because("this set is served by %s, but --namespace is %s", p.before.Service, p.kube.Namespace())
}

func (p *apiServerPass) nameTaken() resources.Condition {
	// Without our label it is not watched.
	if p.retry == nil {
		p.retry = controller.NewRequeueInterval(retryInterval)
	}

	if !p.madeService() {
		return resources.ReasonServiceNameTaken.Because("the Service %s/%s exists and is not ours", p.service.Namespace, p.service.Name)
	}

	condition := resources.ReasonServiceNameTaken.Because("the Service %s/%s serves machines that this Omni does not know", p.service.Namespace, p.service.Name)
	condition.Cure = "Check the Omni endpoint and the provider ID; if they are right, delete that Service."

	return condition
}

// keepService creates the Service, or restores our fields of it. It never deletes one to try again.
func (p *apiServerPass) keepService(ctx context.Context) error {
	upToDate := func() bool {
		return p.service != nil && equality.Semantic.DeepEqual(p.service, apiserver.APIServerService(p.provider, p.status.Claim, p.service))
	}

	var err error

	if !upToDate() {
		err = p.rereadService(ctx)
	}

	switch {
	case err != nil:
	case p.service == nil:
		err = p.createService(ctx)
	case !p.madeService():
		return p.stop(p.nameTaken())
	case p.service.DeletionTimestamp != nil:
		p.problem(terminating(p.service))
	case !upToDate():
		var patched *corev1.Service

		if patched, err = p.kube.Services.Patch(ctx, p.service, apiserver.APIServerService(p.provider, p.status.Claim, p.service)); err == nil {
			p.service = patched
		}
	}

	if isStale(err) {
		return err
	} else if err != nil {
		p.problem(p.kubeProblem(err))
	}

	if !p.madeService() {
		return errStop
	}

	return nil
}

// createService takes the Service back if another instance has meanwhile released the set, as nothing would entitle us to delete it later.
func (p *apiServerPass) createService(ctx context.Context) error {
	created, err := p.kube.Services.Create(ctx, apiserver.APIServerService(p.provider, p.status.Claim, nil))
	if err != nil {
		return err
	}

	p.service = created

	if live, listErr := p.liveRequests(ctx, p.omni); listErr != nil || len(live) > 0 {
		return nil //nolint:nilerr // the Service is there, and in doubt it stays
	}

	if err = p.rereadService(ctx); err == nil && p.madeService() {
		_, err = p.kube.Services.Delete(ctx, p.service)
	}

	if err != nil {
		return err
	}

	return errStale
}

func (p *apiServerPass) rereadService(ctx context.Context) error {
	svc, err := p.kube.Services.Get(ctx, resources.APIServerServiceName(p.set))
	if err == nil {
		p.service = svc
	}

	return err
}

// findAddresses works out where clients connect, and which names the certificates need for that.
func (p *apiServerPass) findAddresses(ctx context.Context) error {
	found := p.chooseAddresses()

	// A new name restarts the API servers, and the cache may be behind what another instance has seen.
	if len(p.status.Hosts) > 0 && !slices.Equal(found.Hosts, p.status.Hosts) {
		if err := p.rereadService(ctx); err != nil {
			p.problem(p.kubeProblem(err))

			return nil
		} else if !p.madeService() {
			return errStale
		}

		found = p.chooseAddresses()
	}

	p.status.Hosts, p.status.Endpoints, p.status.CertificateNames, p.status.Claim.Assigned = found.Hosts, found.Endpoints, found.Names, found.Assigned
	p.problem(found.Problem)

	return nil
}

func (p *apiServerPass) chooseAddresses() apiserver.APIServerAddresses {
	network := service.Network{Service: p.service, Warning: p.cache.Warning(p.service)}

	for _, problem := range p.before.Problems {
		if network.Warning == "" {
			network.Warning = service.QuotedWarning(problem)
		}
	}

	return apiserver.ChooseAPIServerAddresses(p.status.Claim, p.status.Hosts, network)
}

// kubeProblem words a failed call, and has it retried.
func (p *apiServerPass) kubeProblem(err error) resources.Condition {
	if errors.Is(err, errNoKubernetes) {
		return resources.ReasonKubernetesNotConfigured.Because("this set has a Service, but no Kubernetes cluster is configured")
	}

	p.retry = fmt.Errorf("kubernetes: %w", err)

	if kube.IsRefusal(err) {
		return resources.ReasonServiceRejected.Because("Kubernetes says: %v", err)
	}

	p.waker.Await(topicKubernetes, p.set)

	return resources.ReasonKubernetesUnavailable.Because("the host cluster's API server did not answer; the log has the error")
}
