// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"golang.org/x/sync/errgroup"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	provider  resources.Provider = "kubevirt"
	namespace string             = "default"

	// concurrency is the floor's, and that of all set-up.
	concurrency = 8
	// siteTimeout bounds all that is done on one site.
	siteTimeout = 30 * time.Minute

	machinesPerSet = 3
	providerData   = "cores: 4\nmemory: 8192\ndisk_size: 40\narchitecture: amd64\n"

	maxMachines     = 50000
	declaredAddress = "203.0.113.10"
	configText      = `pools:
  public:
    loadBalancer: metallb
    ports: 10000-59999
    address: ` + declaredAddress + `
    share: pool
    allocateNodePorts: false
expose:
  - machineSet: "*-control-planes"
`
)

// site is a new API server and a new stand-in, in which machines wait to be exposed.
type site struct {
	kube     *kubeserver.Server
	omni     *sandbox.Omni
	journal  *journal
	dir      string
	key      sandbox.Key
	machines []resource.ID
	// flags are added to those of the binary.
	flags []string
}

// load is what a site starts with.
type load struct {
	machines int
	// latency is added to every Omni call, and to every watch event.
	latency time.Duration
}

// onSite runs a function on a new site, which is cheaper than emptying an old one and leaves no doubt that two runs start alike.
func onSite(ctx context.Context, l load, use func(context.Context, *site) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, siteTimeout)
	defer cancel()

	s := &site{}

	if s.dir, err = os.MkdirTemp("", "omni-kubespan-bench-"); err != nil {
		return err
	}

	defer func() { err = errors.Join(err, os.RemoveAll(s.dir)) }()

	if s.omni, err = sandbox.Start(ctx, sandbox.Options{}); err != nil {
		return err
	}

	defer s.omni.Close()

	if err = s.seed(ctx, l); err != nil {
		return err
	}

	if s.kube, err = kubeserver.Start(ctx, kubeserver.Options{}); err != nil {
		return err
	}

	defer func() { err = errors.Join(err, s.kube.Stop()) }()

	// The stand-in's controllers are still looking at the new machines.
	if err = awaitIdle(ctx, os.Getpid()); err != nil {
		return err
	}

	return use(ctx, s)
}

func (s *site) seed(ctx context.Context, l load) (err error) {
	if s.key, err = s.omni.NewKey(ctx, string(provider), sandbox.RoleInfraProvider, 0); err != nil {
		return err
	}

	for i := range l.machines {
		set := sandbox.RequestSet{ID: clusterOf(i) + "-control-planes", ProviderID: string(provider), ProviderData: providerData}
		id := fmt.Sprintf("%s-%06d", set.ID, i)

		if err = s.omni.SeedMachine(ctx, set, id, sandbox.MachineUUID(id)); err != nil {
			return err
		}

		s.machines = append(s.machines, id)
	}

	s.journal = newJournal(l.machines)
	s.omni.Observe(s.journal.record)

	if l.latency > 0 {
		s.omni.DelayWatches(func(sandbox.Call) time.Duration { return l.latency })
		s.omni.AddHook(func(_ context.Context, _ sandbox.Call, next func() error) error {
			time.Sleep(l.latency)

			return next()
		})
	}

	return os.WriteFile(s.path("config.yaml"), []byte(configText), 0o600)
}

func clusterOf(machine int) resource.ID { return fmt.Sprintf("cluster-%05d", machine/machinesPerSet) }

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

// inParallel calls a function for each number below n, and stops at the first error.
func inParallel(ctx context.Context, n int, do func(context.Context, int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(concurrency)

	for i := 0; i < n && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return do(groupCtx, i) })
	}

	if err := group.Wait(); err != nil {
		return err
	}

	return ctx.Err()
}
