// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"context"
	"maps"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/tunnel"
)

const subnetsCheck = "subnets"

// checkSubnets compares the VMs' addresses with their clusters' subnets, and with Talos's defaults where it cannot see those.
// It also tells what else in the configs that it reads stands in KubeSpan's way.
func (c *checker) checkSubnets(ctx context.Context, reader *omniconn.Conn, hosts hostAddresses) {
	var (
		unseen   report.Hosts
		compared int
		overlaps bool
	)

	if len(hosts.uuids) == 0 {
		unseen = hosts.any
	}

	for _, name := range slices.Sorted(maps.Keys(hosts.uuids)) {
		config, seen, err := configOfSet(ctx, reader, name, hosts.uuids[name])
		if err != nil {
			c.report(failed, subnetsCheck, "failed to read the machine config of %s: %v. Check again, with a longer --timeout if time ran out.", name, err)

			return
		}

		own, hosted := hosts.sets[name]
		running := len(own.Pods) > 0

		// Before its VMs run, other pods show where they will.
		if !running && (hosted || len(hosts.sets) == 0) && (seen || len(unseen.Pods) == 0) {
			own.Pods = hosts.any.Pods
		}

		if !seen {
			unseen.Add(own)

			continue
		}

		for _, warning := range report.NetworkWarnings(config) {
			c.reportWarning(failed, "talos", name, warning)
		}

		warning, overlap := report.SubnetOverlap(own, config.Subnets)

		switch overlaps = overlaps || overlap != report.NoOverlap; {
		case overlap == report.OverlapOfPods && running:
			c.reportWarning(failed, subnetsCheck, name, warning)
		case overlap != report.NoOverlap:
			c.reportWarning(warned, subnetsCheck, name, warning)
		}

		if len(own.Pods) > 0 {
			compared++
		}
	}

	if compared > 0 && !overlaps {
		c.report(passed, subnetsCheck, "the VMs' addresses lie outside their clusters' subnets, for %s", count(compared, "machine set"))
	}

	why := "there is no machine config yet"
	if reader == nil {
		why = "only the operator key can see the clusters' subnets"
	}

	switch warning, overlap := report.SubnetOverlap(unseen, talosconfig.DefaultSubnets()); {
	case overlap != report.NoOverlap:
		c.reportWarning(warned, subnetsCheck, "in any cluster that keeps Talos's default subnets ("+why+")", warning)
	case len(unseen.Pods) > 0:
		c.report(skipped, subnetsCheck, "Talos's default subnets are clear of the host's pods, but %s", why)
	case compared == 0 && !overlaps:
		c.report(skipped, subnetsCheck, "no pod shows the host's network")
	}
}

// configOfSet reads the config of one of a set's machines, and else what the patches of its cluster will make that.
func configOfSet(ctx context.Context, reader *omniconn.Conn, name string, uuids []string) (talosconfig.Config, bool, error) {
	config, seen, err := guestConfig(ctx, reader, uuids)
	if seen || err != nil || reader == nil || name == "" {
		return config, seen, err
	}

	set, err := omnistate.Find(ctx, reader.State, omni.NewMachineSet(name))
	if set == nil {
		return config, false, err
	}

	cluster := snapshot.Label(set, omni.LabelCluster)
	patches, err := safe.StateListAll[*omni.ConfigPatch](ctx, reader.State, state.WithLabelQuery(resource.LabelEqual(omni.LabelCluster, cluster)))
	network := kubespan.NetworkOfSet(cluster, name, patches.All())

	return talosconfig.Config{Subnets: network.Subnets(), Discovery: network.Discovery, Firewall: network.Firewall}, err == nil, err
}

// guestConfig reads the config of the first of the machines that has one.
func guestConfig(ctx context.Context, reader *omniconn.Conn, uuids []string) (talosconfig.Config, bool, error) {
	if reader == nil {
		return talosconfig.Config{}, false, nil
	}

	for _, uuid := range xslices.Filter(uuids, func(uuid string) bool { return uuid != "" }) {
		config, err := omnistate.Find(ctx, reader.State, omni.NewRedactedClusterMachineConfig(uuid))
		if err != nil {
			return talosconfig.Config{}, false, err
		}

		if config == nil {
			continue
		}

		parsed, err := tunnel.ParseConfig(config.TypedSpec().Value)

		return parsed, err == nil, err
	}

	return talosconfig.Config{}, false, nil
}
