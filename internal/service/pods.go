// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// launcherName is how KubeVirt names each pod of a VM. Kubernetes adds the five random characters, and cuts the rest to fit 63.
var launcherName = regexp.MustCompile(`^virt-launcher-(.+-|.{44})[a-z0-9]{5}$`)

func podsOf(endpoints []discoveryv1.Endpoint) []string {
	var pods []string

	for _, endpoint := range endpoints {
		if endpoint.TargetRef != nil {
			pods = append(pods, endpoint.TargetRef.Name)
		}
	}

	slices.Sort(pods)

	return slices.Compact(pods)
}

// oneForEachVM returns a pod for each VM behind a Service. A VM has two pods during a live migration, and the old one lingers after it.
// Pods whose names do not tell their VM count as one VM each, but only if they are used.
func oneForEachVM(service *corev1.Service, all, used []string) []string {
	vmOf := func(pod string) string { return launcherName.FindStringSubmatch(pod)[1] }

	if vms := xslices.Deduplicate(xslices.Filter(all, launcherName.MatchString), vmOf); len(vms) > 1 {
		return vms
	}

	// A name that was cut may be that of a set's every VM, unless the selector has the machine's whole name.
	request, labelled := service.Labels[resources.LabelMachineRequest]
	selectsOne := labelled && slices.Contains(slices.Collect(maps.Values(service.Spec.Selector)), request)

	return xslices.Deduplicate(used, func(pod string) string {
		if launcherName.MatchString(pod) && (len(pod) < validation.DNS1123LabelMaxLength || selectsOne) {
			return vmOf(pod)
		}

		return pod
	})
}

// NeedsPods says why no traffic from outside reaches the addresses in EndpointSlices of ours, which name neither a pod nor a node.
// The config refuses the same, but cannot know which pool provider data asks for, or what a claim has kept.
func NeedsPods(service *corev1.Service) resources.Condition {
	var problem resources.Condition

	generic, _ := loadbalancer.Lookup("")

	switch {
	case service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal:
		problem = resources.ReasonInvalidBackend.Because("the Service %s has the traffic policy Local, and its backend is on no node", service.Name)
		problem.Cure = "Set the pool's `trafficPolicy` to Cluster."
	case generic.Targets(*cmp.Or(service.Spec.LoadBalancerClass, new("")), service.Annotations) == loadbalancer.TargetsPods:
		problem = resources.ReasonInvalidBackend.Because("the Service %s has ip targets, with which AWS skips endpoints that name no pod", service.Name)
		problem.Cure = "Set " + loadbalancer.TargetTypeAnnotation + " to instance in the annotations of the Service's pool."
	}

	return problem
}
