// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
)

func (c *checker) checkKubernetes(ctx context.Context) *kube.Client {
	const name = "kubernetes"

	cluster := c.opts.Kubernetes.Value

	switch {
	case c.opts.Kubernetes.Err != nil:
		c.reportError(name, c.opts.Kubernetes.Err)
	case cluster == nil && c.opts.Config.Err != nil:
		c.report(skipped, name, "none is given")
	case cluster == nil:
		c.report(passed, name, "not needed, as all pools are Static")
	default:
		return c.reach(ctx, name, cluster)
	}

	return nil
}

func (c *checker) reach(ctx context.Context, name string, cluster *kube.Client) *kube.Client {
	// Anybody who is signed in may ask this, so it tells bad credentials from missing permissions.
	_, err := cluster.Allowed(ctx, kube.Permissions(kube.FeatureWatch)[0], "list", "")

	switch {
	case apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err):
		c.report(failed, name, "%s does not accept the credentials: %v. Renew those in the kubeconfig.", cluster.Host, err)
	case err != nil:
		c.report(failed, name, "%s does not answer: %v. Check the kubeconfig's server and certificate, and the way there.", cluster.Host, err)
	case cluster.NamespaceMissing(ctx):
		c.report(failed, name, "%s has no namespace %s. Give --namespace the one that the infra provider puts its VMs in.", cluster.Host, cluster.Namespace)
	default:
		c.report(passed, name, "%s answers; the namespace is %s", cluster.Host, cluster.Namespace)

		return cluster
	}

	return nil
}

// checkRBAC returns the cluster, unless it has stopped answering. So does checkOrphans.
func (c *checker) checkRBAC(ctx context.Context, cluster *kube.Client) *kube.Client {
	const name = "rbac"

	if cluster == nil || c.opts.Config.Err != nil {
		c.report(skipped, name, "it needs Kubernetes and the config")

		return cluster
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

			allowed, err := cluster.Allowed(ctx, permission, verb, object)
			if err != nil {
				c.report(failed, name, "Kubernetes has stopped answering: %v. Check the API server.", err)

				return nil
			}

			if verbs++; !allowed {
				denied = append(denied, verb)
			}
		}

		if len(denied) == 0 {
			continue
		}

		role := "a Role in the namespace " + cluster.Namespace
		if permission.ClusterWide {
			role = "a ClusterRole"
		}

		lacking = true
		mayNot := "may not " + strings.Join(denied, ", ") + " " + strings.TrimSuffix(permission.Resource+"."+permission.Group, ".")

		if permission.Optional {
			c.report(warned, name, "%s. All machines are served without that, but less is told of their Services. Add it to %s.", mayNot, role)
		} else {
			c.report(failed, name, "%s, which is needed for %s. Add that to %s.", mayNot, permission.Feature, role)
		}
	}

	if !lacking {
		c.report(passed, name, "all %d verbs that this config needs are allowed", verbs)
	}

	return cluster
}

func (c *checker) checkOrphans(ctx context.Context, cluster *kube.Client, taken *snapshot.Snapshot) *kube.Client {
	const name = "orphans"

	if cluster == nil || taken == nil {
		c.report(skipped, name, "it needs Omni and Kubernetes")

		return cluster
	}

	err := taken.ReadKubernetes(ctx, cluster)

	orphans := taken.Orphans()
	if len(orphans) > 0 {
		orphans, err = snapshot.ReadOrphans(ctx, c.opts.Omni.Value.State, c.opts.Provider, cluster)
	}

	switch {
	case apierrors.IsForbidden(err):
		c.report(skipped, name, "these credentials may not list Services and EndpointSlices")

		return cluster
	case err != nil:
		c.report(failed, name, "%v. Check the API server.", err)

		return nil
	}

	if len(orphans) == 0 {
		c.report(passed, name, "this Omni accounts for all our Services")

		return cluster
	}

	c.report(failed, name, "this Omni knows nothing of %s of ours, such as %s. Check the Omni endpoint and the provider ID; "+
		"if both are right, run `omni-kubespan cleanup --orphans`.", count(len(orphans), "Service"), orphans[0].ServiceName())

	return cluster
}
