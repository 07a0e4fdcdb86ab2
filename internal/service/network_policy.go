// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// NetworkPolicy returns the policy that lets the pods of a machine's set be reached, where the namespace denies by default.
// It admits any source, as packets come from the host's nodes and from other VMs as well as from the workers.
func NetworkPolicy(backend config.Backend, machine config.Machine, namespace string, apiServer, directNetworks bool) (*networkingv1.NetworkPolicy, error) {
	pods, err := podsOfSet(backend, machine)
	if err != nil {
		return nil, fmt.Errorf("the pods of %q cannot be selected: %w", machine.MachineSet, err)
	}

	ports := []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolUDP), Port: new(intstr.FromInt32(resources.KubeSpanPort))}}
	if apiServer {
		ports = append(ports, networkingv1.NetworkPolicyPort{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(resources.APIServerPort))})
	}

	rules := []networkingv1.NetworkPolicyIngressRule{{Ports: ports}}
	if directNetworks {
		rules = append(rules, networkingv1.NetworkPolicyIngressRule{From: []networkingv1.NetworkPolicyPeer{{PodSelector: &pods}}})
	}

	return &networkingv1.NetworkPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "NetworkPolicy"},
		ObjectMeta: metav1.ObjectMeta{Name: resources.ServiceName(machine.MachineSet), Namespace: namespace},
		Spec:       networkingv1.NetworkPolicySpec{PodSelector: pods, PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}, Ingress: rules},
	}, nil
}

// podsOfSet selects any machine that the set may get, so a label that differs between two of them need only exist.
func podsOfSet(backend config.Backend, machine config.Machine) (metav1.LabelSelector, error) {
	var pods metav1.LabelSelector

	first, err := backend.RenderSelector(machine)
	if err != nil {
		return pods, err
	}

	second, err := backend.RenderSelector(config.Machine{ProviderID: machine.ProviderID, MachineSet: machine.MachineSet, RequestID: machine.MachineSet + "-other"})

	for _, key := range slices.Sorted(maps.Keys(first)) {
		if first[key] == second[key] {
			metav1.AddLabelToSelector(&pods, key, first[key])
		} else {
			pods.MatchExpressions = append(pods.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpExists})
		}
	}

	return pods, err
}
