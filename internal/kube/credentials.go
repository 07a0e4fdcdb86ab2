// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kube

import (
	"fmt"
	"net/http"

	"k8s.io/client-go/rest"
)

// CheckCredentials has a kubeconfig's plugin or auth provider sign a request that is never sent, so that its failure is not taken for the server's.
func CheckCredentials(config *rest.Config) error {
	config = rest.CopyConfig(config)
	config.WrapTransport = nil

	signer, err := rest.HTTPWrappersForConfig(config, nowhere{})
	if err == nil {
		_, err = signer.RoundTrip(&http.Request{Header: http.Header{}}) //nolint:bodyclose // it has none
	}

	if err != nil {
		return fmt.Errorf("the kubeconfig's user cannot log in: %w. Log in again, so that kubectl works with this kubeconfig", err)
	}

	return nil
}

type nowhere struct{}

func (nowhere) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}
