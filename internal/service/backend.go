// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// SliceManager is the value of the managed-by label on our EndpointSlices, which keeps Kubernetes's controllers off them.
const SliceManager = "omni-kubespan.dev"

// Backends returns the addresses to which a Service forwards, and what is wrong with them. While any backend is ready, those that are not are left out.
func Backends(service *corev1.Service, endpointSlices []*discoveryv1.EndpointSlice) ([]netip.Addr, resources.Condition) {
	var all, ready []discoveryv1.Endpoint

	for _, slice := range endpointSlices {
		for _, endpoint := range slice.Endpoints {
			// The pod of a VM that restarts lingers beside its successor.
			if terminating := endpoint.Conditions.Terminating; terminating != nil && *terminating {
				continue
			}

			if all = append(all, endpoint); endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready {
				ready = append(ready, endpoint)
			}
		}
	}

	used := ready
	if len(ready) == 0 {
		used = all
	}

	addrs := xslices.FlatMap(used, func(endpoint discoveryv1.Endpoint) []netip.Addr { return ParseAddrs(endpoint.Addresses) })
	slices.SortFunc(addrs, netip.Addr.Compare)

	addrs, pods := slices.Compact(addrs), podsOf(used)
	selector := labels.Set(service.Spec.Selector).String()

	switch vms := oneForEachVM(service, podsOf(all), pods); {
	case len(vms) > 1:
		// Without the pods' addresses: a selector that matches every VM would have each exposure list them all.
		return nil, resources.ReasonMultipleBackends.Because("the selector %s matches several pods, among them %s and %s", selector, vms[0], vms[1])
	case len(addrs) == 0 && selector == "":
		return nil, resources.ReasonNoBackend.Because("the Service %s has no selector and no backend address yet", service.Name)
	case len(addrs) == 0:
		return nil, resources.ReasonNoBackend.Because("the selector %s matches no running pod in the namespace %s", selector, service.Namespace)
	case len(ready) == 0:
		return addrs, resources.ReasonBackendNotReady.Because("the backend %s is not ready, so it takes no new flows", strings.Join(pods, " or "))
	default:
		return addrs, resources.Condition{}
	}
}

// BackendSlices returns the EndpointSlices of a machine that is no pod: one address for each family of the Service.
// It returns none where it knows no address, and the current ones then stand.
func BackendSlices(
	service *corev1.Service, hosts []config.Host, held []netip.Addr, lookup Lookup,
) ([]*discoveryv1.EndpointSlice, resources.Condition) {
	addrs, problem := ResolveAll(hosts, held, lookup)

	var result []*discoveryv1.EndpointSlice

	for _, family := range service.Spec.IPFamilies {
		candidates := addrs

		// A held address may be that of a name on which DNS is silent, as after a restart. No later host takes its place.
		if i := slices.IndexFunc(hosts, func(host config.Host) bool { return lookup.isSilentOn(string(host), resources.IPFamily(family)) }); i >= 0 {
			earlier, _ := ResolveAll(hosts[:i], held, lookup)
			candidates = slices.Concat(earlier, held, addrs)
		}

		if found := OfFamilies(candidates, []resources.IPFamily{resources.IPFamily(family)}); len(found) > 0 {
			result = append(result, EndpointSlice(service, family, found[:1]))
		}
	}

	if len(result) == 0 && len(addrs) > 0 {
		problem = resources.ReasonInvalidBackend.Because("the backend %v has no address of the Service's families, %v", addrs, service.Spec.IPFamilies)
	}

	return result, cmp.Or(NeedsPods(service), problem)
}

// EndpointSlice returns a slice of ours for a Service that has no selector and one port.
func EndpointSlice(service *corev1.Service, family corev1.IPFamily, addrs []netip.Addr) *discoveryv1.EndpointSlice {
	port := service.Spec.Ports[0]
	sliceLabels := map[string]string{discoveryv1.LabelServiceName: service.Name, discoveryv1.LabelManagedBy: SliceManager}

	for key, value := range service.Labels {
		if strings.HasPrefix(key, resources.LabelPrefix) {
			sliceLabels[key] = value
		}
	}

	return &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Name:            SliceName(service.Name, family),
			Labels:          sliceLabels,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID}},
		},
		AddressType: discoveryv1.AddressType(family),
		Ports:       []discoveryv1.EndpointPort{{Name: new(port.Name), Protocol: new(port.Protocol), Port: new(port.TargetPort.IntVal)}},
		Endpoints: xslices.Map(addrs, func(addr netip.Addr) discoveryv1.Endpoint {
			return discoveryv1.Endpoint{Addresses: []string{addr.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}
		}),
	}
}

// SliceName returns the name of our EndpointSlice of one family.
func SliceName(service string, family corev1.IPFamily) string {
	return service + "-" + strings.ToLower(string(family))
}

// mergeSlice returns a copy of the current slice with our fields as desired.
func mergeSlice(current, desired *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	merged := current.DeepCopy()
	merged.Labels = overlay(merged.Labels, nil, desired.Labels)
	merged.OwnerReferences, merged.Ports, merged.Endpoints = desired.OwnerReferences, desired.Ports, desired.Endpoints

	return merged
}

// Forwardable returns those of a machine's addresses to which the Service can forward.
func Forwardable(service *corev1.Service, addrs []netip.Addr) []netip.Addr {
	return OfFamilies(addrs, familiesOf(service))
}
