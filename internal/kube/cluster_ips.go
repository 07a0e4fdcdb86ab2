// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SampleClusterIPs shows the cluster's service network, by the API server's own Service or else by some of the namespace's.
// Credentials that may read neither get nothing.
func (c *Client) SampleClusterIPs(ctx context.Context) []string {
	if own, err := c.core.Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{}); err == nil {
		return own.Spec.ClusterIPs
	}

	some, err := c.core.Services(c.Namespace).List(ctx, metav1.ListOptions{Limit: 20})
	if err != nil {
		return nil
	}

	var ips []string

	for _, service := range some.Items {
		ips = append(ips, service.Spec.ClusterIPs...)
	}

	return ips
}
