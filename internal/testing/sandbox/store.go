// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
)

// historyCapacity is the number of events kept for each type: a dozen for each of 10,000 machines. It is allocated as needed.
const historyCapacity = 1 << 17

type address struct {
	namespace resource.Namespace
	typ       resource.Type
	id        resource.ID
}

// Snapshot is a backup of all resources at one instant.
type Snapshot struct {
	resources map[address]resource.Resource
}

// Change is one write that took effect, whoever made it. Old is nil for a creation, and New for a removal.
// Both are read-only and in wire form: Decode makes them typed.
type Change struct {
	Old, New resource.Resource
}

// store holds every resource in wire form, so that none depends on the types that this process has registered.
type store struct {
	state.CoreState

	observers *registry[func(Change)]
	contents  map[address]resource.Resource
	replaced  chan struct{}
	unseen    []unseenWrite
	lag       time.Duration
	mu        sync.Mutex

	// epoch tells this store's watch bookmarks from those of the stores before it.
	epoch uint32
}

func newStore(from Snapshot, epoch uint32, observers *registry[func(Change)]) *store {
	s := &store{contents: map[address]resource.Resource{}, replaced: make(chan struct{}), observers: observers, epoch: epoch}

	maps.Copy(s.contents, from.resources)

	s.CoreState = namespaced.NewState(func(namespace resource.Namespace) state.CoreState {
		return newMemory(namespace, inmem.WithBackingStore(backing{store: s, initial: from, namespace: namespace}))
	})

	return s
}

func newMemory(namespace resource.Namespace, opts ...inmem.StateOption) *inmem.State {
	opts = append(opts, inmem.WithHistoryInitialCapacity(16), inmem.WithHistoryMaxCapacity(historyCapacity), inmem.WithHistoryGap(0))

	return inmem.NewStateWithOptions(opts...)(namespace)
}

func (s *store) snapshot() Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()

	return Snapshot{resources: maps.Clone(s.contents)}
}

func (s *store) record(at address, res resource.Resource) {
	s.mu.Lock()
	defer s.mu.Unlock()

	change := Change{Old: s.contents[at], New: res}

	s.hideFromCache(at, change.Old)

	if res == nil {
		delete(s.contents, at)
	} else {
		s.contents[at] = res
	}

	select {
	case <-s.replaced: // a write that was under way during a restore is lost
		return
	default:
	}

	for _, observe := range s.observers.all() {
		(*observe)(change)
	}
}

// backing connects one namespace to the store.
type backing struct {
	store     *store
	initial   Snapshot
	namespace resource.Namespace
}

func (b backing) Load(_ context.Context, handler inmem.LoadHandler) error {
	for at, res := range b.initial.resources {
		if at.namespace != b.namespace {
			continue
		}

		if err := handler(at.typ, res); err != nil {
			return err
		}
	}

	return nil
}

func (b backing) Put(_ context.Context, typ resource.Type, res resource.Resource) error {
	b.store.record(address{b.namespace, typ, res.Metadata().ID()}, res)

	return nil
}

func (b backing) Destroy(_ context.Context, typ resource.Type, ptr resource.Pointer) error {
	b.store.record(address{b.namespace, typ, ptr.ID()}, nil)

	return nil
}

// Observe calls a function for every write, Omni's own included, one at a time and in their true order.
// The write is still under way, so the function must not call the stand-in. Restore reports no changes.
func (o *Omni) Observe(observe func(Change)) (remove func()) {
	return o.observers.add(observe)
}

// Snapshot takes a backup. Keys are not part of it.
func (o *Omni) Snapshot() Snapshot {
	return o.store.Load().snapshot()
}

// Restore goes back to a backup, versions included. Connections drop and no watch can resume, also on State.
func (o *Omni) Restore(snapshot Snapshot) error {
	o.lifecycle.Lock()
	defer o.lifecycle.Unlock()

	o.stopControllers()

	old := o.store.Load()

	o.store.Store(newStore(snapshot, old.epoch+1, &o.observers))
	close(old.replaced)
	o.listener.dropConnections()

	return o.startControllers()
}
