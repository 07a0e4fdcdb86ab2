// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/siderolabs/gen/ensure"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/omni-kubespan/omni-kubespan/internal/apiserver"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const reasonNetworkPolicyDenies resources.Reason = "NetworkPolicyDenies"

// checkPolicies only warns: the CNI may enforce no policy, or admit the port by one of its own kind.
func (c *checker) checkPolicies(ctx context.Context, cluster *kube.Client, taken *snapshot.Snapshot, pods []*corev1.Pod) {
	const name = "policies"

	subjects, ok := c.subjects(name, taken)
	if !ok {
		return
	}

	if pools := c.poolsWithServices(); len(subjects) == 0 && len(pools) > 0 {
		subjects = append(subjects, c.nextMachine(pools[0], nil))
	}

	if subjects = xslices.Filter(subjects, func(s subject) bool { return len(s.claim.Settings.Selector) > 0 }); cluster == nil || len(subjects) == 0 {
		c.report(skipped, name, "it needs Kubernetes, and machines with a pod selector")

		return
	}

	policies, err := cluster.NetworkPolicies(ctx)

	switch {
	case apierrors.IsForbidden(err):
		c.report(skipped, name, "these credentials may not list NetworkPolicies. Check again with some that may.")

		return
	case err != nil:
		c.report(failed, name, "failed to list the NetworkPolicies: %v. Check the API server.", err)

		return
	}

	var causes report.Causes

	// Sets whose policies would differ only in their names share one.
	cfg, cures := c.opts.Config.Value, map[string]string{}

	for _, s := range subjects {
		denying := denyingPolicies(policies, labelsOf(s.claim.Settings.Selector, pods))
		if len(denying) == 0 {
			continue
		}

		warning := report.Warning{Condition: reasonNetworkPolicyDenies.Because(
			"the NetworkPolicy %s shuts out UDP %d from outside the cluster", strings.Join(denying, " with "), resources.KubeSpanPort)}
		warning.Cure = "Apply this policy too, unless the CNI admits that port in another way."
		_, hasAPIServer := apiserver.NewClaim(cfg, s.facts.MachineSet)

		if cure, err := service.NetworkPolicy(cfg.Backend, s.facts.Machine, cluster.Namespace, hasAPIServer, len(cfg.KubeSpan.Direct()) > 0); err == nil {
			warning.Patch = cmp.Or(cures[cure.Spec.String()], string(ensure.Value(yaml.Marshal(cure))))
			cures[cure.Spec.String()] = warning.Patch
		}

		causes.Add(warning, s.facts.MachineSet)
	}

	for _, cause := range causes.All {
		c.reportWarning(warned, name, "the VMs of "+output.Some(cause.Of), cause.Warning)
	}

	if len(causes.All) == 0 {
		c.report(passed, name, "no NetworkPolicy shuts out the VMs' UDP %d", resources.KubeSpanPort)
	}
}

// labelsOf returns the labels of the pod that a selector matches, or else those that it is sure to have.
func labelsOf(selector labels.Set, pods []*corev1.Pod) labels.Set {
	wanted := labels.SelectorFromValidatedSet(selector)

	if i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return wanted.Matches(labels.Set(pod.Labels)) }); i >= 0 {
		return pods[i].Labels
	}

	return selector
}

// denyingPolicies names the policies that isolate a pod, unless one of them admits KubeSpan.
func denyingPolicies(policies []*networkingv1.NetworkPolicy, pod labels.Set) []string {
	var names []string

	for _, policy := range policies {
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		if err != nil || !selector.Matches(pod) || !slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			continue
		}

		if slices.ContainsFunc(policy.Spec.Ingress, admitsKubeSpan) {
			return nil
		}

		names = append(names, policy.Name)
	}

	return names
}

// admitsKubeSpan trusts any ipBlock, as the workers' addresses are unknown. Selectors admit pods alone.
func admitsKubeSpan(rule networkingv1.NetworkPolicyIngressRule) bool {
	isOutside := func(peer networkingv1.NetworkPolicyPeer) bool { return peer.IPBlock != nil }
	isKubeSpan := func(port networkingv1.NetworkPolicyPort) bool {
		if port.Protocol == nil || *port.Protocol != corev1.ProtocolUDP {
			return false
		}

		return port.Port == nil || (port.Port.IntVal <= resources.KubeSpanPort && resources.KubeSpanPort <= *cmp.Or(port.EndPort, &port.Port.IntVal))
	}

	return (len(rule.From) == 0 || slices.ContainsFunc(rule.From, isOutside)) && (len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, isKubeSpan))
}
