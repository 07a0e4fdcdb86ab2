// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package snapshot

import (
	"cmp"
	"context"
	"runtime"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"golang.org/x/sync/errgroup"

	"github.com/omni-kubespan/omni-kubespan/internal/tunnel"
)

// Member is one machine of a cluster, whether exposed or not.
type Member struct {
	Status *omni.ClusterMachineStatus
	// Config is the one that the machine runs. It is nil before its first, and before ReadConfigs.
	Config *tunnel.Config
}

// Cluster returns the name of the machine's cluster.
func (m *Member) Cluster() string {
	return Label(m.Status, omni.LabelCluster)
}

// Name returns the machine's host name, or else its UUID.
func (m *Member) Name() string {
	return cmp.Or(Label(m.Status, omni.LabelHostname), m.Status.Metadata().ID())
}

// ReadMembers returns the machines of all clusters, by UUID. It takes a Reader's key.
func ReadMembers(ctx context.Context, from *Mirror) (map[resource.ID]*Member, error) {
	statuses, err := load(ctx, from, omni.NewClusterMachineStatus(""), filter{})
	members := make(map[resource.ID]*Member, len(statuses))

	for uuid, status := range statuses {
		members[uuid] = &Member{Status: status}
	}

	return members, err
}

// ReadConfigs gives members their Config. Configs are large: name a cluster, and only its are loaded. Calls on one mirror must not overlap.
func ReadConfigs(ctx context.Context, from *Mirror, members map[resource.ID]*Member, cluster string) error {
	sources, err := runningConfigs(ctx, from, members, filter{cluster: cluster})
	if err != nil {
		return err
	}

	var parsers errgroup.Group

	parsers.SetLimit(runtime.GOMAXPROCS(0))

	previous := from.configs
	from.configs = make(map[tunnel.Compressed]*tunnel.Config, len(sources))

	for uuid, source := range sources {
		// A mirror hands out the same resource until it changes.
		config := previous[source]
		if config == nil {
			config = &tunnel.Config{}

			parsers.Go(func() error {
				config.Config, config.Err = tunnel.ParseConfig(source)

				return nil
			})
		}

		members[uuid].Config, from.configs[source] = config, config
	}

	return parsers.Wait()
}

func runningConfigs(ctx context.Context, from *Mirror, members map[resource.ID]*Member, only filter) (map[resource.ID]tunnel.Compressed, error) {
	applied, err := load(ctx, from, omni.NewClusterMachineConfigStatus(""), only)
	if err != nil {
		return nil, err
	}

	var generated map[resource.ID]*omni.RedactedClusterMachineConfig

	sources := make(map[resource.ID]tunnel.Compressed, len(members))

	for uuid, member := range members {
		if status := applied[uuid]; status != nil && tunnel.HasConfig(status.TypedSpec().Value) {
			sources[uuid] = status.TypedSpec().Value

			continue
		}

		if !member.Status.TypedSpec().Value.ConfigUpToDate {
			continue
		}

		if generated == nil {
			if generated, err = load(ctx, from, omni.NewRedactedClusterMachineConfig(""), only); err != nil {
				return nil, err
			}
		}

		if config := generated[uuid]; config != nil {
			sources[uuid] = config.TypedSpec().Value
		}
	}

	return sources, nil
}
