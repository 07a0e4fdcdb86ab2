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

// shortLease has the elector look at the Lease several times a second.
const shortLease = 3 * time.Second

type replica struct {
	stop    func()
	looks   atomic.Int32
	leading atomic.Bool
	// cutOff makes its calls hang, as when packets to Kubernetes are dropped.
	cutOff atomic.Bool
}

func startReplica(t *testing.T, config *rest.Config, provider resources.Provider, lease time.Duration) *replica {
	r := &replica{}

	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if r.cutOff.Load() {
				<-request.Context().Done()

				return nil, request.Context().Err()
			}

			return next.RoundTrip(request)
		})
	})

	election := Election{
		Config: config, Namespace: metav1.NamespaceDefault, Provider: provider, LeaseDuration: lease,
		OnAccess: func(error) { r.looks.Add(1) },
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

	running.Go(func() { assert.NoError(t, election.Run(ctx)) })
	t.Cleanup(r.stop)

	return r
}

func waitFor(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 10*time.Millisecond, what)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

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

	t.Run("a clean stop hands over without waiting for the lease to run out", func(t *testing.T) {
		t.Parallel()

		leader := startReplica(t, server.RESTConfig(), "clean", time.Hour)
		waitFor(t, "a leader", leader.leading.Load)

		standby := startReplica(t, server.RESTConfig(), "clean", shortLease)
		waitFor(t, "the standby's second look", func() bool { return standby.looks.Load() > 1 })
		assert.False(t, standby.leading.Load())

		leader.stop()
		waitFor(t, "the takeover", standby.leading.Load)
	})

	t.Run("a standby that stops leaves the leader's Lease alone", func(t *testing.T) {
		t.Parallel()

		waitFor(t, "a leader", startReplica(t, server.RESTConfig(), "standby", time.Hour).leading.Load)

		standby, holder := startReplica(t, server.RESTConfig(), "standby", shortLease), current(t, "standby").Spec.HolderIdentity
		waitFor(t, "the standby's look", func() bool { return standby.looks.Load() > 0 })
		standby.stop()

		assert.Equal(t, holder, current(t, "standby").Spec.HolderIdentity)
	})

	t.Run("a dead leader is followed once its lease has run out", func(t *testing.T) {
		t.Parallel()

		dead, err := leases.Create(t.Context(), &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: LeaseName("dead")},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("rival"), LeaseDurationSeconds: new(int32(2)), RenewTime: new(metav1.NowMicro())},
		}, metav1.CreateOptions{})
		require.NoError(t, err)

		waitFor(t, "the takeover", startReplica(t, server.RESTConfig(), "dead", shortLease).leading.Load)
		assert.GreaterOrEqual(t, current(t, "dead").Spec.AcquireTime.Sub(dead.Spec.RenewTime.Time), 2*time.Second)
	})

	t.Run("a leader that loses Kubernetes stops before another starts, and competes again", func(t *testing.T) {
		t.Parallel()

		// The leader stops a fifth of the lease before its end, which must outlast the pauses of a busy machine.
		leader := startReplica(t, server.RESTConfig(), "cut-off", 2*shortLease)
		waitFor(t, "a leader", leader.leading.Load)

		standby := startReplica(t, server.RESTConfig(), "cut-off", shortLease)
		leader.cutOff.Store(true)

		waitFor(t, "the takeover", standby.leading.Load)
		assert.False(t, leader.leading.Load())

		leader.cutOff.Store(false)
		standby.stop()
		waitFor(t, "the first leader's return", leader.leading.Load)
	})
}
