// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package installation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Site is what an installation is started with.
type Site struct {
	Omni state.State
	// Kube may be nil.
	Kube     *kube.Client
	Provider resources.Provider
	// TakeOverFrom names the installation that the user means to replace.
	TakeOverFrom string
}

// ErrKubernetes marks a failure that is not Omni's.
var ErrKubernetes = errors.New("failed to watch Kubernetes")

// Observe writes nothing.
func (s Site) Observe(ctx context.Context) (Observed, error) {
	var (
		o   = Observed{TakeOverFrom: s.TakeOverFrom}
		err error
	)

	if s.Kube != nil {
		o.Here.Namespace = s.Kube.Namespace

		if o.Here.Host, err = s.Kube.ClusterID(ctx); err != nil {
			return o, fmt.Errorf("%w: %w", ErrKubernetes, err)
		}
	}

	if o.Status, err = s.readStatus(ctx); err != nil {
		return o, err
	}

	isHere := o.Here.matches(o.stored())

	// An ordinary restart.
	if isHere && (o.hostsKnown() || s.Kube == nil) {
		return o, nil
	}

	if o.Status != nil && !isHere {
		if o.Now, err = omnistate.ReadClock(ctx, s.Omni); err != nil {
			return o, fmt.Errorf("cannot read the time: %w", err)
		}
	}

	if o.Services, err = s.recordedServices(ctx); err != nil || o.hostsKnown() || len(o.liveIn(o.Here.Namespace)) == 0 {
		return o, err
	}

	return o, s.find(ctx, o.Services)
}

func (s Site) readStatus(ctx context.Context) (*resources.ControllerStatus, error) {
	status, err := omnistate.Find(ctx, s.Omni, resources.NewControllerStatus(s.Provider))
	if err != nil {
		return nil, fmt.Errorf("cannot read the ControllerStatus: %w", err)
	}

	return status, nil
}

func (s Site) recordedServices(ctx context.Context) ([]Service, error) {
	listing, listed := context.WithCancel(ctx)
	defer listed()

	var (
		services []Service
		complete bool
	)

	add := func(recorded string, backends int) {
		if namespace, name, ok := strings.Cut(recorded, "/"); ok {
			services = append(services, Service{Namespace: namespace, Name: name, Live: backends > 0})
		}
	}

	kinds := []resource.Kind{resources.NewKubeSpanExposure(s.Provider, "").Metadata(), resources.NewAPIServerEndpoint(s.Provider, "").Metadata()}

	err := omnistate.Follow(listing, s.Omni, kinds, func(event state.Event) {
		switch res := event.Resource.(type) {
		case *resources.KubeSpanExposure:
			add(res.TypedSpec().Service, len(res.TypedSpec().Backends))
		case *resources.APIServerEndpoint:
			add(res.TypedSpec().Service, len(res.TypedSpec().Backends))
		}
	}, func() {
		complete = true

		listed()
	})
	if !complete {
		return nil, err
	}

	// Messages name the first.
	slices.SortFunc(services, func(a, b Service) int { return strings.Compare(a.Name, b.Name) })

	return services, nil
}

func (s Site) find(ctx context.Context, services []Service) error {
	all, err := s.Kube.ListServices(ctx, "")
	if err != nil {
		return fmt.Errorf("%w: %w", ErrKubernetes, err)
	}

	names := map[string]bool{}
	for _, service := range all {
		names[service.Name] = true
	}

	for i, service := range services {
		services[i].Found = service.Namespace == s.Kube.Namespace && names[service.Name]
	}

	return nil
}
