// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package installation

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Neighbors knows the ports of our pools that other providers have claimed at the same address.
// It only advises: no write in Omni can keep two providers from taking one port at once. Nil knows none.
type Neighbors struct {
	// byPort has the claims on each port, by resource.String.
	byPort map[uint16][]string
	mu     sync.Mutex
}

// NeighborOptions say what Neighbors follows, and whom it tells.
type NeighborOptions struct {
	// Operator is Omni's state under a key that sees all providers.
	Operator state.State
	Logger   *zap.Logger
	// OnTried is called when all claims have been listed, and when that has failed.
	OnTried func()
	// OnFree is called when a port may have come free.
	OnFree   func()
	Provider resources.Provider
	Pools    []resources.PoolStatus
}

// Claim reports whether another provider claims the port.
func (n *Neighbors) Claim(port uint16) bool {
	if n == nil {
		return false
	}

	n.mu.Lock()
	defer n.mu.Unlock()

	return len(n.byPort[port]) > 0
}

// Run follows the other providers' claims until the context ends.
func (n *Neighbors) Run(ctx context.Context, opts NeighborOptions) {
	defer opts.OnTried()

	if !slices.ContainsFunc(opts.Pools, func(pool resources.PoolStatus) bool { return len(pool.Addresses) > 0 }) {
		return
	}

	//nolint:errcheck // it ends only with the context
	backoff.RetryNotify(func() error { return n.follow(ctx, opts) }, backoff.WithContext(newBackOff(), ctx), func(err error, _ time.Duration) {
		// The operator key's own watches warn of an outage.
		opts.Logger.Debug("cannot watch other providers' claims", zap.Error(err))
		opts.OnTried()
	})
}

func (n *Neighbors) follow(ctx context.Context, opts NeighborOptions) error {
	group, ctx := errgroup.WithContext(ctx)

	n.mu.Lock()
	n.byPort = map[uint16][]string{}
	n.mu.Unlock()

	followed := map[resources.Provider]bool{opts.Provider: true}

	// It returns once the provider's claims are listed.
	followProvider := func(event state.Event) {
		provider := resources.Provider(event.Resource.Metadata().ID())
		if followed[provider] || provider.Register() != nil {
			return
		}

		followed[provider] = true
		listing, listed := context.WithCancel(ctx)

		group.Go(func() error {
			kinds := []resource.Kind{resources.NewAllocatedEndpoint(provider, "").Metadata()}

			return omnistate.Follow(ctx, opts.Operator, kinds, func(event state.Event) { n.observe(event, opts) }, listed)
		})

		<-listing.Done()
	}

	group.Go(func() error {
		return omnistate.Follow(ctx, opts.Operator, []resource.Kind{infra.NewProviderStatus("").Metadata()}, followProvider, func() {
			opts.OnTried()
			opts.OnFree()
		})
	})

	return group.Wait()
}

func (n *Neighbors) observe(event state.Event, opts NeighborOptions) {
	claim, ok := event.Resource.(*resources.AllocatedEndpoint)
	if !ok {
		return
	}

	id, port := resource.String(claim), claim.TypedSpec().Port
	clashes := event.Type != state.Destroyed && slices.ContainsFunc(opts.Pools, func(pool resources.PoolStatus) bool {
		return slices.ContainsFunc(claim.TypedSpec().Endpoints, func(endpoint netip.AddrPort) bool { return hasEndpoint(pool, endpoint) })
	})

	n.mu.Lock()
	defer n.mu.Unlock()

	switch at := slices.Index(n.byPort[port], id); {
	case clashes && at < 0:
		n.byPort[port] = append(n.byPort[port], id)
	case !clashes && at >= 0:
		n.byPort[port] = slices.Delete(n.byPort[port], at, at+1)

		opts.OnFree()
	}
}
