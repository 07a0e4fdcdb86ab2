// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package installation

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/internal/version"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// restartTime is how long one that stands back lets the other's clean stop pass for a restart or a change of leader.
	restartTime = 30 * time.Second
	// stopTimeout keeps an Omni that is away from holding up a stop.
	stopTimeout = 2 * time.Second
	maxRetry    = 10 * time.Second
)

// Options say whom a Keeper tells.
type Options struct {
	Logger *zap.Logger
	// OnWait is called with why this installation stands back, and with nil when it begins to serve.
	OnWait func(error)
	// OnFailure is called for each try that has not found out whether it may.
	OnFailure func(error)
	// Keys, unless nil, is asked for each heartbeat.
	Keys func() []resources.KeyStatus
}

// Keeper keeps the ControllerStatus for this installation, or stands back for another. It is not safe for concurrent use.
type Keeper struct {
	Site
	Options

	writer omnistate.Writer
	here   Place
	pools  []resources.PoolStatus
	rules  []resources.RuleStatus

	// due is when the status has to be written next.
	due time.Time
	// rival is the installation for which this one last stood back.
	rival string
	// said is the last cause that was logged.
	said    string
	serving bool
}

// NewKeeper returns a keeper that does not serve yet.
func NewKeeper(site Site, opts Options) *Keeper {
	return &Keeper{
		Site: site, Options: opts,
		writer: omnistate.Throttle(owned.New(site.Omni, resources.ControllerStatusOwner), throttle.New(throttle.ObjectBurst)),
	}
}

// Run runs serve for as long as the status is this installation's, and again each time that it becomes so, until the context ends.
// Only another's status ends it: an outage does not. Run may be called again with another config, and then goes on where it was.
func (k *Keeper) Run(ctx context.Context, cfg config.Config, serve func(context.Context)) {
	var wg sync.WaitGroup

	defer wg.Wait()

	changed := make(chan struct{}, 1)
	wg.Go(func() { k.watch(ctx, changed) })

	if pools, rules := PoolsOf(cfg), rulesOf(cfg); !reflect.DeepEqual(pools, k.pools) || !slices.Equal(rules, k.rules) {
		k.pools, k.rules, k.due = pools, rules, time.Time{}
	}

	for ctx.Err() == nil {
		if !k.serving {
			k.repeat(ctx, changed, k.acquire)

			continue
		}

		var served sync.WaitGroup

		serving, stop := context.WithCancel(ctx)
		served.Go(func() { serve(serving) })

		k.repeat(ctx, changed, k.renew)
		stop()
		served.Wait()
	}
}

// Stop records a clean stop, after the last Run. If that fails, the heartbeat runs out.
func (k *Keeper) Stop(ctx context.Context) {
	if !k.serving {
		return
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()

	status, err := k.readStatus(ctx)
	if status != nil && k.here.matches(status.TypedSpec()) {
		status.TypedSpec().Stopped, status.TypedSpec().Heartbeat = true, now()
		err = omnistate.Save(ctx, k.writer, status)
	}

	if err != nil && !omnistate.IsRace(err) {
		k.Logger.Warn("the stop is not recorded, so `status` shows it only when the heartbeat is old", zap.Error(err))
	}
}

// watch signals each change of the status, and each new start, before which it may have missed one.
func (k *Keeper) watch(ctx context.Context, changed chan<- struct{}) {
	kinds := []resource.Kind{resources.NewControllerStatus(k.Provider).Metadata()}
	signal := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}

	backoff.Retry(func() error { //nolint:errcheck // it ends only with the context, and the reads report an outage
		return omnistate.Follow(ctx, k.Omni, kinds, func(state.Event) { signal() }, signal)
	}, backoff.WithContext(newBackOff(), ctx))
}

func newBackOff() backoff.BackOff {
	return backoff.NewExponentialBackOff(backoff.WithInitialInterval(100*time.Millisecond), backoff.WithMaxInterval(maxRetry), backoff.WithMaxElapsedTime(0))
}

// repeat takes a step at each change of the status and after the wait that it asks for, until it has begun or ceased to serve.
func (k *Keeper) repeat(ctx context.Context, changed <-chan struct{}, step func(context.Context) (time.Duration, error)) {
	retry := newBackOff()

	for before := k.serving; ; {
		bounded, cancel := context.WithTimeout(ctx, heartbeatInterval)
		wait, err := step(bounded)

		cancel()

		switch {
		case ctx.Err() != nil || k.serving != before:
			return
		case err == nil:
			retry.Reset()
		case omnistate.IsRace(err):
			wait = retry.NextBackOff()
		case k.serving:
			wait = retry.NextBackOff()

			k.say("cannot write the heartbeat; this is retried", err)
		default:
			wait = retry.NextBackOff()

			k.OnFailure(err)
		}

		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(wait):
		}
	}
}

func (k *Keeper) say(what string, cause error) {
	if cause.Error() != k.said {
		k.Logger.Warn(what, zap.Error(cause))
	}

	if k.said = cause.Error(); !k.serving {
		k.OnWait(cause)
	}
}

// acquire makes the status this installation's, unless there is an objection. Of two that try at once, one's write fails.
func (k *Keeper) acquire(ctx context.Context) (time.Duration, error) {
	seen, err := k.Observe(ctx)
	if err != nil {
		return 0, err
	}

	stored := seen.stored()

	if objection := seen.Objection(); objection.Reason != "" {
		k.rival = stored.Installation
		k.say("standing back, and writing nothing", fmt.Errorf("%s: %s. %s", objection.Reason, objection.Message, objection.Cure))

		if objection.Reason == resources.ReasonOtherHost {
			return heartbeatLifetime, nil
		}

		return Lifetime(seen.Status, seen.Now), nil
	}

	if seen.yields() && stored.Stopped && stored.Installation == k.rival {
		if wait := LastHeartbeat(seen.Status).Add(restartTime).Sub(seen.Now); wait > 0 {
			return wait, nil
		}
	}

	if seen.takesOver() {
		// The old host must not stand for one that does not tell its own.
		stored.Host = ""
	}

	if seen.takesOver() || !seen.Here.matches(stored) {
		stored.Installation = ""
	}

	k.here = seen.Here

	if err = k.write(ctx, seen.Status); err != nil {
		return 0, err
	}

	k.serving = true
	k.OnWait(nil)

	return 0, nil
}

// renew writes the heartbeat when it is due, and undoes another replica's stop.
func (k *Keeper) renew(ctx context.Context) (time.Duration, error) {
	status, err := k.readStatus(ctx)

	switch {
	case err != nil:
		return 0, err
	case status != nil && !k.here.matches(status.TypedSpec()):
		k.serving, k.rival = false, status.TypedSpec().Installation
		k.say("stopping the controllers", errors.New("the installation "+k.rival+" has taken over"))

		return 0, nil
	case status == nil || status.TypedSpec().Stopped || !time.Now().Before(k.due):
		err = k.write(ctx, status)
	}

	return time.Until(k.due), err
}

// write replaces a status, which may be nil. It keeps the installation's name, and a host that is not known here.
func (k *Keeper) write(ctx context.Context, status *resources.ControllerStatus) error {
	status = cmp.Or(status, resources.NewControllerStatus(k.Provider))
	spec := status.TypedSpec()

	*spec = resources.ControllerStatusSpec{
		Installation: cmp.Or(spec.Installation, strings.ToLower(rand.Text()[:8])),
		Host:         cmp.Or(k.here.Host, spec.Host),
		Namespace:    k.here.Namespace,
		Version:      version.String(),
		Pools:        k.pools,
		Rules:        k.rules,
		Heartbeat:    now(),
	}

	if k.Keys != nil {
		spec.Keys = k.Keys()
	}

	// A stop gives the write time to end. Cut off, it could still land, and no record of the stop would follow it.
	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopTimeout, cancel) })()

	if err := omnistate.Save(writing, k.writer, status); err != nil {
		return err
	}

	k.due, k.said = time.Now().Add(heartbeatInterval), ""

	return nil
}

func now() time.Time {
	return time.Now().UTC().Truncate(time.Second)
}
