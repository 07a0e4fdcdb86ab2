// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
)

func (c *checker) checkKubernetes(ctx context.Context) {
	const name = "kubernetes"

	cluster := c.opts.Kubernetes.Value

	switch {
	case c.opts.Kubernetes.Err != nil:
		c.reportError(name, c.opts.Kubernetes.Err)

		return
	case cluster == nil && c.opts.Config.Err != nil:
		c.report(skipped, name, "none is given")

		return
	case cluster == nil:
		c.report(passed, name, "not needed, as all pools are Static")

		return
	}

	// Anybody who is signed in may ask this, so it tells bad credentials from missing permissions.
	_, err := cluster.Allowed(ctx, kube.Permissions(kube.FeatureWatch)[0], "list", "")

	switch {
	case apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err):
		c.report(failed, name, "%s does not accept the credentials: %v. Renew those in the kubeconfig.", cluster.Host(), err)
	case err != nil:
		c.report(failed, name, "%s does not answer: %v. Check the kubeconfig's server and certificate, and the way there.", cluster.Host(), err)
	case cluster.NamespaceMissing(ctx):
		c.report(failed, name, "%s has no namespace %s. Give --namespace the one that the infra provider puts its VMs in.", cluster.Host(), cluster.Namespace())
	default:
		c.cluster = cluster

		c.report(passed, name, "%s answers; the namespace is %s", cluster.Host(), cluster.Namespace())
	}
}

func (c *checker) checkRBAC(ctx context.Context) {
	const name = "rbac"

	if c.cluster == nil || c.opts.Config.Err != nil {
		c.report(skipped, name, "it needs Kubernetes and the config")

		return
	}

	// Given a cluster, `run` follows its Services even if all pools are Static.
	features := append(kube.Features(c.opts.Config.Value, c.opts.LeaderElect), kube.FeatureWatch)
	verbs, lacking := 0, false

	for _, permission := range kube.Permissions(features...) {
		var denied []string

		for _, verb := range permission.Verbs {
			var object string

			// A Role may grant these on the one Lease alone.
			if permission.Feature == kube.FeatureLease && verb != "create" {
				object = kube.LeaseName(c.opts.Provider)
			}

			allowed, err := c.cluster.Allowed(ctx, permission, verb, object)
			if err != nil {
				c.cluster = nil

				c.report(failed, name, "Kubernetes has stopped answering: %v. Check the API server.", err)

				return
			}

			if verbs++; !allowed {
				denied = append(denied, verb)
			}
		}

		if len(denied) == 0 {
			continue
		}

		role := "a Role in the namespace " + c.cluster.Namespace()
		if permission.ClusterWide {
			role = "a ClusterRole"
		}

		lacking = true

		c.report(failed, name, "may not %s %s, which is needed for %s. Add that to %s.",
			strings.Join(denied, ", "), strings.TrimSuffix(permission.Resource+"."+permission.Group, "."), permission.Feature, role)
	}

	if !lacking {
		c.report(passed, name, "all %d verbs that this config needs are allowed", verbs)
	}
}

func (c *checker) checkOrphans(ctx context.Context) {
	const name = "orphans"

	if c.cluster == nil || c.inventory == nil {
		c.report(skipped, name, "it needs Omni and Kubernetes")

		return
	}

	switch err := c.inventory.ReadKubernetes(ctx, c.cluster); {
	case apierrors.IsForbidden(err):
		c.report(skipped, name, "these credentials may not list Services and EndpointSlices")

		return
	case err != nil:
		c.cluster = nil

		c.report(failed, name, "%v. Check the API server.", err)

		return
	}

	var orphans []string

	for _, machine := range c.inventory.Machines() {
		if machine.Orphaned() && machine.Service != nil {
			orphans = append(orphans, machine.Service.Name)
		}
	}

	for _, apiServer := range c.inventory.APIServers() {
		if apiServer.Orphaned && apiServer.Service != nil {
			orphans = append(orphans, apiServer.Service.Name)
		}
	}

	if len(orphans) == 0 {
		c.report(passed, name, "this Omni accounts for all our Services")

		return
	}

	c.report(failed, name, "this Omni knows nothing of %s of ours, such as %s. Check the Omni endpoint and the provider ID; "+
		"if both are right, delete them with kubectl.", count(len(orphans), "Service"), orphans[0])
}
