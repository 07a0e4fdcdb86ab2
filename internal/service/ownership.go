// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Owns reports whether a Kubernetes object has our owner label.
func Owns(provider resources.Provider, object metav1.Object) bool {
	return object.GetLabels()[resources.LabelOwner] == resources.LabelValue(string(provider))
}

// IsOurs reports whether we made a Service, which may be nil. One whose labels were wiped by hand is known by its copy of the claim.
func IsOurs(provider resources.Provider, service *corev1.Service) bool {
	if service == nil {
		return false
	}

	if metav1.HasLabel(service.ObjectMeta, resources.LabelOwner) {
		return Owns(provider, service)
	}

	_, forMachine := ClaimOf(service)
	_, forAPIServer := APIServerClaimOf(service)

	return forMachine || forAPIServer
}

// ClaimOf reads the copy of a machine's claim from its Service.
func ClaimOf(service *corev1.Service) (allocator.Claim, bool) {
	claim, ok := allocator.DecodeClaim(service.Annotations)

	return claim, ok && service.Name == resources.ServiceName(claim.MachineRequest)
}

// APIServerClaimOf reads the copy of a claim from a Service, which may be nil. One without source ranges is none of ours.
func APIServerClaimOf(service *corev1.Service) (resources.APIServerClaim, bool) {
	var claim resources.APIServerClaim

	if service == nil || json.Unmarshal([]byte(service.Annotations[resources.AnnotationAPIServer]), &claim) != nil {
		return resources.APIServerClaim{}, false
	}

	return claim, service.Name == resources.APIServerServiceName(claim.MachineSet) && claim.Port != 0 &&
		claim.Frozen.Type == resources.PoolLoadBalancer && len(claim.Settings.SourceRanges) > 0
}
