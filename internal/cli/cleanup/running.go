// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/omni-kubespan/omni-kubespan/internal/exposure"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// A running controller would expose each machine again, perhaps on another port. Three things give one away:
// its Lease, its undoing of a harmless edit, and what comes back after the removal.

func planLease(ctx context.Context, opts options) (*group, error) {
	g := &group{title: "leader election"}

	cluster, name := opts.kubernetes, kube.LeaseName(opts.provider)
	if cluster == nil {
		return g, nil
	}

	// Credentials that were made for a controller without --leader-elect may not read Leases, and then it has none.
	lease, err := cluster.Leases.Get(ctx, name)

	switch {
	case apierrors.IsForbidden(err) || (err == nil && lease == nil):
		return g, nil
	case err != nil:
		return nil, fmt.Errorf("failed to read the Lease %s: %w", name, err)
	case isHeld(lease):
		g.refuse("a controller is running: %s holds the Lease %s. Stop all its replicas; after a crash, wait %d seconds. %s",
			*lease.Spec.HolderIdentity, name, *lease.Spec.LeaseDurationSeconds, releaseInstead)
	}

	if opts.narrowed() {
		return g, nil
	}

	allowed, err := cluster.Allowed(ctx, kube.Permissions(kube.FeatureLease)[0], "delete", name)
	if err != nil {
		return nil, fmt.Errorf("failed to ask whether the Lease %s may be deleted: %w", name, err)
	}

	if !allowed {
		g.warn(nil, "these credentials may not delete the Lease: run `kubectl delete lease --namespace %s %s`.", cluster.Namespace, name)

		return g, nil
	}

	g.add("delete", "Lease", name, func(ctx context.Context) error {
		_, err := cluster.Leases.Delete(ctx, lease)
		if kube.IsRace(err) {
			return errors.New("it has been renewed, so a controller is running: stop it")
		}

		return err
	})

	return g, nil
}

func isHeld(lease *coordinationv1.Lease) bool {
	spec := lease.Spec

	return spec.HolderIdentity != nil && *spec.HolderIdentity != "" && spec.RenewTime != nil && spec.LeaseDurationSeconds != nil &&
		time.Since(spec.RenewTime.Time) < time.Duration(*spec.LeaseDurationSeconds)*time.Second
}

var errRunning = errors.New("a controller is running, so nothing was removed: stop it first. " + releaseInstead)

// probe adds a warning to one exposure, which a running controller takes off again. No other controller acts on a warning.
func probe(ctx context.Context, opts options, listed *resources.KubeSpanExposure) error {
	ctx, cancel := context.WithTimeout(ctx, opts.timeout+opts.quietPeriod)
	defer cancel()

	mark := exposure.CleanupMark
	canary := listed.DeepCopy().(*resources.KubeSpanExposure) //nolint:errcheck,forcetypeassert // a copy has the same type
	spec, md := canary.TypedSpec(), canary.Metadata()
	spec.Warnings = append(slices.DeleteFunc(spec.Warnings, func(warning resources.Condition) bool { return warning.Message == mark.Message }), mark)

	if err := writeCanary(ctx, opts.omni, canary); err != nil {
		return err
	}

	// Not a deadline, which gRPC would pass on for Omni to fail the call with.
	quiet, stop := context.WithCancel(ctx)
	defer time.AfterFunc(opts.quietPeriod, stop).Stop()

	// The watch only ends the wait early. What a broken one misses, the next write finds as a conflict.
	_, err := opts.omni.WatchFor(quiet, md, state.WithCondition(func(res resource.Resource) (bool, error) {
		return !res.Metadata().Version().Equal(md.Version()), nil
	}))

	switch {
	case err == nil:
		return errRunning
	case quiet.Err() == nil:
		return fmt.Errorf("failed to watch the exposure %s, so nothing was removed: %w", md.ID(), err)
	}

	// The exposure may be one that stays.
	spec.Warnings = spec.Warnings[:len(spec.Warnings)-1]

	return writeCanary(ctx, opts.omni, canary)
}

func writeCanary(ctx context.Context, st state.State, canary *resources.KubeSpanExposure) error {
	md := canary.Metadata()

	switch err := st.Update(ctx, canary, state.WithUpdateOwner(md.Owner())); {
	case omnistate.IsRace(err):
		return errRunning
	case err != nil:
		return fmt.Errorf("failed to write the exposure %s, so nothing was removed: %w", md.ID(), err)
	default:
		return nil
	}
}

// verify looks again, for a controller that was slow or has only just started.
func verify(ctx context.Context, opts options) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(opts.quietPeriod):
	}

	again, err := newPlan(ctx, opts)
	if err != nil {
		return fmt.Errorf("all was removed, but the check that it stays so failed: %w", err)
	}

	for _, g := range again.groups() {
		switch {
		case g.changes() == 0:
		case opts.orphansOnly:
			return fmt.Errorf("%s is there again, so another Omni's controller may be keeping it: check the Omni endpoint and the provider ID", g.title)
		default:
			return fmt.Errorf("%s has come back, so a controller is running: stop it, and run the same command again", g.title)
		}
	}

	return nil
}
