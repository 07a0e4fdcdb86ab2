// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"encoding/json"
	"slices"

	"github.com/siderolabs/gen/ensure"
	"k8s.io/apimachinery/pkg/api/validation"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// maxClaimBytes is Omni's limit, from v1.9, on an annotation's value. A machine's patch request holds a copy of its claim in one.
const maxClaimBytes = 16 << 10

const sizeCure = "shorten them, and mind that JSON takes 6 bytes for each <, > and &"

// checkSizes refuses settings whose copy cannot be stored. It measures the shortest names, so that it refuses nothing that could work.
func (r *report) checkSizes(c Config) {
	machine := Machine{ProviderID: "a", MachineSet: "a", RequestID: "a-abc123"}
	selector, _ := c.Backend.RenderSelector(machine) //nolint:errcheck // checkBackend reports it

	for _, name := range sortedKeys(c.Pools) {
		pool := c.Pools[name]
		claim := resources.AllocatedEndpointSpec{MachineRequest: machine.RequestID, MachineSet: machine.MachineSet, Pool: name, Port: pool.Ports.First}
		claim.Frozen, claim.Settings = pool.ClaimSettings()

		if pool.Type == resources.PoolLoadBalancer || pool.Type == resources.PoolNodePort {
			claim.Settings.Selector = selector
		}

		if size := jsonSize(claim); size > maxClaimBytes && !c.isOnlyForAPIServers(name) {
			r.add(largest(claim.Settings, poolField(name), poolField(name)),
				"these make the copy of the settings in each patch request %d bytes, past Omni's limit of %d KiB for an annotation; %s", size, maxClaimBytes>>10, sizeCure)
		}
	}

	for i, rule := range c.Expose {
		if rule.APIServer != nil && !r.isFull() {
			r.checkAPIServerSize(ruleField(i).key("apiServer"), *rule.APIServer, c.Pools[rule.APIServer.Pool])
		}
	}
}

// checkAPIServerSize needs only Kubernetes' limit, as that claim is copied to the Service alone.
func (r *report) checkAPIServerSize(at field, server APIServer, pool Pool) {
	settings := resources.Settings{Annotations: pool.Annotations, Labels: pool.Labels, SourceRanges: server.SourceRanges}
	size := jsonSize(resources.APIServerClaim{Settings: settings})

	for key, value := range pool.Annotations {
		size += len(key) + len(value)
	}

	if size > validation.TotalAnnotationSizeLimitB {
		r.add(largest(settings, poolField(server.Pool), at),
			"these make the annotations of the Service of %s, with their copy of the settings, %d bytes, past Kubernetes' limit of %d KiB; %s",
			at, size, validation.TotalAnnotationSizeLimitB>>10, sizeCure)
	}
}

// isOnlyForAPIServers reports whether an apiServer names the pool, and no rule or default gives it to machines.
func (c Config) isOnlyForAPIServers(pool string) bool {
	byDefault, _ := c.PoolName("")

	return pool != byDefault &&
		!slices.ContainsFunc(c.Expose, func(rule Rule) bool { return rule.Pool == pool }) &&
		slices.ContainsFunc(c.Expose, func(rule Rule) bool { return rule.APIServer != nil && rule.APIServer.Pool == pool })
}

// largest returns the field that is most worth shortening.
func largest(settings resources.Settings, poolAt, sourceRangesAt field) field {
	at, size := sourceRangesAt.key("sourceRanges"), jsonSize(settings.SourceRanges)
	others := map[string]map[string]string{"annotations": settings.Annotations, "labels": settings.Labels, "nodeSelector": settings.NodeSelector}

	for _, name := range sortedKeys(others) {
		if other := jsonSize(others[name]); other > size {
			at, size = poolAt.key(name), other
		}
	}

	return at
}

func jsonSize(value any) int {
	return len(ensure.Value(json.Marshal(value)))
}
