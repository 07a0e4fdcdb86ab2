// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// hostAddresses are addresses in the host cluster's pod and service networks.
type hostAddresses struct {
	// sets has those of each machine set's VMs, if they are in the host cluster. uuids has the UUIDs of every selected set.
	sets  map[string]report.Hosts
	uuids map[string][]string
	// any are those of other pods and Services, which show the networks before there is a VM.
	any report.Hosts
	// pods are all that run, if they may be listed.
	pods []*corev1.Pod
}

// add notes a machine's pod addresses, and the cluster IPs that it announces or would.
func (h hostAddresses) add(s subject, pods []netip.Addr) {
	own := report.Hosts{Pods: pods, ClusterIPs: service.AddressesOf(s.claim.Announcement.ClusterEndpoints)}

	if !s.OwnsPatch {
		own.ClusterIPs = h.any.ClusterIPs
	}

	all := h.sets[s.facts.MachineSet]

	all.Add(own)
	h.sets[s.facts.MachineSet] = all
}

// announcesClusterIPs reports whether a new machine may.
func announcesClusterIPs(cfg config.Config) bool {
	return cfg.KubeSpan.Endpoints != resources.EndpointsAll && len(cfg.Backend.Selector) > 0 &&
		slices.ContainsFunc(slices.Collect(maps.Values(cfg.Pools)), func(pool config.Pool) bool { return allocator.HasService(pool.Type) })
}

// checkBackends matches each selector against the pods. `run` has no right to those, so with its credentials the EndpointSlices stand in.
func (c *checker) checkBackends(ctx context.Context, cluster *kube.Client, taken *snapshot.Snapshot) hostAddresses {
	const name = "backends"

	hosts := hostAddresses{sets: map[string]report.Hosts{}, uuids: map[string][]string{}}

	subjects, ok := c.subjects(name, taken)
	if !ok {
		return hosts
	}

	for _, s := range subjects {
		if !s.selection.Denied {
			hosts.uuids[s.facts.MachineSet] = append(hosts.uuids[s.facts.MachineSet], s.UUID())
		}
	}

	if cluster == nil {
		c.report(skipped, name, "it needs Kubernetes")

		return hosts
	}

	running, err := cluster.RunningPods(ctx)
	if err != nil && !apierrors.IsForbidden(err) {
		c.report(failed, name, "failed to list the pods: %v. Check the API server.", err)

		return hosts
	}

	if hosts.pods, hosts.any.Pods = running, podAddrs(running); announcesClusterIPs(c.opts.Config.Value) {
		hosts.any.ClusterIPs = service.ParseAddrs(cluster.SampleClusterIPs(ctx))
	}

	good, unseen, total := 0, 0, 0

	for _, s := range subjects {
		if len(s.claim.Settings.Selector) == 0 {
			// The Service of an External pool may lead to a pod all the same.
			if s.OwnsPatch && len(s.claim.Announcement.ClusterEndpoints) > 0 {
				hosts.add(s, nil)
			}

			continue
		}

		total++

		svc, endpointSlices := s.Service, s.Slices

		if err == nil {
			svc = &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Labels: map[string]string{resources.LabelMachineRequest: s.ID}},
				Spec:       corev1.ServiceSpec{Selector: s.claim.Settings.Selector},
			}
			endpointSlices = slicesOf(running, s.claim.Settings.Selector)
		} else if svc == nil || !maps.Equal(svc.Spec.Selector, s.claim.Settings.Selector) {
			unseen++

			hosts.add(s, nil)

			continue
		}

		addrs, problem := service.Backends(svc, endpointSlices)
		hosts.add(s, addrs)

		switch {
		case problem.Reason == "":
			good++
		case problem.Reason == resources.ReasonBackendNotReady || (problem.Reason == resources.ReasonNoBackend && s.UUID() == ""):
			// A machine that has not joined Omni may well have no pod yet.
			c.reportCondition(warned, name, s.ID, problem)
		default:
			c.reportCondition(failed, name, s.ID, problem)
		}
	}

	switch {
	case total == 0:
		c.report(skipped, name, "no selected machine has a pod selector")
	case unseen > 0:
		c.report(skipped, name, "no Service has the selector of %s yet, and these credentials may not list pods. Check again with some that may.",
			count(unseen, "machine"))
	case good == total:
		c.report(passed, name, "each selector matches one ready pod, for %s", count(total, "machine"))
	}

	return hosts
}

func podAddrs(pods []*corev1.Pod) []netip.Addr {
	var addrs []netip.Addr

	for _, pod := range pods {
		for _, ip := range pod.Status.PodIPs {
			if addr, err := netip.ParseAddr(ip.IP); err == nil && !pod.Spec.HostNetwork {
				addrs = append(addrs, addr)
			}
		}
	}

	return addrs
}

// slicesOf returns what Kubernetes would make of a selector, so that the controller's own judgment applies.
func slicesOf(pods []*corev1.Pod, selector map[string]string) []*discoveryv1.EndpointSlice {
	slice, wanted := &discoveryv1.EndpointSlice{}, labels.SelectorFromValidatedSet(selector)

	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || !wanted.Matches(labels.Set(pod.Labels)) {
			continue
		}

		ready := slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
			return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
		})
		endpoint := discoveryv1.Endpoint{Conditions: discoveryv1.EndpointConditions{Ready: &ready}, TargetRef: &corev1.ObjectReference{Name: pod.Name}}

		for _, ip := range pod.Status.PodIPs {
			endpoint.Addresses = append(endpoint.Addresses, ip.IP)
		}

		// A VM that migrates has more than one, but these are enough to tell that there are several VMs.
		if slice.Endpoints = append(slice.Endpoints, endpoint); len(slice.Endpoints) == 10 {
			break
		}
	}

	return []*discoveryv1.EndpointSlice{slice}
}
