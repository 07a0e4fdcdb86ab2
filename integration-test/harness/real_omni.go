// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/go-api-signature/pkg/message"
	"github.com/siderolabs/grpc-proxy/proxy"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/dnsserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

// UsesRealOmni reports whether the environment points New at a real Omni.
func UsesRealOmni() bool {
	return os.Getenv(EnvOmniEndpoint) != "" || os.Getenv(EnvOmniAdminKey) != ""
}

// RecordOmniHost copies the addresses of a real Omni into a DNS server that is about to replace the machine's own.
func RecordOmniHost(server *dnsserver.Server) error {
	if !UsesRealOmni() {
		return nil
	}

	endpoint, err := url.Parse(os.Getenv(EnvOmniEndpoint))
	if err != nil {
		return err
	}

	addresses, err := net.DefaultResolver.LookupNetIP(context.Background(), "ip", endpoint.Hostname())
	server.Set(endpoint.Hostname(), dnsserver.Record{Addresses: xslices.Map(addresses, netip.Addr.Unmap)})

	return err
}

// turn gives a real Omni to one test at a time, with its subtests, since the IDs of request sets are global there.
var turn struct {
	holder atomic.Pointer[string]
	mu     sync.Mutex
}

func takeTurn(t testing.TB) {
	if holder := turn.holder.Load(); holder != nil && strings.HasPrefix(t.Name()+"/", *holder+"/") {
		return
	}

	turn.mu.Lock()
	turn.holder.Store(new(t.Name()))

	t.Cleanup(func() {
		turn.holder.Store(nil)
		turn.mu.Unlock()
	})
}

func newRealOmni(t testing.TB, s settings) *Omni {
	t.Helper()

	endpoint, adminKey := os.Getenv(EnvOmniEndpoint), os.Getenv(EnvOmniAdminKey)
	require.True(t, endpoint != "" && adminKey != "", "set both %s and %s, or neither", EnvOmniEndpoint, EnvOmniAdminKey)

	takeTurn(t)

	admin := connect(t, endpoint, adminKey)
	counter := startWriteCounter(t, endpoint)

	o := &Omni{t: t, State: admin.Omni().State(), Endpoint: counter.endpoint, writes: counter.writes}

	created := map[string]sandbox.Key{}

	o.newKey = func(ctx context.Context, name string, role sandbox.Role, lifetime time.Duration) (sandbox.Key, error) {
		key, err := sandbox.NewKeyOn(ctx, admin, name, role, lifetime)
		if err == nil {
			created[key.Name] = key
		}

		return key, err
	}

	t.Cleanup(func() { removeAccounts(t, admin, created) })
	o.setUpProvider(cmp.Or(s.providerID, "test"+randomName()), true)
	t.Cleanup(o.removeSets) // while the VM provider still runs

	return o
}

func (o *Omni) removeSets() {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()

	sets, err := safe.StateListAll[*omni.MachineRequestSet](ctx, o.State)
	require.NoError(o.t, err)

	for set := range sets.All() {
		if set.TypedSpec().Value.ProviderId != string(o.Provider) {
			continue
		}

		if err = o.State.TeardownAndDestroy(ctx, set.Metadata()); !state.IsNotFoundError(err) {
			assert.NoError(o.t, err, "removing set %s", set.Metadata().ID())
		}
	}
}

func removeAccounts(t testing.TB, admin *client.Client, keys map[string]sandbox.Key) {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()

	for name, key := range keys {
		if id := key.ProviderID(); id != "" { // its account goes with it
			assert.NoError(t, admin.Omni().State().TeardownAndDestroy(ctx, infra.NewProvider(id).Metadata()), "removing provider %s", id)
		} else {
			assert.NoError(t, admin.Management().DestroyServiceAccount(ctx, name), "removing account %s", name)
		}
	}
}

// writeCounter passes calls on to a real Omni, and notes who writes.
type writeCounter struct {
	endpoint string
	calls    []sandbox.Call
	mu       sync.Mutex
}

func startWriteCounter(t testing.TB, endpoint string) *writeCounter {
	t.Helper()

	target, err := url.Parse(endpoint)
	require.NoError(t, err)

	transport, port := insecure.NewCredentials(), "80"
	if target.Scheme == "https" {
		transport, port = credentials.NewTLS(&tls.Config{MinVersion: tls.VersionTLS12}), "443"
	}

	conn, err := grpc.NewClient(net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), port)),
		grpc.WithTransportCredentials(transport), grpc.WithDefaultCallOptions(grpc.ForceCodecV2(proxy.Codec())))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)

	counter := &writeCounter{endpoint: "grpc://" + listener.Addr().String()}

	director := func(ctx context.Context, _ string) (proxy.Mode, []proxy.Backend, error) {
		headers, _ := metadata.FromIncomingContext(ctx)

		return proxy.One2One, []proxy.Backend{&proxy.SingleBackend{GetConn: func(ctx context.Context) (context.Context, *grpc.ClientConn, error) {
			return metadata.NewOutgoingContext(ctx, headers), conn, nil
		}}}, nil
	}

	server := grpc.NewServer(grpc.ForceServerCodecV2(proxy.Codec()), grpc.UnknownServiceHandler(proxy.TransparentHandler(director)),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second}),
		grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return handle(server, countedStream{ServerStream: stream, counter: counter, method: info.FullMethod})
		}))
	t.Cleanup(server.Stop)

	go server.Serve(listener) //nolint:errcheck // It ends with Stop.

	return counter
}

// countedStream shows each request to the counter.
type countedStream struct {
	grpc.ServerStream

	counter *writeCounter
	method  string
}

func (s countedStream) RecvMsg(frame any) error {
	if err := s.ServerStream.RecvMsg(frame); err != nil {
		return err
	}

	body, err := proxy.Codec().Marshal(frame)
	headers, _ := metadata.FromIncomingContext(s.Context())

	s.counter.note(headers, s.method, body.Materialize())

	return err
}

// writtenType returns the type that a write's request names.
func writtenType(verb sandbox.Verb, body []byte) string {
	var (
		create  v1alpha1.CreateRequest
		update  v1alpha1.UpdateRequest
		destroy v1alpha1.DestroyRequest
	)

	switch {
	case verb == sandbox.Create && create.UnmarshalVT(body) == nil:
		return create.GetResource().GetMetadata().GetType()
	case verb == sandbox.Update && update.UnmarshalVT(body) == nil:
		return update.GetNewResource().GetMetadata().GetType()
	case verb == sandbox.Destroy && destroy.UnmarshalVT(body) == nil:
		return destroy.GetType()
	default:
		return ""
	}
}

func (c *writeCounter) note(headers metadata.MD, method string, body []byte) {
	call := sandbox.Call{Time: time.Now(), Verb: sandbox.Verb(path.Base(method))}
	call.Type = writtenType(call.Verb, body)

	if call.Verb == "TeardownAndDestroy" {
		call.Verb = sandbox.Teardown
	}

	signature, err := message.NewGRPC(headers, method).Signature()
	if err != nil || !call.IsWrite() || path.Dir(method) != "/"+v1alpha1.State_ServiceDesc.ServiceName {
		return
	}

	call.Account, call.Fingerprint = signature.Identity, signature.KeyFingerprint

	c.mu.Lock()
	defer c.mu.Unlock()

	c.calls = append(c.calls, call)
}

func (c *writeCounter) writes(keys ...sandbox.Key) []sandbox.Call {
	c.mu.Lock()
	defer c.mu.Unlock()

	return slices.DeleteFunc(slices.Clone(c.calls), func(call sandbox.Call) bool { return !call.By(keys...) })
}
