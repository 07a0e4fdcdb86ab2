// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"slices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Feature is a reason for which `run` calls Kubernetes.
type Feature string

// The features that need permissions.
const (
	FeatureWatch    Feature = "following Services"
	FeatureServices Feature = "LoadBalancer and NodePort pools"
	FeatureSlices   Feature = "backend.addresses and apiServer"
	FeatureNodes    Feature = "node addresses"
	FeatureLease    Feature = "--leader-elect"
)

// Permission is a set of verbs on one kind of object.
type Permission struct {
	Feature  Feature
	Group    string
	Resource string
	Verbs    []string
	// ClusterWide means that it takes a ClusterRole. All others are for the namespace of the Services.
	ClusterWide bool
	// Optional means that all machines are served without it.
	Optional bool
}

// permissions is all that `run` asks of Kubernetes.
var permissions = []Permission{
	{Feature: FeatureWatch, Resource: "services", Verbs: []string{"get", "list", "watch"}},
	{Feature: FeatureWatch, Group: "discovery.k8s.io", Resource: "endpointslices", Verbs: []string{"list", "watch"}},
	{Feature: FeatureWatch, Resource: "events", Verbs: []string{"list", "watch"}, Optional: true},
	{Feature: FeatureServices, Resource: "services", Verbs: []string{"create", "patch", "delete"}},
	{Feature: FeatureServices, Resource: "events", Verbs: []string{"create"}, Optional: true},
	{Feature: FeatureSlices, Group: "discovery.k8s.io", Resource: "endpointslices", Verbs: []string{"get", "create", "patch", "delete"}},
	{Feature: FeatureNodes, Resource: "nodes", Verbs: []string{"list", "watch"}, ClusterWide: true},
	{Feature: FeatureLease, Group: "coordination.k8s.io", Resource: "leases", Verbs: []string{"get", "create", "update"}},
}

// Features returns the features that a config, with its defaults, turns on. There are none if all pools are Static and no Lease is held.
func Features(cfg config.Config, leaderElect bool) []Feature {
	on := map[Feature]bool{FeatureWatch: leaderElect, FeatureLease: leaderElect}

	for _, pool := range cfg.Pools {
		if pool.Type != resources.PoolStatic {
			on[FeatureWatch] = true
		}

		if pool.Type == resources.PoolLoadBalancer || pool.Type == resources.PoolNodePort {
			on[FeatureServices] = true
		}

		if (pool.Type == resources.PoolNodePort || pool.Type == resources.PoolExternal) && len(pool.Advertise) == 0 {
			on[FeatureNodes] = true
		}
	}

	hasAPIServer := slices.ContainsFunc(cfg.Expose, func(rule config.Rule) bool { return rule.APIServer != nil })
	on[FeatureSlices] = hasAPIServer || (on[FeatureServices] && len(cfg.Backend.Addresses) > 0)

	return slices.DeleteFunc([]Feature{FeatureWatch, FeatureServices, FeatureSlices, FeatureNodes, FeatureLease}, func(f Feature) bool { return !on[f] })
}

// Needed reports whether `run` needs a cluster at all.
func Needed(cfg config.Config, leaderElect bool) bool {
	return len(Features(cfg, leaderElect)) > 0
}

// Permissions returns what the features need.
func Permissions(features ...Feature) []Permission {
	return slices.DeleteFunc(slices.Clone(permissions), func(p Permission) bool { return !slices.Contains(features, p.Feature) })
}
