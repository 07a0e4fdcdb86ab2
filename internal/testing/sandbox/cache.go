// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
)

// cachedTypes are those whose Get and List Omni answers from a cache of its own. Such a read can lag behind a write that
// has been confirmed, and is not narrowed to the calling provider.
var cachedTypes = []resource.Type{
	infra.ConfigPatchRequestType,
	omni.ClusterConfigVersionType,
	omni.ClusterMachineConfigPatchesType,
	omni.ClusterMachineConfigStatusType,
	omni.ClusterMachineIdentityType,
	omni.ClusterMachineStatusType,
	omni.ClusterMachineType,
	omni.ClusterStatusType,
	omni.ClusterType,
	omni.ConfigPatchType,
	omni.MachineLabelsType,
	omni.MachineSetStatusType,
	omni.MachineSetType,
	omni.MachineStatusType,
	omni.RedactedClusterMachineConfigType,
}

// LagReads makes later writes take this long to show in a Get or List of the types that Omni caches, patch requests among
// them. Watches, writes and State are not affected. Zero ends the lag at once, as does Restore.
func (o *Omni) LagReads(lag time.Duration) {
	s := o.store.Load()

	s.mu.Lock()
	defer s.mu.Unlock()

	if s.lag = lag; lag == 0 {
		s.unseen = nil
	}
}

// unseenWrite is a write that has not reached the cache.
type unseenWrite struct {
	until time.Time
	old   resource.Resource
	at    address
}

// hideFromCache is called with the store locked.
func (s *store) hideFromCache(at address, old resource.Resource) {
	if s.lag == 0 || !slices.Contains(cachedTypes, at.typ) {
		return
	}

	now := time.Now()

	s.unseen = slices.DeleteFunc(s.unseen, func(write unseenWrite) bool { return now.After(write.until) })
	s.unseen = append(s.unseen, unseenWrite{at: at, old: old, until: now.Add(s.lag)})
}

// cached returns what the cache has in place of the current resources of a kind: nil where it has nothing yet.
func (s *store) cached(kind resource.Kind) map[resource.ID]resource.Resource {
	s.mu.Lock()
	defer s.mu.Unlock()

	stale, now := map[resource.ID]resource.Resource{}, time.Now()

	for _, write := range slices.Backward(s.unseen) {
		if write.at.typ == kind.Type() && write.at.namespace == kind.Namespace() && now.Before(write.until) {
			stale[write.at.id] = write.old
		}
	}

	return stale
}

// cacheView is the store as a client's Get and List see it.
type cacheView struct {
	*store
}

func (v cacheView) Get(ctx context.Context, ptr resource.Pointer, opts ...state.GetOption) (resource.Resource, error) {
	current, err := v.store.Get(ctx, ptr, opts...)

	old, stale := v.cached(ptr)[ptr.ID()]

	switch {
	case !stale:
		return current, err
	case old == nil:
		return nil, errNotFound
	default:
		return old, nil
	}
}

func (v cacheView) List(ctx context.Context, kind resource.Kind, opts ...state.ListOption) (resource.List, error) {
	list, err := v.store.List(ctx, kind, opts...)

	stale := v.cached(kind)
	if err != nil || len(stale) == 0 {
		return list, err
	}

	var query state.ListOptions

	for _, opt := range opts {
		opt(&query)
	}

	list.Items = slices.DeleteFunc(list.Items, func(res resource.Resource) bool {
		_, replaced := stale[res.Metadata().ID()]

		return replaced
	})

	for _, old := range stale {
		if old != nil && query.IDQuery.Matches(*old.Metadata()) && query.LabelQueries.Matches(*old.Metadata().Labels()) {
			list.Items = append(list.Items, old)
		}
	}

	slices.SortFunc(list.Items, func(a, b resource.Resource) int { return cmp.Compare(a.Metadata().ID(), b.Metadata().ID()) })

	return list, nil
}
