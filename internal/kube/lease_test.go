// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// oneLook has the elector look at the Lease once, so that only the watch can bring about a takeover.
var oneLook = leaseTiming{duration: 3 * time.Hour, renewDeadline: 2 * time.Hour, retryPeriod: time.Hour}

type replica struct {
	stop            func()
	looked, leading atomic.Bool
}

func startReplica(t *testing.T, config *rest.Config, provider resources.Provider) *replica {
	r := &replica{}
	election := Election{
		Config: config, Namespace: metav1.NamespaceDefault, Provider: provider,
		OnAccess: func(error) { r.looked.Store(true) },
		Lead: func(ctx context.Context) error {
			r.leading.Store(true)
			<-ctx.Done()
			r.leading.Store(false)

			return nil
		},
	}

	var running sync.WaitGroup

	ctx, cancel := context.WithCancel(t.Context())
	r.stop = func() {
		cancel()
		running.Wait()
	}

	running.Go(func() { assert.NoError(t, election.run(ctx, oneLook)) })
	t.Cleanup(r.stop)

	return r
}

func waitFor(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 10*time.Millisecond, what)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// through returns a config whose calls pass a hook.
func through(config *rest.Config, hook func(*http.Request, http.RoundTripper) (*http.Response, error)) *rest.Config {
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) { return hook(r, next) })
	})

	return config
}

func TestAStandbyWaitsExactlyTheLeaseTime(t *testing.T) {
	for seconds, want := range map[int32]time.Duration{15: 15 * time.Second, 2: 2 * time.Second, 0: time.Second} {
		assert.Equal(t, want, leaseTime(recordOf(&coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{LeaseDurationSeconds: &seconds}})))
	}
}

func TestElection(t *testing.T) {
	server, err := kubeserver.Start(t.Context(), kubeserver.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Stop()) })

	leases := server.Client().CoordinationV1().Leases(metav1.NamespaceDefault)

	current := func(t *testing.T, provider resources.Provider) *coordinationv1.Lease {
		lease, err := leases.Get(t.Context(), LeaseName(provider), metav1.GetOptions{})
		require.NoError(t, err)

		return lease
	}

	heldByRival := func(t *testing.T, provider resources.Provider) *coordinationv1.Lease {
		lease, err := leases.Create(t.Context(), &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: LeaseName(provider)},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("rival"), LeaseDurationSeconds: new(int32(2)), RenewTime: new(metav1.NowMicro())},
		}, metav1.CreateOptions{})
		require.NoError(t, err)

		return lease
	}

	t.Run("a clean stop is followed without another look", func(t *testing.T) {
		leader := startReplica(t, server.RESTConfig(), "clean")
		waitFor(t, "a leader", leader.leading.Load)

		standby := startReplica(t, server.RESTConfig(), "clean")
		waitFor(t, "the standby's one look", standby.looked.Load)
		assert.False(t, standby.leading.Load())

		leader.stop()
		waitFor(t, "the takeover", standby.leading.Load)
	})

	t.Run("a dead leader is followed without another look, and not before its lease has run out", func(t *testing.T) {
		renewed := heldByRival(t, "dead").Spec.RenewTime.Time

		waitFor(t, "the takeover", startReplica(t, server.RESTConfig(), "dead").leading.Load)
		assert.GreaterOrEqual(t, current(t, "dead").Spec.AcquireTime.Sub(renewed), 2*time.Second)
	})

	t.Run("a renewal that the standby has not seen keeps the leader in place", func(t *testing.T) {
		lease := heldByRival(t, "late")
		lease.Spec.LeaseDurationSeconds = new(int32(3600))

		var answer atomic.Int32

		standby := startReplica(t, through(server.RESTConfig(), func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if r.Method != http.MethodPut {
				return next.RoundTrip(r)
			}

			_, err := leases.Update(r.Context(), lease, metav1.UpdateOptions{})
			assert.NoError(t, err)

			response, err := next.RoundTrip(r)
			if err == nil {
				answer.Store(int32(response.StatusCode))
			}

			return response, err
		}), "late")

		waitFor(t, "the attempt to release", func() bool { return answer.Load() != 0 })
		standby.stop()

		assert.EqualValues(t, http.StatusConflict, answer.Load())
		assert.Equal(t, "rival", recordOf(current(t, "late")).HolderIdentity)
	})
}
