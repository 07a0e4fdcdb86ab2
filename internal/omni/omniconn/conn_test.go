// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omniconn_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
)

func TestCheckEndpointAllowsPlainTextOnLoopbackOnly(t *testing.T) {
	t.Parallel()

	for _, endpoint := range []string{"https://omni.example.com", "HTTPS://192.0.2.1:8443", "grpc://127.0.0.1:8070", "http://LocalHost", "grpc://[::1]:8070"} {
		assert.NoError(t, omniconn.CheckEndpoint(endpoint), endpoint)
	}

	for _, endpoint := range []string{"http://omni.example.com", "GRPC://192.0.2.1:8080", "grpc://[2001:db8::1]:8080", "http://localhost.example.com"} {
		assert.ErrorContains(t, omniconn.CheckEndpoint(endpoint), "plain text: use Omni's https:// URL", endpoint)
	}

	assert.ErrorContains(t, omniconn.CheckEndpoint("omni.example.com"), "is no URL")
}
