// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers

import (
	"context"
	"fmt"

	"github.com/cosi-project/runtime/pkg/state"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// release removes the Service and then the resource, once Omni itself says that the set has no machine.
func (p *apiServerPass) release(ctx context.Context) error {
	// Without the resource, this may be a wrong or an empty Omni, and the set alive in another.
	if p.stored == nil {
		p.stopProbing()

		return p.noteOrphan(ctx)
	}

	if live, err := p.liveRequests(ctx, p.omni); err != nil {
		return err
	} else if len(live) > 0 {
		return errStale
	}

	p.stopProbing()

	p.status = p.before.DeepCopy()
	p.status.Phase, p.status.Warnings, p.status.Backends, p.status.ManualPatch = resources.APIServerReleasing, nil, nil, ""
	p.status.Problems = nil

	if elsewhere := p.serviceElsewhere(); elsewhere.Reason != "" {
		p.status.Backends = p.before.Backends
		p.problem(elsewhere)

		return p.save(ctx)
	}

	// This write fails the next one of any instance that still takes the set for live.
	if p.before.Phase != resources.APIServerReleasing {
		if err := p.save(ctx); err != nil {
			return err
		}
	}

	if err := p.removeService(ctx); isStale(err) {
		return err
	} else if err != nil {
		p.problem(p.kubeProblem(err))
	}

	if len(p.status.Problems) > 0 {
		return p.save(ctx)
	}

	return p.destroy(ctx)
}

func (p *apiServerPass) destroy(ctx context.Context) error {
	if p.stored == nil {
		return nil
	}

	if err := p.runtime.Destroy(ctx, p.stored.Metadata()); err != nil && !state.IsNotFoundError(err) {
		return fmt.Errorf("failed to remove the API server endpoint: %w", err)
	}

	p.log().Info("API server endpoint released")

	return nil
}

// removeService notes a problem while the Service is still there.
func (p *apiServerPass) removeService(ctx context.Context) error {
	switch {
	case p.status.Service == "":
		return nil
	case p.kube == nil:
		return errNoKubernetes
	}

	if err := p.rereadService(ctx); err != nil {
		return err
	}

	if err := p.removeSlicesOf(ctx, resources.APIServerServiceName(p.set)); err != nil || !p.madeService() {
		return err
	}

	gone, err := p.kube.Services.Delete(ctx, p.service)
	if err == nil && !gone {
		p.problem(terminating(p.service))
	}

	return err
}

// noteOrphan reports a Service of ours of which this Omni knows nothing. It stays until `cleanup`.
func (p *apiServerPass) noteOrphan(ctx context.Context) error {
	// The caches may only be behind a release or another instance.
	if p.service != nil {
		if live, err := p.liveRequests(ctx, p.omni); err != nil || len(live) > 0 {
			return err
		}

		if err := p.rereadService(ctx); err != nil {
			return err
		}
	}

	if !p.madeService() || p.service.DeletionTimestamp != nil {
		p.orphans.Delete(p.set)
	} else if _, reported := p.orphans.LoadOrStore(p.set, struct{}{}); !reported {
		p.log().Warn("orphaned Service: this Omni knows nothing of its machine set, so it is left alone; "+
			"check the Omni endpoint and the provider ID, and if both are right, delete it with kubectl", zap.String("service", p.service.Name))
	}

	return nil
}
