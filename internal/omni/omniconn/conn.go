// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package omniconn connects to Omni with a service account key that can be replaced while the connection lives.
package omniconn

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/state"
	stateclient "github.com/cosi-project/runtime/pkg/state/protobuf/client"
	authpb "github.com/siderolabs/go-api-signature/api/auth"
	"github.com/siderolabs/go-api-signature/pkg/client/interceptor"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/client/omni"
	"github.com/siderolabs/omni/client/pkg/omni/resources/virtual"
	"github.com/siderolabs/omni/client/pkg/omnictl/config"
	clientversion "github.com/siderolabs/omni/client/pkg/version"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnikey"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/version"
)

const probeTimeout = 10 * time.Second

// uncompressed undoes the client's default. Nearly all our messages hold one small resource, whose compression costs more than the call.
var uncompressed = grpc.UseCompressor(encoding.Identity)

// Options say where Omni is.
type Options struct {
	Endpoint           string
	InsecureSkipVerify bool
}

// Conn is a connection to Omni.
type Conn struct {
	// Client reaches Omni's other APIs.
	Client *client.Client
	// State ends a watch at its first break. COSI's own retry would leave a cache stale with no signal.
	State state.State

	options Options
	signer  atomic.Pointer[signer]
}

type signer struct {
	// replaced ends when another key takes this one's place.
	replaced context.Context //nolint:containedctx // it only carries that signal
	replace  context.CancelFunc
	unary    grpc.UnaryClientInterceptor
	stream   grpc.StreamClientInterceptor
	key      omnikey.Key
	// refused means that Omni did not accept the signature of the last call that it answered.
	refused atomic.Bool
}

// CheckEndpoint refuses a URL by which signed calls would cross a network in plain text. The Omni client reads a bare host name as one.
func CheckEndpoint(endpoint string) error {
	parsed, err := url.Parse(endpoint)
	if err != nil || parsed.Hostname() == "" || (parsed.Scheme != "https" && parsed.Scheme != "http" && parsed.Scheme != "grpc") {
		return fmt.Errorf("the Omni endpoint %q is no URL: write it as https://omni.example.com", endpoint)
	}

	if parsed.Scheme != "https" && !IsLoopback(parsed.Hostname()) {
		return fmt.Errorf("the Omni endpoint %q would carry signed calls over a network in plain text: use Omni's https:// URL, or a tunnel to 127.0.0.1", endpoint)
	}

	return nil
}

// IsLoopback reports whether a host is this machine by its spelling alone. It resolves no name.
func IsLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)

	return strings.EqualFold(host, "localhost") || (err == nil && addr.IsLoopback())
}

// Dial prepares a connection. It sends nothing, so it succeeds while Omni is down.
func Dial(opts Options, key omnikey.Key) (*Conn, error) {
	if err := CheckEndpoint(opts.Endpoint); err != nil {
		return nil, err
	}

	conn := &Conn{options: opts}
	conn.SetKey(key)

	clientOpts := []client.Option{
		client.WithInsecureSkipTLSVerify(opts.InsecureSkipVerify),
		client.WithGrpcOpts(
			grpc.WithUnaryInterceptor(conn.signUnary),
			grpc.WithStreamInterceptor(conn.signStream),
			reconnectSoon(),
		),
	}

	if id, ok := key.ProviderID(); ok {
		clientOpts = append(clientOpts, client.WithOmniClientOptions(omni.WithProviderID(id)))
	}

	var err error

	if conn.Client, err = client.New(opts.Endpoint, clientOpts...); err != nil {
		return nil, fmt.Errorf("failed to create the Omni client: %w", err)
	}

	conn.State = state.WrapCore(stateclient.NewAdapter(v1alpha1.NewStateClient(conn.Client.Omni()), stateclient.WithDisableWatchRetry()))

	return conn, nil
}

// reconnectSoon lowers gRPC's own limit of two minutes, which would be added to every long outage.
func reconnectSoon() grpc.DialOption {
	reconnect := backoff.DefaultConfig
	reconnect.MaxDelay = 10 * time.Second

	return grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second})
}

// Close closes the connection.
func (c *Conn) Close() {
	c.Client.Close() //nolint:errcheck // it fails only if it is closed already
}

// Key returns the key in use.
func (c *Conn) Key() omnikey.Key {
	return c.signer.Load().key
}

// SetKey signs all further calls with the key. It ends the open streams, so that their users start over and retry what the old key could not do.
func (c *Conn) SetKey(key omnikey.Key) {
	signing := interceptor.New(interceptor.Options{ServiceAccountBase64: key.Encoded()})

	next := &signer{unary: signing.Unary(), stream: signing.Stream(), key: key}
	next.replaced, next.replace = context.WithCancel(context.Background())

	if old := c.signer.Swap(next); old != nil {
		old.replace()
	}
}

// Expired returns an error if the key's time is up.
func (c *Conn) Expired() error {
	if key := c.Key(); key.Expired() {
		return fmt.Errorf("the key of %s expired on %s: %s", key.Name, key.Expires.UTC().Format(time.RFC3339), RenewAdvice(key))
	}

	return nil
}

// KeyErr returns an error if the key has expired, or Omni has refused it. Open watches show neither, as Omni checks a call only when it begins.
func (c *Conn) KeyErr() error {
	if err := c.Expired(); err != nil {
		return err
	}

	if current := c.signer.Load(); current.refused.Load() {
		return fmt.Errorf("calls fail as Omni does not accept the key of %s: check this host's clock, or %s", current.key.Name, RenewAdvice(current.key))
	}

	return nil
}

// Probe makes one signed call, which any valid key may make. KeyErr follows its result.
func (c *Conn) Probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()

	_, err := omnistate.ReadRole(ctx, c.State)

	return err
}

// RenewAdvice says how to get a new key. It never advises `destroy`: the VM provider shares the account.
func RenewAdvice(key omnikey.Key) string {
	return fmt.Sprintf("have an Admin run `omnictl serviceaccount renew %s`, and replace the key", key.Name)
}

func (c *Conn) signUnary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if err := c.Expired(); err != nil {
		return err
	}

	current := c.signer.Load()

	err := current.unary(ctx, method, req, reply, cc, invoker, append(opts, uncompressed)...)

	if code := status.Code(err); code == codes.OK || code == codes.NotFound || code == codes.Unauthenticated {
		current.refused.Store(code == codes.Unauthenticated)
	}

	return err
}

func (c *Conn) signStream(
	ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	if err := c.Expired(); err != nil {
		return nil, err
	}

	current := c.signer.Load()

	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(current.replaced, cancel)
	finish := func(error) {
		stop()
		cancel()
	}

	stream, err := current.stream(ctx, desc, cc, method, streamer, append(opts, uncompressed, grpc.OnFinish(finish))...)
	if err != nil {
		finish(err)
	}

	return stream, err
}

const userCallTimeout = 30 * time.Second

// Login connects with the key that omnictl keeps for a context and its identity. Without a valid one, it does omnictl's browser login.
// Like Dial, it succeeds while Omni is down.
func Login(ctx context.Context, opts Options, contextName, identity string) (*client.Client, error) {
	if err := CheckEndpoint(opts.Endpoint); err != nil {
		return nil, err
	}

	// A new key is named after these, and one with no name does not pass as valid.
	clientversion.Name, clientversion.Tag = "omni-kubespan", version.String() //nolint:reassign // the client has no option for them

	omni, err := client.New(opts.Endpoint,
		client.WithInsecureSkipTLSVerify(opts.InsecureSkipVerify),
		client.WithUserAccount(contextName, identity),
		client.WithCustomKeysDir(config.CustomSideroV1KeysDirPath("")),
		client.WithGrpcOpts(grpc.WithChainUnaryInterceptor(waitOnlyForAPerson), reconnectSoon()),
	)
	if err != nil {
		return nil, fmt.Errorf("failed to create the Omni client: %w", err)
	}

	// The login happens inside the first call. A caller's own would give it too little time, and several at once would each open a browser.
	_, err = omni.Omni().State().Get(ctx, virtual.NewCurrentUser().Metadata())
	if code := status.Code(err); code != codes.OK && code != codes.Unavailable && code != codes.DeadlineExceeded {
		omni.Close() //nolint:errcheck // it fails only if it is closed already

		return nil, fmt.Errorf("failed to log in as %s: %w", identity, err)
	}

	return omni, nil
}

// waitOnlyForAPerson limits each call but the one that waits for the browser.
func waitOnlyForAPerson(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	// Once the key has expired, each call begins a login. Those that ask machines are many, and end before a person could answer.
	if _, hurried := ctx.Deadline(); hurried && method == authpb.AuthService_RegisterPublicKey_FullMethodName {
		return status.Error(codes.Unauthenticated, "the login has expired")
	}

	if method != authpb.AuthService_AwaitPublicKeyConfirmation_FullMethodName {
		var cancel context.CancelFunc

		ctx, cancel = context.WithTimeout(ctx, userCallTimeout)
		defer cancel()
	}

	return invoker(ctx, method, req, reply, cc, opts...)
}
