// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"context"
	"maps"
	"net/netip"
	"runtime"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/omni/client/api/omni/specs"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"golang.org/x/sync/errgroup"

	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// cluster is a guest cluster, with all its machines whether exposed or not.
type cluster struct {
	name    string
	members []*member
	// off names the members whose config leaves KubeSpan off, and on counts those whose config turns it on.
	off []string
	on  int
	// forms are those in which the members' configs have KubeSpan.
	forms map[resources.Form]bool
	// backends are the addresses of its exposed machines in the host cluster.
	backends []netip.Addr
}

// member is one machine of a cluster.
type member struct {
	status *omni.ClusterMachineStatus
	// config is the one that the machine runs. It is nil before its first.
	config *parsedConfig
}

func (m *member) name() string {
	if hostname := label(m.status, omni.LabelHostname); hostname != "" {
		return hostname
	}

	return m.status.Metadata().ID()
}

// runs returns the machine's config, if it has one and that can be read.
func (m *member) runs() (talosconfig.Config, bool) {
	if m == nil || m.config == nil || m.config.err != nil {
		return talosconfig.Config{}, false
	}

	return m.config.Config, true
}

// joinClusters finds the clusters of the chosen machines, and reads the configs of all their members.
func (r *Reader) joinClusters(ctx context.Context, from view, all, chosen []*subject) error {
	statuses, err := loadAll(ctx, from, omni.NewClusterMachineStatus(""), "", "")
	if err != nil {
		return err
	}

	clusters := map[string]*cluster{}

	for _, s := range chosen {
		if status := statuses[s.UUID]; status != nil {
			s.Cluster = label(status, omni.LabelCluster)

			if s.live() && clusters[s.Cluster] == nil {
				clusters[s.Cluster] = &cluster{name: s.Cluster, forms: map[resources.Form]bool{}}
			}
		}
	}

	members := map[resource.ID]*member{}

	for _, id := range slices.Sorted(maps.Keys(statuses)) {
		if c := clusters[label(statuses[id], omni.LabelCluster)]; c != nil {
			members[id] = &member{status: statuses[id]}
			c.members = append(c.members, members[id])
		}
	}

	if len(members) == 0 {
		return nil
	}

	// Configs are large, so a question about one cluster does not load those of all.
	var labelKey, labelValue string

	if r.query.namesMachines() && len(clusters) == 1 {
		labelKey, labelValue = omni.LabelCluster, slices.Collect(maps.Keys(clusters))[0]
	}

	if err = r.loadConfigs(ctx, from, members, labelKey, labelValue); err != nil {
		return err
	}

	for _, c := range clusters {
		c.count()
	}

	for _, s := range all {
		if s.member = members[s.UUID]; s.member != nil {
			s.cluster = clusters[label(s.member.status, omni.LabelCluster)]
			s.cluster.backends = append(s.cluster.backends, s.Backends...)
		}
	}

	return nil
}

func (c *cluster) count() {
	for _, m := range c.members {
		config, ok := m.runs()
		if !ok || m.status.Metadata().Phase() == resource.PhaseTearingDown {
			continue
		}

		if config.Form != resources.FormUnknown {
			c.forms[config.Form] = true
		}

		if config.Enable {
			c.on++
		} else {
			c.off = append(c.off, m.name())
		}
	}
}

// configCache holds the last read's configs, as parsing them is most of a read's work.
type configCache map[resource.ID]*parsedConfig

type parsedConfig struct {
	source resource.Resource
	err    error
	talosconfig.Config
}

type compressed interface {
	GetUncompressedData(...specs.CompressionOption) (specs.Buffer, error)
}

func (r *Reader) loadConfigs(ctx context.Context, from view, members map[resource.ID]*member, labelKey, labelValue string) error {
	applied, err := loadAll(ctx, from, omni.NewClusterMachineConfigStatus(""), labelKey, labelValue)
	if err != nil {
		return err
	}

	var (
		generated map[resource.ID]*omni.RedactedClusterMachineConfig
		parsers   errgroup.Group
	)

	parsers.SetLimit(runtime.GOMAXPROCS(0))
	defer parsers.Wait() //nolint:errcheck // each config keeps its own error

	previous := r.configs
	r.configs = make(configCache, len(members))

	use := func(m *member, source resource.Resource, data compressed) {
		id := source.Metadata().ID()

		// A mirror hands out the same resource until it changes.
		if m.config = previous[id]; m.config == nil || m.config.source != source {
			m.config = &parsedConfig{source: source}

			parsers.Go(func() error {
				m.config.Config, m.config.err = parseCompressed(data)

				return nil
			})
		}

		r.configs[id] = m.config
	}

	for id, m := range members {
		if status := applied[id]; status != nil && hasConfig(status.TypedSpec().Value) {
			use(m, status, status.TypedSpec().Value)

			continue
		}

		if !m.status.TypedSpec().Value.ConfigUpToDate {
			continue
		}

		// Omni has not always kept a copy of what it applied. A machine that is up to date runs what was generated for it.
		if generated == nil {
			if generated, err = loadAll(ctx, from, omni.NewRedactedClusterMachineConfig(""), labelKey, labelValue); err != nil {
				return err
			}
		}

		if config := generated[id]; config != nil {
			use(m, config, config.TypedSpec().Value)
		}
	}

	return nil
}

func hasConfig(status *specs.ClusterMachineConfigStatusSpec) bool {
	return status.RedactedCurrentMachineConfig != "" || len(status.CompressedRedactedMachineConfig) > 0 //nolint:staticcheck // no need to unpack it
}

func parseCompressed(data compressed) (talosconfig.Config, error) {
	buffer, err := data.GetUncompressedData()
	if err != nil {
		return talosconfig.Config{}, err
	}

	defer buffer.Free()

	return talosconfig.Parse(buffer.Data())
}
