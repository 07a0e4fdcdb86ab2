// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omniconn_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ProtonMail/gopenpgp/v2/crypto"
	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/protobuf/server"
	authpb "github.com/siderolabs/go-api-signature/api/auth"
	"github.com/siderolabs/go-api-signature/pkg/pgp"
	"github.com/siderolabs/omni/client/pkg/omni/resources/virtual"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
)

// loginServer validates a new key with the library that Omni uses, and answers for the person at the browser.
type loginServer struct {
	authpb.UnimplementedAuthServiceServer

	answer  error
	logins  atomic.Int32
	hurried atomic.Bool
}

func (s *loginServer) RegisterPublicKey(_ context.Context, request *authpb.RegisterPublicKeyRequest) (*authpb.RegisterPublicKeyResponse, error) {
	armored, err := crypto.NewKeyFromArmored(string(request.GetPublicKey().GetPgpData()))
	if err != nil {
		return nil, err
	}

	key, err := pgp.NewKey(armored)
	if err != nil {
		return nil, err
	}

	return &authpb.RegisterPublicKeyResponse{LoginUrl: "http://127.0.0.1:1/login"}, key.Validate()
}

func (s *loginServer) AwaitPublicKeyConfirmation(ctx context.Context, _ *authpb.AwaitPublicKeyConfirmationRequest) (*emptypb.Empty, error) {
	_, hasDeadline := ctx.Deadline()

	s.hurried.Store(hasDeadline)
	s.logins.Add(1)

	return &emptypb.Empty{}, s.answer
}

// start returns the way to the server for a user who has no key, and no browser that could open.
func (s *loginServer) start(t *testing.T) (opts omniconn.Options, stop func()) {
	t.Helper()
	t.Setenv("BROWSER", "echo")
	t.Setenv("SIDEROV1_KEYS_DIR", t.TempDir())

	user := virtual.NewCurrentUser()
	resources := inmem.NewState(user.Metadata().Namespace())
	require.NoError(t, resources.Create(t.Context(), user))

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)

	omni := grpc.NewServer()
	authpb.RegisterAuthServiceServer(omni, s)
	v1alpha1.RegisterStateServer(omni, server.NewState(resources))

	go omni.Serve(listener) //nolint:errcheck // it ends with Stop

	t.Cleanup(omni.Stop)

	return omniconn.Options{Endpoint: "grpc://" + listener.Addr().String()}, omni.Stop
}

func login(t *testing.T, opts omniconn.Options) error {
	t.Helper()

	omni, err := omniconn.Login(t.Context(), opts, "omni-kubespan-test", "user@example.com")
	if err != nil {
		return err
	}

	return omni.Close()
}

func TestAUserWithNoKeyLogsInOnce(t *testing.T) {
	omni := &loginServer{}
	opts, _ := omni.start(t)

	require.NoError(t, login(t, opts))
	require.NoError(t, login(t, opts))

	assert.EqualValues(t, 1, omni.logins.Load(), "the key is kept for the next command")
	assert.False(t, omni.hurried.Load(), "a person takes longer than a call may")
}

func TestACallWithADeadlineOpensNoBrowser(t *testing.T) {
	omni := &loginServer{}
	opts, _ := omni.start(t)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	_, err := omniconn.Login(ctx, opts, "omni-kubespan-test", "user@example.com")
	require.ErrorContains(t, err, "the login has expired")
	assert.Zero(t, omni.logins.Load())
}

func TestARefusedLoginIsAnError(t *testing.T) {
	opts, _ := (&loginServer{answer: status.Error(codes.PermissionDenied, "no such user")}).start(t)

	err := login(t, opts)
	require.ErrorContains(t, err, "failed to log in as user@example.com")
	assert.ErrorContains(t, err, "no such user")
}

func TestLoginLeavesAnOutageToItsCaller(t *testing.T) {
	opts, stop := new(loginServer).start(t)
	stop()

	assert.NoError(t, login(t, opts))
}
