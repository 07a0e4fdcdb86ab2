// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package gateway

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/siderolabs/gen/ensure"
	"github.com/siderolabs/grpc-proxy/proxy"
	"github.com/siderolabs/omni/client/pkg/constants"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/keepalive"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
)

// dial reads the URL as Omni's client does: https is TLS, and grpc or http is plain text.
func dial(omni omniconn.Options) (*grpc.ClientConn, error) {
	endpoint := strings.TrimSpace(omni.Endpoint)
	if err := omniconn.CheckEndpoint(endpoint); err != nil {
		return nil, err
	}

	parsed := ensure.Value(url.Parse(endpoint))
	transport, defaultPort := insecure.NewCredentials(), "80"

	if parsed.Scheme == "https" {
		transport, defaultPort = credentials.NewTLS(&tls.Config{InsecureSkipVerify: omni.InsecureSkipVerify}), "443"
	}

	// A standing gateway must not lag minutes behind an Omni that is back.
	reconnect := backoff.DefaultConfig
	reconnect.MaxDelay = 3 * time.Second

	return grpc.NewClient(net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), defaultPort)),
		grpc.WithTransportCredentials(transport),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: time.Minute}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
		grpc.WithDefaultCallOptions(
			grpc.ForceCodecV2(proxy.Codec()),
			grpc.CallContentSubtype("proto"), // else the codec's own name goes into the content type
			grpc.MaxCallRecvMsgSize(constants.GRPCMaxMessageSize),
			grpc.UseCompressor(gzip.Name),
		),
	)
}
