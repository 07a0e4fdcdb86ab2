// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"context"

	"github.com/omni-kubespan/omni-kubespan/internal/installation"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
)

// checkInstallation says whether `run` would stand back.
func (c *checker) checkInstallation(ctx context.Context, cluster *kube.Client, taken *snapshot.Snapshot) {
	const name = "installation"

	if given := c.opts.Kubernetes; taken == nil || given.Err != nil || cluster != given.Value {
		c.report(skipped, name, "it needs Omni and Kubernetes")

		return
	}

	seen, err := installation.Site{Omni: c.opts.Omni.Value.State, Kube: cluster, Provider: c.opts.Provider, TakeOverFrom: c.opts.TakeOverFrom}.Observe(ctx)

	switch objection := seen.Objection(); {
	case err != nil:
		c.report(skipped, name, "%v", err)
	case objection.Reason != "":
		c.reportCondition(failed, name, "run would stand back", objection)
	default:
		c.report(passed, name, "no other installation serves this provider, or stands in the way")
	}
}

// checkNeighbors compares the config's pools and the machines' endpoints with those of other providers.
func (c *checker) checkNeighbors(ctx context.Context, reader *omniconn.Conn, taken *snapshot.Snapshot) {
	const name = "neighbors"

	if reader == nil || taken == nil || c.opts.Config.Err != nil {
		c.report(skipped, name, "it needs Omni and the config, and only the operator key sees other providers' pools")

		return
	}

	neighbors, err := snapshot.ReadNeighbors(ctx, snapshot.NewMirror(ctx, reader.State), c.opts.Provider)
	if err != nil {
		c.report(skipped, name, "%v", err)

		return
	}

	before := c.counts[failed]

	for _, neighbor := range neighbors {
		for _, pool := range installation.PoolsOf(c.opts.Config.Value) {
			if clash := neighbor.PoolClash(pool); clash.Reason != "" {
				c.reportCondition(failed, name, pool.Name, clash)
			}
		}

		for _, machine := range taken.Machines() {
			claim, _ := machine.Claim()

			if clash := neighbor.EndpointClash(claim.Endpoints); clash.Reason != "" {
				c.reportCondition(failed, name, machine.ID, clash)
			}
		}
	}

	if c.counts[failed] == before {
		c.report(passed, name, "no pool clashes with those of %s", count(len(neighbors), "other provider"))
	}
}
