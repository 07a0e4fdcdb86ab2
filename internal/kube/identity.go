// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"context"
	"fmt"
	"net/http"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
)

// ClusterID identifies the cluster, whichever URL, certificate or user leads to it. It is empty if the API server does not tell.
//
// The usual ID, the UID of kube-system, takes a ClusterRole. This one takes no permission: each answer names the UID of the
// priority level that served it, and for a health probe that is always "exempt", which is made with the cluster and stays.
func (c *Client) ClusterID(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.core.RESTClient().Get().AbsPath("/livez").URL().String(), nil)
	if err != nil {
		return "", err
	}

	response, err := c.http.Do(request)
	if err != nil {
		return "", err
	}

	defer response.Body.Close() //nolint:errcheck // it is not read

	id, code := response.Header.Get(flowcontrolv1.ResponseHeaderMatchedPriorityLevelConfigurationUID), response.StatusCode

	if id == "" && (code == http.StatusUnauthorized || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError) {
		return "", fmt.Errorf("%s answers %s", c.Host, response.Status)
	}

	return id, nil
}
