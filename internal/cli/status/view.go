// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
)

// selection is the resources of one kind, optionally only those with a label, or with one value of it.
type selection struct {
	namespace    resource.Namespace
	resourceType resource.Type
	label, value string
}

func (s selection) kind() resource.Kind {
	return resource.NewMetadata(s.namespace, s.resourceType, "", resource.VersionUndefined)
}

func (s selection) query() []resource.LabelQueryOption {
	switch {
	case s.label == "":
		return nil
	case s.value == "":
		return []resource.LabelQueryOption{resource.LabelExists(s.label)}
	default:
		return []resource.LabelQueryOption{resource.LabelEqual(s.label, s.value)}
	}
}

// view reads Omni a kind at a time, so that the number of calls does not grow with the machines.
type view interface {
	load(ctx context.Context, which selection) (map[resource.ID]resource.Resource, error)
}

// loadAll returns the resources of the same kind as like, by ID.
func loadAll[T resource.Resource](ctx context.Context, from view, like T, label, value string) (map[resource.ID]T, error) {
	all, err := from.load(ctx, selection{namespace: like.Metadata().Namespace(), resourceType: like.Metadata().Type(), label: label, value: value})
	if err != nil {
		return nil, fmt.Errorf("failed to read %s: %w", like.Metadata().Type(), err)
	}

	typed := make(map[resource.ID]T, len(all))

	for id, res := range all {
		var ok bool

		if typed[id], ok = res.(T); !ok {
			return nil, fmt.Errorf("failed to decode %s %q", like.Metadata().Type(), id)
		}
	}

	return typed, nil
}

func isDenied(err error) bool {
	return grpcstatus.Code(err) == codes.PermissionDenied
}

// listView asks Omni each time.
type listView struct {
	state state.CoreState
}

func (v listView) load(ctx context.Context, which selection) (map[resource.ID]resource.Resource, error) {
	var options []state.ListOption

	if query := which.query(); query != nil {
		options = append(options, state.WithLabelQuery(query...))
	}

	list, err := v.state.List(ctx, which.kind(), options...)
	if err != nil {
		return nil, err
	}

	byID := make(map[resource.ID]resource.Resource, len(list.Items))

	for _, res := range list.Items {
		byID[res.Metadata().ID()] = res
	}

	return byID, nil
}

// watchView mirrors each selection from its first load on, for as long as that load's context lasts.
// Once a watch has broken, its loads fail. Only one goroutine may load.
type watchView struct {
	state   state.CoreState
	mirrors map[selection]*mirror
	changed chan struct{}
}

type mirror struct {
	err       error
	resources map[resource.ID]resource.Resource
	// loaded is closed once the mirror is complete, or has failed.
	loaded chan struct{}
	mu     sync.Mutex
}

func newWatchView(st state.CoreState) *watchView {
	return &watchView{state: st, mirrors: map[selection]*mirror{}, changed: make(chan struct{}, 1)}
}

func (v *watchView) load(ctx context.Context, which selection) (map[resource.ID]resource.Resource, error) {
	m, ok := v.mirrors[which]
	if !ok {
		m = &mirror{resources: map[resource.ID]resource.Resource{}, loaded: make(chan struct{})}
		v.mirrors[which] = m

		go v.watch(ctx, which, m)
	}

	select {
	case <-m.loaded:
	case <-ctx.Done():
		return nil, ctx.Err()
	}

	m.mu.Lock()
	defer m.mu.Unlock()

	return maps.Clone(m.resources), m.err
}

func (v *watchView) watch(ctx context.Context, which selection, m *mirror) {
	markLoaded := sync.OnceFunc(func() { close(m.loaded) })
	options := []state.WatchKindOption{state.WithBootstrapContents(true)}

	if query := which.query(); query != nil {
		options = append(options, state.WatchWithLabelQuery(query...))
	}

	batches := make(chan []state.Event)

	if err := v.state.WatchKindAggregated(ctx, which.kind(), batches, options...); err != nil {
		m.apply([]state.Event{{Type: state.Errored, Error: err}})
		markLoaded()

		return
	}

	for {
		select {
		case <-ctx.Done():
			return
		case events := <-batches:
			if m.apply(events) {
				markLoaded()
			}

			select {
			case v.changed <- struct{}{}:
			default:
			}
		}
	}
}

// apply reports whether the events end the wait for the first contents.
func (m *mirror) apply(events []state.Event) (loaded bool) {
	m.mu.Lock()
	defer m.mu.Unlock()

	for _, event := range events {
		switch event.Type {
		case state.Created, state.Updated:
			m.resources[event.Resource.Metadata().ID()] = event.Resource
		case state.Destroyed:
			delete(m.resources, event.Resource.Metadata().ID())
		case state.Errored:
			m.err, loaded = event.Error, true
		case state.Bootstrapped:
			loaded = true
		case state.Noop:
		}
	}

	return loaded
}
