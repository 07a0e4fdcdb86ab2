// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/kube"
)

// Rules returns what the features need, as the rules of a Role and of a ClusterRole.
func Rules(features ...kube.Feature) (role, clusterRole []rbacv1.PolicyRule) {
	for _, permission := range kube.Permissions(features...) {
		rule := rbacv1.PolicyRule{APIGroups: []string{permission.Group}, Resources: []string{permission.Resource}, Verbs: slices.Clone(permission.Verbs)}

		if permission.ClusterWide {
			clusterRole = append(clusterRole, rule)
		} else {
			role = append(role, rule)
		}
	}

	return role, clusterRole
}
