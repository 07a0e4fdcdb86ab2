// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// This file has what the API server endpoint adds: the changes, the checks of each write, and what must hold at rest.

func apiServiceOf(pool string) string {
	return resources.APIServerServiceName(setOf(pool))
}

// apiServerEndpoint returns nil if the pool's set has none.
func (w *world) apiServerEndpoint(pool string) *resources.APIServerEndpointSpec {
	endpoint, err := safe.StateGet[*resources.APIServerEndpoint](w.t.Context(), w.State, resources.NewAPIServerEndpoint(w.Provider, setOf(pool)).Metadata())
	if state.IsNotFoundError(err) {
		return nil
	}

	require.NoError(w.t, err)

	return endpoint.TypedSpec()
}

func reasonsOfSet(spec *resources.APIServerEndpointSpec) []resources.Reason {
	if spec == nil {
		return nil
	}

	return xslices.Map(slices.Concat(spec.Problems, spec.Warnings), func(condition resources.Condition) resources.Reason { return condition.Reason })
}

func (w *world) disturbAPIService() bool {
	name, address := apiServiceOf(pick(w.rng, controlPlanes...)), pick(w.rng, "", w.newAddress())

	return pick(w.rng,
		func() bool { return w.moveTo(name, address) },
		func() bool { return w.moveTo(name, address) },
		func() bool { return w.editService(name, changeTargetPort, w.services.Update) },
		func() bool {
			return w.editService(name, func(service *corev1.Service) { service.Spec.LoadBalancerSourceRanges = nil }, w.services.Update)
		},
		func() bool { return w.services.Delete(w.t.Context(), name, metav1.DeleteOptions{}) == nil },
	)()
}

// machineSet is what the checker knows of a set with an API server endpoint.
type machineSet struct {
	// refilled is when it last got a machine after it had lost all.
	refilled time.Time
	// lateCreator made the Service when a release may have begun.
	lateCreator   *harness.Process
	createdLate   time.Time
	live, emptied bool
}

// mayBeEmpty reports whether a write that arrives now can have been decided while the set had no machine.
func (s *machineSet) mayBeEmpty() bool {
	return !s.live || time.Since(s.refilled) < lateness
}

func (c *checker) observeMembers(pool string) {
	set := c.sets[pool]
	if set == nil {
		return
	}

	live := false

	for id, m := range c.machines {
		live = live || (m.live && poolOf(id) == pool)
	}

	if live && !set.live && set.emptied {
		set.refilled = time.Now()
	}

	set.live, set.emptied = live, set.emptied || (set.live && !live)
}

// isInUse reports whether a Service or an EndpointSlice is that of a set which has machines.
func (c *checker) isInUse(name string) bool {
	return slices.ContainsFunc(controlPlanes, func(pool string) bool {
		return strings.HasPrefix(name, apiServiceOf(pool)) && !c.sets[pool].mayBeEmpty()
	})
}

func (c *checker) observeAPIServiceCreation(from sender, name string) {
	for pool, set := range c.sets {
		if name != apiServiceOf(pool) {
			continue
		}

		if set.lateCreator = nil; set.mayBeEmpty() {
			set.lateCreator, set.createdLate = from.process, time.Now()
		}
	}
}

func (c *checker) observeAPIServerEndpoint(endpoint *resources.APIServerEndpoint, gone bool) {
	id, spec := endpoint.Metadata().ID(), endpoint.TypedSpec()
	c.noteLocked("API server endpoint %s gone=%t %s %v %q %v", id, gone, spec.Phase, reasonsOfSet(spec), spec.Service, spec.Hosts)

	if spec.Phase == resources.APIServerReleasing && !c.sets[poolOf(id)].mayBeEmpty() {
		c.violateLocked("the API server endpoint of %s is being released while the set has machines", id)
	}
}

// observeCertificatePatch holds invariant 9 for names. Each write restarts an API server, so one that adds no name is a write too many.
func (c *checker) observeCertificatePatch(id string, request *infra.ConfigPatchRequest, gone bool) {
	m := c.machine(id)

	var names []string

	if !gone && request.Metadata().Phase() == resource.PhaseRunning {
		names = c.readPatch(request, id, m.talos).names
	}

	c.noteLocked("certificate of %s gone=%t %v", id, gone, names)

	switch withdrawn := step.Without(m.names, names); {
	case !m.live || slices.Equal(m.names, names):
	case len(withdrawn) > 0 && len(names) <= keptRetired:
		c.violateLocked("the certificate of %s lost the names %v", id, withdrawn)
	case len(step.Without(names, m.names)) == 0:
		c.violateLocked("the certificate of %s was patched with no new name: %v", id, names)
	}

	m.names = names
}

func (v view) apiServerDifference(pool string) error {
	endpoint, service := v.apiServerEndpoint(pool), v.byName[apiServiceOf(pool)]
	members := xslices.Filter(v.machinesOf(pool), func(id string) bool { return v.exposures[id] != nil })

	switch empty := len(v.machinesOf(pool)) == 0; {
	case endpoint == nil && service == nil && (empty || pool == v.settings.unselected):
		return nil
	case empty:
		return errors.New("it has outlived the set's machines")
	case endpoint == nil || service == nil || service.DeletionTimestamp != nil:
		return errors.New("it or its Service is missing")
	case len(service.Spec.Ports) != 1 || service.Spec.Ports[0].Port != resources.APIServerPort || service.Spec.Ports[0].TargetPort.IntVal != resources.APIServerPort:
		return fmt.Errorf("its Service has the ports %v", service.Spec.Ports)
	case len(service.Spec.LoadBalancerSourceRanges) != 1 || (pool != v.settings.unselected && service.Spec.LoadBalancerSourceRanges[0] != v.settings.sourceRange):
		return fmt.Errorf("its Service has the source ranges %v", service.Spec.LoadBalancerSourceRanges)
	case !slices.Equal(endpoint.Hosts, []string{ingressOf(service)}):
		return fmt.Errorf("it has the hosts %v, and its Service %q", endpoint.Hosts, ingressOf(service))
	}

	// No pods run here.
	if reasons := step.Without(reasonsOfSet(endpoint), []resources.Reason{resources.ReasonNoAPIServer, resources.ReasonAPIServerKept}); len(reasons) > 0 {
		return fmt.Errorf("it still says %v", reasons)
	}

	for _, id := range members {
		if names := v.patches[v.Provider.APIServerPatchID(id)].names; !slices.Contains(names, ingressOf(service)) {
			return fmt.Errorf("the certificate of %s has %v, and not %s", id, names, ingressOf(service))
		}
	}

	return nil
}
