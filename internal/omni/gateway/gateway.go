// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package gateway is a gRPC pass-through to Omni that adds our resource definitions, so that the stock omnictl knows our types.
//
// It holds no key. A call reaches Omni with the headers that its caller signed, and Omni decides what it may do.
// Whoever reads those headers can repeat the call with another body, so they are never logged, nor sent in plain text off loopback.
package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/siderolabs/gen/ensure"
	"github.com/siderolabs/grpc-proxy/proxy"
	"github.com/siderolabs/omni/client/pkg/constants"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// viaHeader lists the gateways that a call has passed.
const viaHeader = "omni-kubespan-via"

// Options configure a gateway.
type Options struct {
	// Logger gets a line for each call at the debug level. It defaults to none.
	Logger *zap.Logger
	// TLS is required unless Listen is a loopback address.
	TLS *tls.Config
	// Listen is the HOST:PORT to serve on.
	Listen string
	// Omni is where calls go.
	Omni omniconn.Options
	// Providers are those whose types are added. If empty, they are found for each caller.
	Providers []resources.Provider
}

// Gateway is a gateway that listens.
type Gateway struct {
	listener net.Listener
	omni     *grpc.ClientConn
	instance string
	options  Options
}

// Listen opens the gateway's port. Serve must follow.
func Listen(ctx context.Context, options Options) (*Gateway, error) {
	options.Logger = cmp.Or(options.Logger, zap.NewNop())

	host, _, err := net.SplitHostPort(options.Listen)
	if err != nil {
		return nil, fmt.Errorf("the address to listen on must be HOST:PORT, such as 127.0.0.1:8070: %w", err)
	}

	if options.TLS == nil && !omniconn.IsLoopback(host) {
		return nil, fmt.Errorf("%q is not a loopback address, and signed calls must not cross a network in plain text: "+
			"give --tls-cert-file and --tls-key-file, or listen on 127.0.0.1", options.Listen)
	}

	omni, err := dial(options.Omni)
	if err != nil {
		return nil, err
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", options.Listen)
	if err != nil {
		return nil, errors.Join(err, omni.Close())
	}

	return &Gateway{listener: listener, omni: omni, instance: rand.Text(), options: options}, nil
}

// URL is the gateway's address for an omnictl context or OMNI_ENDPOINT.
func (g *Gateway) URL() string {
	if g.options.TLS != nil {
		return "https://" + g.listener.Addr().String()
	}

	return "grpc://" + g.listener.Addr().String()
}

// Serve passes calls on until the context ends.
func (g *Gateway) Serve(ctx context.Context) error {
	options := []grpc.ServerOption{
		grpc.ForceServerCodecV2(proxy.Codec()),
		grpc.UnknownServiceHandler(proxy.TransparentHandler(g.direct)),
		grpc.StreamInterceptor(g.intercept),
		grpc.MaxRecvMsgSize(constants.GRPCMaxMessageSize),
		// Omni's client pings once a minute, for which gRPC's default policy would end a quiet watch.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second, PermitWithoutStream: true}),
	}

	if g.options.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(g.options.TLS)))
	}

	server := grpc.NewServer(options...)

	// The other methods of this service count as unknown, and so pass through unread.
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: v1alpha1.State_ServiceDesc.ServiceName,
		Streams: []grpc.StreamDesc{
			{StreamName: "List", Handler: g.list, ServerStreams: true},
			{StreamName: "Watch", Handler: g.watch, ServerStreams: true},
			{StreamName: "Get", Handler: g.get},
		},
	}, nil)

	// A graceful stop would wait for watches, which never end.
	defer context.AfterFunc(ctx, server.Stop)()

	err := server.Serve(g.listener)
	if errors.Is(err, grpc.ErrServerStopped) {
		err = nil
	}

	return errors.Join(err, g.omni.Close())
}

func (g *Gateway) intercept(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if slices.Contains(metadata.ValueFromIncomingContext(stream.Context(), viaHeader), g.instance) {
		return status.Errorf(codes.FailedPrecondition, "the gateway forwards to %s, which leads back to it: restart it with Omni's URL in --omni-api-endpoint",
			g.options.Omni.Endpoint)
	}

	start := time.Now()
	err := handler(server, stream)

	// Not the error's text, which may quote a header.
	g.options.Logger.Debug("call", zap.String("method", info.FullMethod), zap.Stringer("code", status.Code(err)), zap.Duration("duration", time.Since(start)))

	return err
}

func (g *Gateway) direct(context.Context, string) (proxy.Mode, []proxy.Backend, error) {
	return proxy.One2One, []proxy.Backend{&proxy.SingleBackend{
		GetConn: func(ctx context.Context) (context.Context, *grpc.ClientConn, error) {
			return g.asCaller(ctx), g.omni, nil
		},
	}}, nil
}

// asCaller returns a context whose calls carry the headers of the call being served.
func (g *Gateway) asCaller(ctx context.Context) context.Context {
	headers, _ := metadata.FromIncomingContext(ctx) // a served call always has them
	headers.Delete("grpc-accept-encoding")          // each hop agrees on its own
	headers.Append(viaHeader, g.instance)

	return metadata.NewOutgoingContext(ctx, headers)
}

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

	// A long-running gateway must not lag minutes behind an Omni that is back.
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
