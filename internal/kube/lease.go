// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// defaultLeaseDuration is that of Kubernetes's own controllers, as are the shares of it: 10 s to renew, and 2 s between tries.
	defaultLeaseDuration = 15 * time.Second
	// releaseTimeout keeps an API server that is away from holding up a stop.
	releaseTimeout = 5 * time.Second
)

// LeaseName returns the name of the Lease that the replicas of one provider compete for.
func LeaseName(provider resources.Provider) string {
	return "omni-" + resources.ServiceName(string(provider))
}

// Election is one replica's part in a leader election.
type Election struct {
	Config *rest.Config
	// Lead runs while this replica is the leader, and again each time that it is re-elected.
	Lead func(context.Context) error
	// OnAccess is called after each use of the Lease, with what keeps this replica from taking it, other than a rival.
	OnAccess  func(error)
	Namespace string
	Provider  resources.Provider
	// LeaseDuration is a whole number of seconds, or zero for the default.
	LeaseDuration time.Duration
}

// Run competes until the context ends or Lead fails. The Lease is given up only once Lead has returned.
func (e Election) Run(ctx context.Context) error {
	duration := cmp.Or(e.LeaseDuration, defaultLeaseDuration)

	config := rest.CopyConfig(e.Config)
	config.UserAgent, config.Timeout = component, duration/3

	client, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("failed to create the Kubernetes client: %w", err)
	}

	host, _ := os.Hostname() //nolint:errcheck // it only makes the identity readable

	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: e.Namespace, Name: LeaseName(e.Provider)},
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
		Client:     client,
	}

	// Not ReleaseOnCancel: a leader that has lost Kubernetes would go on leading while it tries to release, past the end of its lease.
	defer release(context.WithoutCancel(ctx), lock)

	for ctx.Err() == nil {
		if err = e.term(ctx, &observedLock{Interface: lock, onAccess: e.OnAccess}, duration); err != nil {
			return err
		}
	}

	return nil
}

// term waits to be elected, and leads until the Lease is lost.
func (e Election) term(ctx context.Context, lock resourcelock.Interface, duration time.Duration) error {
	elected := make(chan context.Context, 1)

	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: duration, RenewDeadline: duration * 2 / 3, RetryPeriod: duration * 2 / 15,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { elected <- leading },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}

	var wg sync.WaitGroup

	defer wg.Wait()

	// The Lease is renewed for as long as Lead takes to stop.
	campaign, endCampaign := context.WithCancel(context.WithoutCancel(ctx))
	defer endCampaign()

	wg.Go(func() { elector.Run(campaign) })

	select {
	case <-ctx.Done():
		return nil
	case leading := <-elected:
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(leading, cancel)()

		return e.Lead(ctx)
	}
}

// release gives the Lease up if this replica holds it, so that a standby takes it at its next look.
func release(ctx context.Context, lock resourcelock.Interface) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()

	retry.RetryOnConflict(retry.DefaultRetry, func() error { //nolint:errcheck // the Lease then runs out
		record, _, err := lock.Get(ctx)
		if err != nil || record.HolderIdentity != lock.Identity() {
			return err
		}

		record.HolderIdentity = ""

		return lock.Update(ctx, *record)
	})
}

// observedLock reports each use of the Lease. It is used by one goroutine at a time.
type observedLock struct {
	resourcelock.Interface

	onAccess func(error)
	// writeErr stands until the Lease changes. A replica that may only read it would otherwise look fit to take over.
	writeErr error
	lastRead []byte
}

func (l *observedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err != nil && !apierrors.IsNotFound(err) {
		l.onAccess(fmt.Errorf("failed to read the Lease: %w", err))

		return record, raw, err
	}

	if !bytes.Equal(raw, l.lastRead) {
		l.lastRead, l.writeErr = raw, nil
	}

	l.onAccess(l.writeErr)

	return record, raw, err
}

func (l *observedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.wrote(l.Interface.Create(ctx, record))
}

func (l *observedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.wrote(l.Interface.Update(ctx, record))
}

func (l *observedLock) wrote(err error) error {
	if l.writeErr = nil; err != nil && !IsRace(err) {
		l.writeErr = fmt.Errorf("failed to write the Lease: %w", err)
	}

	l.onAccess(l.writeErr)

	return err
}
