// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package snapshot

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/tunnel"
)

// Mirror keeps a copy of each kind of resource from its first load on. Once a kind's watch has broken, its loads fail.
// It watches even for a single read, because Omni answers a List from a cache that lags. What it hands out must not be changed.
type Mirror struct {
	ctx     context.Context
	state   state.CoreState
	watches map[selection]*watch
	changed chan struct{}
	mu      sync.Mutex

	// configs are those of the last ReadConfigs, as parsing them is most of a read's work.
	configs map[tunnel.Compressed]*tunnel.Config
}

// filter narrows a watch in Omni, so that what is large and none of ours is never sent.
type filter struct {
	idPattern string
	cluster   string
}

type selection struct {
	filter

	namespace    resource.Namespace
	resourceType resource.Type
}

type watch struct {
	err       error
	resources map[resource.ID]resource.Resource
	// listed is closed once the copy is complete, or has failed.
	listed chan struct{}
}

// NewMirror returns a mirror whose watches last as long as the context.
func NewMirror(ctx context.Context, st state.CoreState) *Mirror {
	return &Mirror{ctx: ctx, state: st, watches: map[selection]*watch{}, changed: make(chan struct{})}
}

// Changed returns a channel that is closed at the next change of its contents, which a first load is too.
func (m *Mirror) Changed() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()

	return m.changed
}

// load returns the resources of the same kind as like, by ID.
func load[T resource.Resource](ctx context.Context, m *Mirror, like T, only filter) (map[resource.ID]T, error) {
	w := m.watchOf(like.Metadata(), only)

	select {
	case <-w.listed:
	case <-ctx.Done():
		return nil, fmt.Errorf("cannot read %s: %w", like.Metadata().Type(), context.Cause(ctx))
	}

	m.mu.Lock()
	defer m.mu.Unlock()

	if w.err != nil {
		return nil, w.err
	}

	all := make(map[resource.ID]T, len(w.resources))

	for id, res := range w.resources {
		var ok bool

		if all[id], ok = res.(T); !ok {
			return nil, fmt.Errorf("%s was decoded as %T", resource.String(res), res)
		}
	}

	return all, nil
}

func (m *Mirror) watchOf(kind resource.Kind, only filter) *watch {
	m.mu.Lock()
	defer m.mu.Unlock()

	which := selection{filter: only, namespace: kind.Namespace(), resourceType: kind.Type()}

	if m.watches[which] == nil {
		m.watches[which] = &watch{resources: map[resource.ID]resource.Resource{}, listed: make(chan struct{})}

		go m.follow(m.watches[which], kind, only)
	}

	return m.watches[which]
}

func (m *Mirror) follow(w *watch, kind resource.Kind, only filter) {
	markListed := sync.OnceFunc(func() { close(w.listed) })
	defer markListed()

	err := omnistate.Follow(m.ctx, m.state, []resource.Kind{kind}, func(event state.Event) {
		m.change(func() {
			if id := event.Resource.Metadata().ID(); event.Type == state.Destroyed {
				delete(w.resources, id)
			} else {
				w.resources[id] = event.Resource
			}
		})
	}, markListed, only.options()...)

	m.change(func() { w.err = err })
}

func (m *Mirror) change(edit func()) {
	m.mu.Lock()
	defer m.mu.Unlock()

	edit()
	close(m.changed)
	m.changed = make(chan struct{})
}

func withIDPrefix(prefixes ...resource.ID) filter {
	return filter{idPattern: "^(" + strings.Join(xslices.Map(prefixes, regexp.QuoteMeta), "|") + ")"}
}

func (f filter) options() []state.WatchKindOption {
	var options []state.WatchKindOption

	if f.idPattern != "" {
		options = append(options, state.WatchWithIDQuery(resource.IDRegexpMatch(regexp.MustCompile(f.idPattern))))
	}

	if f.cluster != "" {
		options = append(options, state.WatchWithLabelQuery(resource.LabelEqual(omni.LabelCluster, f.cluster)))
	}

	return options
}
