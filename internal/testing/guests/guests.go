// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package guests stands in for the Talos machines of Omni's clusters, none of which can run in a test.
//
// It does Omni's part for them: Talos's own machinery generates a config, merges the ConfigPatches into it and validates it,
// and the result goes into the status resources that Omni keeps. It also answers Omni's Talos proxy with KubeSpan peers:
// two machines of a cluster are peers once both run with KubeSpan on, and are up unless a test has cut them off.
package guests

import (
	"context"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/siderolabs/talos/pkg/machinery/config"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

// Machine is a machine of a cluster, and what is the matter with it.
type Machine struct {
	UUID     string
	Hostname string
	Cluster  string
	// TalosVersion defaults to sandbox.DefaultTalosVersion.
	TalosVersion string

	// Locked and Queued keep a new config from the machine: by a user's lock, and by a rollout that has not come to it.
	Locked bool
	Queued bool
	// Disconnected makes Omni's calls to it fail.
	Disconnected bool
	// Firewalled puts its tunnels down.
	Firewalled bool
	// Undiscovered keeps it out of the other machines' peers.
	Undiscovered bool
}

type guest struct {
	// running is nil before the first config.
	running config.Provider
	Machine
}

// Guests are the machines of one stand-in's clusters.
type Guests struct {
	state state.State
	// err is the first failure to follow a change of patches.
	err      error
	machines map[resource.ID]*guest
	bases    map[[2]string]config.Provider
	stop     func()
	mu       sync.Mutex
}

// Start serves the stand-in's Talos proxy, and follows its ConfigPatches until Close.
func Start(ctx context.Context, standIn *sandbox.Omni) (*Guests, error) {
	g := &Guests{state: standIn.State(), machines: map[resource.ID]*guest{}, bases: map[[2]string]config.Provider{}}

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	changes := make(chan []state.Event)

	if err := g.state.WatchKindAggregated(ctx, omni.NewConfigPatch("").Metadata(), changes); err != nil {
		cancel()

		return nil, err
	}

	var following sync.WaitGroup

	following.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-changes:
				g.configureAll(ctx)
			}
		}
	})

	g.stop = func() {
		cancel()
		following.Wait()
	}

	standIn.ProxyTalos(&talosAPI{guests: g})

	return g, nil
}

// Close stops following patches, and returns the first error of doing so.
func (g *Guests) Close() error {
	g.stop()

	return g.err
}

// Set adds machines to their clusters, or changes what is the matter with them. Omni's resources show it on return.
func (g *Guests) Set(ctx context.Context, machines ...Machine) error {
	g.mu.Lock()
	defer g.mu.Unlock()

	patches, err := g.loadPatches(ctx)
	if err != nil {
		return err
	}

	for _, machine := range machines {
		if g.machines[machine.UUID] == nil {
			g.machines[machine.UUID] = &guest{}
		}

		g.machines[machine.UUID].Machine = machine

		if err = g.configure(ctx, g.machines[machine.UUID], patches); err != nil {
			return err
		}
	}

	return nil
}

func (g *Guests) configureAll(ctx context.Context) {
	g.mu.Lock()
	defer g.mu.Unlock()

	patches, err := g.loadPatches(ctx)

	for _, machine := range g.machines {
		if err == nil {
			err = g.configure(ctx, machine, patches)
		}
	}

	if ctx.Err() == nil && g.err == nil {
		g.err = err
	}
}
