// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
)

// releaseTimeout keeps an API server that is away from holding up a stop.
const releaseTimeout = 5 * time.Second

// vacancy tells a standby the moment that the Lease comes free. client-go's elector only looks now and then, and so is seconds late.
// Where the watch fails, those looks remain.
type vacancy struct {
	api      typedcoordinationv1.LeaseInterface
	informer *informer[*coordinationv1.Lease]
	changed  chan struct{}
	// opened gets a signal each time that the Lease is seen to have no holder.
	opened chan struct{}

	namespace, name, identity string
}

func newVacancy(api typedcoordinationv1.LeaseInterface, key metav1.ObjectMeta, identity string) (*vacancy, error) {
	v := &vacancy{api: api, changed: make(chan struct{}, 1), opened: make(chan struct{}, 1), namespace: key.Namespace, name: key.Name, identity: identity}

	var err error

	v.informer, err = newInformer(api, &coordinationv1.Lease{}, informerOptions[*coordinationv1.Lease]{
		kind:          "the Lease",
		fieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, key.Name).String(),
		onHealth:      func() {},
		onChange:      func(_, _ *coordinationv1.Lease) { signal(v.changed) },
	})

	return v, err
}

// watch releases a rival's Lease once it has run out. Like the elector, it counts from when it saw the renewal, and trusts no other clock.
func (v *vacancy) watch(ctx context.Context) {
	var wg sync.WaitGroup

	defer wg.Wait()

	wg.Go(func() { v.informer.shared.RunWithContext(ctx) })
	cache.WaitForCacheSync(ctx.Done(), v.informer.shared.HasSynced)

	for ctx.Err() == nil {
		var runOut <-chan time.Time

		lease := v.informer.get(v.namespace, v.name)

		switch record := recordOf(lease); record.HolderIdentity {
		case "":
			signal(v.opened)
		case v.identity:
		default:
			runOut = time.After(leaseTime(record))
		}

		select {
		case <-ctx.Done():
		case <-v.changed:
		case <-runOut:
			v.release(ctx, lease) //nolint:errcheck // the rival has renewed it after all, or the elector will report the same error
		}
	}
}

// resign releases the Lease if this replica holds it.
func (v *vacancy) resign(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()

	retry.RetryOnConflict(retry.DefaultRetry, func() error { //nolint:errcheck // the Lease then runs out
		lease, err := v.api.Get(ctx, v.name, metav1.GetOptions{})
		if err != nil || recordOf(lease).HolderIdentity != v.identity {
			return err
		}

		return v.release(ctx, lease)
	})
}

// release fails if the Lease has changed since it was read, so a watch that lags never unseats a live leader.
func (v *vacancy) release(ctx context.Context, lease *coordinationv1.Lease) error {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()

	lease = lease.DeepCopy()
	lease.Spec.HolderIdentity = nil

	_, err := v.api.Update(ctx, lease, metav1.UpdateOptions{})

	return err
}

// leaseTime is how long a rival's Lease is left alone. It is never zero, as a Lease that names no time would be released without pause.
func leaseTime(record resourcelock.LeaderElectionRecord) time.Duration {
	return time.Duration(max(record.LeaseDurationSeconds, 1)) * time.Second
}

func recordOf(lease *coordinationv1.Lease) resourcelock.LeaderElectionRecord {
	if lease == nil {
		return resourcelock.LeaderElectionRecord{}
	}

	return *resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
}

// signal never blocks: one signal that waits stands for all.
func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}
