// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"bytes"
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

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// leaseTiming is a parameter so that a test can rule out the elector's own looks at the Lease.
type leaseTiming struct {
	duration, renewDeadline, retryPeriod time.Duration
}

// usualTiming is that of Kubernetes's own controllers.
var usualTiming = leaseTiming{duration: 15 * time.Second, renewDeadline: 10 * time.Second, retryPeriod: 2 * time.Second}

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
}

// Run competes until the context ends or Lead fails. The Lease is given up only once Lead has returned.
func (e Election) Run(ctx context.Context) error {
	return e.run(ctx, usualTiming)
}

func (e Election) run(ctx context.Context, timing leaseTiming) error {
	config := rest.CopyConfig(e.Config)
	config.UserAgent = component

	// The timeout would end each watch too, so the watch has a client without one.
	patient, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("failed to create the Kubernetes client: %w", err)
	}

	config.Timeout = timing.renewDeadline / 2

	client, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("failed to create the Kubernetes client: %w", err)
	}

	host, _ := os.Hostname() //nolint:errcheck // it only makes the identity readable
	key, identity := metav1.ObjectMeta{Namespace: e.Namespace, Name: LeaseName(e.Provider)}, host+"_"+string(uuid.NewUUID())

	lock := &observedLock{onAccess: e.OnAccess, Interface: &resourcelock.LeaseLock{
		LeaseMeta: key, Client: client, LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}}

	vacancy, err := newVacancy(patient.Leases(e.Namespace), key, identity)
	if err != nil {
		return err
	}

	var wg sync.WaitGroup

	defer vacancy.resign(context.WithoutCancel(ctx))
	defer wg.Wait()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	wg.Go(func() { vacancy.watch(ctx) })

	for ctx.Err() == nil {
		if err = e.term(ctx, lock, timing, vacancy.opened); err != nil {
			return err
		}
	}

	return nil
}

// term waits to be elected, and leads until the Lease is lost. It ends early if the Lease comes free, as a new elector looks at once.
func (e Election) term(ctx context.Context, lock resourcelock.Interface, timing leaseTiming, vacant <-chan struct{}) error {
	elected := make(chan context.Context, 1)

	// Not ReleaseOnCancel: a leader that has lost Kubernetes would go on leading while it tries to release, past the end of its lease.
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: timing.duration, RenewDeadline: timing.renewDeadline, RetryPeriod: timing.retryPeriod,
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
	case <-vacant:
		return nil
	case leading := <-elected:
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(leading, cancel)()

		return e.Lead(ctx)
	}
}

// observedLock is used by one goroutine at a time.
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
