// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"time"

	"github.com/siderolabs/omni/client/pkg/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// Connect returns the real Omni client for an encoded key. It reconnects quickly, so that tests need not wait after an outage.
func Connect(endpoint, encodedKey string) (*client.Client, error) {
	return client.New(endpoint,
		client.WithServiceAccount(encodedKey),
		client.WithGrpcOpts(grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		})),
	)
}
