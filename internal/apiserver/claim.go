// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// APIServerClaim is what a set's API server endpoint holds for as long as the set has machines.
type APIServerClaim = resources.APIServerClaim

// NewAPIServerClaim returns the claim that the config gives a set, without its machines, and false if it gives none.
func NewAPIServerClaim(cfg config.Config, machineSet string) (APIServerClaim, bool) {
	rule, matched := allocator.MatchRule(cfg, machineSet)
	if !matched || rule.APIServer == nil || machineSet == "" {
		return APIServerClaim{}, false
	}

	server := rule.APIServer
	pool := cfg.Pools[server.Pool]

	// A node port is a way around the source ranges, so there is none where the load balancer is known to do without.
	allocateNodePorts := pool.AllocateNodePorts
	if preset, _ := loadbalancer.Lookup(pool.LoadBalancer); allocateNodePorts == nil && preset.NeedsNoNodePort {
		allocateNodePorts = new(false)
	}

	return APIServerClaim{
		MachineSet: machineSet,
		Pool:       server.Pool,
		Port:       server.Port,
		Frozen: resources.FrozenSettings{
			Type: resources.PoolLoadBalancer, LoadBalancer: pool.LoadBalancer, Address: server.Address, Class: pool.Class, IPFamilies: pool.IPFamilies,
		},
		Settings: resources.Settings{
			Advertise:         xslices.Map(server.Advertise, func(host config.Host) string { return string(host) }),
			SourceRanges:      server.SourceRanges,
			Annotations:       pool.Annotations,
			Labels:            pool.Labels,
			AllocateNodePorts: allocateNodePorts,
		},
	}, true
}

// RefreshAPIServerClaim applies to a held claim those edits of the config that cannot move it, and warns of the others.
func RefreshAPIServerClaim(cfg config.Config, held APIServerClaim) (APIServerClaim, []resources.Condition) {
	wanted, configured := NewAPIServerClaim(cfg, held.MachineSet)
	if !configured {
		return held, []resources.Condition{resources.ReasonAPIServerKept.Because(
			"no rule gives this set an apiServer any more; its Service stays as it is, as clients may use it")}
	}

	kept := allocator.ChangedFields(held.Frozen, wanted.Frozen)
	settings := wanted.Settings

	if held.Port != wanted.Port {
		kept = append(kept, "port")
	}

	if held.Pool != wanted.Pool {
		kept = append(kept, "pool")
	}

	// These only make sense with frozen settings that the claim does not have.
	if !slices.Equal(held.Frozen.Address, wanted.Frozen.Address) {
		settings.Advertise = held.Settings.Advertise
	}

	if held.Pool != wanted.Pool || held.Frozen.LoadBalancer != wanted.Frozen.LoadBalancer || held.Frozen.Class != wanted.Frozen.Class {
		settings.Annotations, settings.Labels, settings.AllocateNodePorts = held.Settings.Annotations, held.Settings.Labels, held.Settings.AllocateNodePorts
	}

	held.Settings = settings

	if len(kept) == 0 {
		return held, nil
	}

	return held, []resources.Condition{resources.ReasonAPIServerKept.Because(
		"the config has changed since this set got its API server endpoint; it keeps its %s", strings.Join(kept, ", "))}
}

// MovesAPIServer reports whether two claims of a set differ in what holds for as long as the set has machines.
func MovesAPIServer(from, to APIServerClaim) bool {
	return from.Port != to.Port || from.Pool != to.Pool || len(allocator.ChangedFields(from.Frozen, to.Frozen)) > 0
}

// APIServerService returns the Service that a claim calls for: a new one, or a copy of the current one with only our fields changed.
func APIServerService(provider resources.Provider, claim APIServerClaim, current *corev1.Service) *corev1.Service {
	record, err := json.Marshal(claim)
	if err != nil {
		panic(err) // strings, numbers and netip values always encode
	}

	shape := service.Shape{
		Name: resources.APIServerServiceName(claim.MachineSet),
		Port: corev1.ServicePort{Name: "https", Protocol: corev1.ProtocolTCP, Port: int32(claim.Port), TargetPort: intstr.FromInt32(resources.APIServerPort)},

		Labels:      map[string]string{resources.LabelAPIServer: resources.LabelValue(claim.MachineSet)},
		Annotations: map[string]string{resources.AnnotationAPIServer: string(record)},
	}

	if previous, ok := DecodeAPIServerClaim(current); ok {
		shape.Previous = previous.Settings
	}

	return service.Build(provider, asClaim(claim), shape, current)
}

// asClaim lets the functions for a machine's Service work on a set's.
func asClaim(claim APIServerClaim) allocator.Claim {
	return allocator.Claim{MachineSet: claim.MachineSet, Pool: claim.Pool, Port: claim.Port, Assigned: claim.Assigned, Frozen: claim.Frozen, Settings: claim.Settings}
}

// MadeForAPIServer reports whether we made the Service for a set. One whose labels were wiped by hand is known by its annotation.
func MadeForAPIServer(provider resources.Provider, machineSet string, svc *corev1.Service) bool {
	if svc == nil || svc.Name != resources.APIServerServiceName(machineSet) {
		return false
	}

	if metav1.HasLabel(svc.ObjectMeta, resources.LabelOwner) {
		return service.Owns(provider, svc)
	}

	_, ok := DecodeAPIServerClaim(svc)

	return ok
}

// DecodeAPIServerClaim is service.APIServerClaimOf.
var DecodeAPIServerClaim = service.APIServerClaimOf
