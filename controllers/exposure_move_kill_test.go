// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// runUntilWrite runs the controllers as if they died after so many writes. It reports false if the job was done by then.
func (s *liveSet) runUntilWrite(config string, writes int64, isDone func() bool) bool {
	var made atomic.Int64

	limit := func(isWrite bool, next func() error) error {
		if isWrite && made.Add(1) > writes {
			return errors.New("the process is dead")
		}

		return next()
	}

	defer s.KubeProxy.AddHook(func(call harness.KubeCall, next func() error) error {
		return limit(call.IsWrite() && !call.IsEvent(), next)
	})()
	defer s.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		return limit(call.IsWrite(), next)
	})()
	defer s.Embed(config).Stop()

	s.WaitTrue("the last write", func() bool { return made.Load() > writes || isDone() })

	return made.Load() > writes
}

func TestAMoveSurvivesAKillAfterAnyWrite(t *testing.T) {
	t.Parallel()

	const quick = "running: follow, pause: 20ms"

	stages := []struct {
		config string
		isDone func(*resources.KubeSpanExposureSpec) bool
	}{
		{poolAndRule("type: NodePort, advertise: 198.51.100.1, hairpin: true", quick), func(spec *resources.KubeSpanExposureSpec) bool {
			return len(spec.Endpoints) > 0 && spec.Endpoints[0].Addr().String() == "198.51.100.1"
		}},
		{poolAndRule(sharedAt(newAddress), quick), func(spec *resources.KubeSpanExposureSpec) bool {
			return fmt.Sprint(spec.Endpoints) == "["+newAddress+":52000]"
		}},
		{poolAndRule(sharedAt(newAddress), "expose: false, "+quick), func(spec *resources.KubeSpanExposureSpec) bool {
			return spec.Phase == resources.PhaseReleased && len(spec.Claims) == 0
		}},
	}

	for writes, killed := int64(1), true; killed; writes++ {
		killed = false

		require.True(t, t.Run(fmt.Sprint(writes), func(t *testing.T) {
			env := harness.NewStandIn(t)
			s := startSet(t, env, 1, env.Embed(poolAndRule(sharedAt(oldAddress), "")))
			id := s.ids[0]
			first := s.services[id]

			for i, stage := range stages {
				isDone := func() bool {
					for _, service := range s.Services() {
						if i == 1 && service.Spec.Type == corev1.ServiceTypeLoadBalancer && len(service.Status.LoadBalancer.Ingress) == 0 {
							s.SetIngress(id, newAddress)
						}
					}

					spec := s.WaitExposure(id).TypedSpec()

					return stage.isDone(spec) && isAtRest(spec)
				}

				s.instance.Stop()
				killed = s.runUntilWrite(stage.config, writes, isDone) || killed
				s.instance = s.Embed(stage.config)

				s.WaitTrue("the move", isDone)
				s.WaitGone(resources.NewMove(s.Provider, "set").Metadata())

				if i < 2 {
					assert.Equal(t, first.Spec.ClusterIP, s.WaitService(id).Spec.ClusterIP)
					assert.Contains(t, s.WaitPatch(id), oldAddress+":52000")
					assert.Contains(t, s.WaitPatch(id), hidingFilter)
					assert.Len(t, s.Claims(id), 2)
				}
			}

			assert.Empty(t, s.Claims())
			assert.Empty(t, s.Services())
			assert.Contains(t, s.WaitAnnounced(id), "enabled: true")
		}))
	}
}

func TestAReleaseThatIsCutShortCanBeUndoneIntoAnotherPool(t *testing.T) {
	t.Parallel()

	for writes, killed := int64(1), true; killed; writes++ {
		require.True(t, t.Run(fmt.Sprint(writes), func(t *testing.T) {
			env := harness.NewStandIn(t)
			s := startSet(t, env, 1, env.Embed(poolAndRule(sharedAt(oldAddress), "")))
			id := s.ids[0]

			s.instance.Stop()
			killed = s.runUntilWrite(poolAndRule(sharedAt(oldAddress), "expose: false, running: follow, pause: 20ms"), writes, func() bool {
				spec := s.WaitExposure(id).TypedSpec()

				return spec.Phase == resources.PhaseReleased && isAtRest(spec)
			})

			s.Embed(poolAndRule("type: NodePort, advertise: 198.51.100.1", "running: follow, pause: 20ms"))
			s.WaitExposure(id, isAtRest, func(spec *resources.KubeSpanExposureSpec) bool {
				return len(spec.Endpoints) > 0 && spec.Endpoints[0].Addr().String() == "198.51.100.1"
			})
			s.WaitGone(resources.NewMove(s.Provider, "set").Metadata())
		}))
	}
}
