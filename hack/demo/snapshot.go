// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// snapshot is what Omni and Kubernetes hold for the machines.
type snapshot struct {
	exposures []*resources.KubeSpanExposure
	services  []corev1.Service
	patches   []patch
	claims    int
}

type patch struct{ id, text string }

func (n *snapshot) String() string {
	return fmt.Sprintf("%d exposures, %d claimed ports, %d Services, %d patches", len(n.exposures), n.claims, len(n.services), len(n.patches))
}

// await waits until exactly so many machines are announced, and nothing else is there.
func (s *stage) await(ctx context.Context, count int) (*snapshot, error) {
	now := &snapshot{}

	unfinished := func(exposure *resources.KubeSpanExposure) bool {
		spec := exposure.TypedSpec()

		// A first patch may have the cluster IP alone.
		return spec.Phase != resources.PhaseAnnounced || len(spec.Backends) == 0 ||
			!slices.ContainsFunc(now.patches, func(p patch) bool { return strings.Contains(p.text, spec.Endpoints[0].String()) })
	}

	err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		if err := s.controller.Err(); err != nil {
			return false, err
		}

		if err := s.read(ctx, now); err != nil {
			return false, err
		}

		return len(now.exposures) == count && now.claims == count && len(now.services) == count && len(now.patches) == count &&
			!slices.ContainsFunc(now.exposures, unfinished), nil
	})
	if err != nil {
		return nil, fmt.Errorf("waiting for %d announced machines, with %s: %w", count, now, err)
	}

	return now, nil
}

// read takes the exposures first, so that what they report is true of the Services and patches read after them.
func (s *stage) read(ctx context.Context, into *snapshot) error {
	exposures, err := safe.StateList[*resources.KubeSpanExposure](ctx, s.omni.State(), resources.NewKubeSpanExposure(provider, "").Metadata())
	if err != nil {
		return err
	}

	claims, err := s.omni.State().List(ctx, resources.NewAllocatedEndpoint(provider, "").Metadata())
	if err != nil {
		return err
	}

	services, err := s.kube.Client().CoreV1().Services(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{LabelSelector: resources.LabelOwner})
	if err != nil {
		return err
	}

	patches, err := safe.StateListAll[*omni.ConfigPatch](ctx, s.omni.State())
	if err != nil {
		return err
	}

	*into = snapshot{exposures: slices.Collect(exposures.All()), claims: len(claims.Items), services: services.Items}

	for stored := range patches.All() {
		buffer, err := stored.TypedSpec().Value.GetUncompressedData()
		if err != nil {
			return err
		}

		into.patches = append(into.patches, patch{id: stored.Metadata().ID(), text: string(buffer.Data())})

		buffer.Free()
	}

	return nil
}
