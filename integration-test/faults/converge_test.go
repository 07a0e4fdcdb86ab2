// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// convergeTimeout covers the longest back-off of COSI's queue or of an informer, each up to 90 seconds.
	convergeTimeout = 2 * harness.Timeout
	restTime        = 2 * time.Second
)

// converge waits until all is as it should be, and has stayed so for a while without a write.
func (w *world) converge() {
	deadline := time.Now().Add(convergeTimeout)
	writes, since := w.check.writeCount(), time.Now()

	for time.Since(since) < restTime {
		w.supervise()
		w.playLoadBalancer()
		w.cleanUpLateServices()
		w.failOnViolation()

		err := w.look().difference()

		if !w.allHaveNewestConfig() {
			err = errors.New("an instance has not reloaded")
		}

		if now := w.check.writeCount(); err == nil && now != writes {
			writes, err = now, fmt.Errorf("the writes go on, and number %d", now)
		}

		if err != nil {
			since = time.Now()

			if since.After(deadline) {
				w.check.violate("no convergence: %v", err)
			}
		}

		time.Sleep(200 * time.Millisecond)
	}
}

// cleanUpLateServices does what an operator would with `cleanup`, for the leftover that the design allows: a Service
// that an instance created after another had released the machine or the set, and did not take back before it ended or reloaded.
func (w *world) cleanUpLateServices() {
	var late, lateSets, refilled []string

	w.check.mu.Lock()

	for id, m := range w.check.machines {
		if w.check.hasForgotten(m.lateCreator, m.createdLate) {
			late = append(late, id)
		}
	}

	for pool, set := range w.check.sets {
		if w.check.hasForgotten(set.lateCreator, set.createdLate) {
			lateSets = append(lateSets, pool)
		} else if !set.refilled.IsZero() {
			refilled = append(refilled, pool)
		}
	}

	w.check.mu.Unlock()

	remove := func(name string) {
		if w.services.Delete(w.t.Context(), name, metav1.DeleteOptions{}) == nil {
			w.changes.add("orphaned Service cleaned up", 1)
		}
	}

	for _, pool := range lateSets {
		if endpoint := w.apiServerEndpoint(pool); endpoint == nil || endpoint.Service == "" {
			remove(apiServiceOf(pool))
		}
	}

	// Nor is a set's Service taken back once the set has a new machine. Its endpoint then asks for this.
	for _, pool := range refilled {
		if w.setSays(pool, resources.ReasonServiceNameTaken)() {
			remove(apiServiceOf(pool))
		}
	}

	for _, id := range late {
		if !slices.ContainsFunc(w.Exposures(), func(exposure *resources.KubeSpanExposure) bool { return exposure.Metadata().ID() == id }) {
			remove(resources.ServiceName(id))
		}
	}
}

// hasForgotten reports whether a process, if there is one, has ended or reloaded since it sent a write that arrived at the given time.
func (c *checker) hasForgotten(process *harness.Process, arrived time.Time) bool {
	return process != nil && (!process.Running() || c.reloads[process].After(arrived.Add(-maxCallDelay)))
}

// restartQuietly requires new processes to find nothing to do, which also shows that the old ones had left nothing undone.
func (w *world) restartQuietly() {
	if w.waitsForAGoneMachine() {
		w.restart()
		w.converge()
	}

	writes := w.check.writeCount()

	w.restart()
	time.Sleep(restTime)

	if more := w.check.writeCount() - writes; more > 0 {
		w.check.violate("a restart at rest made %d writes", more)
	}

	w.failOnViolation()
	require.NoError(w.t, w.look().difference())
}

func (w *world) restart() {
	for _, i := range w.instances {
		w.stop(i)

		i.wanted = true
	}

	w.supervise()

	for _, i := range w.instances {
		w.WaitTrue("the restart of "+i.name, i.atWork)
	}
}

// waitsForAGoneMachine reports a machine whose turn to withdraw comes with a restart: the record of the last turn has gone with its machine.
func (w *world) waitsForAGoneMachine() bool {
	exposures := xslices.Map(w.Exposures(), (*resources.KubeSpanExposure).TypedSpec)

	return slices.ContainsFunc(exposures, func(waiting *resources.KubeSpanExposureSpec) bool {
		return len(waiting.Retired) > keptRetired && !slices.ContainsFunc(exposures, func(other *resources.KubeSpanExposureSpec) bool {
			return other.MachineSet == waiting.MachineSet && other.WithdrawnAt.After(waiting.WithdrawnAt)
		})
	})
}
