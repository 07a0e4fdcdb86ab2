// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omniconn

import (
	"context"
	"fmt"
	"time"

	authpb "github.com/siderolabs/go-api-signature/api/auth"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/omni/resources/virtual"
	"github.com/siderolabs/omni/client/pkg/omnictl/config"
	clientversion "github.com/siderolabs/omni/client/pkg/version"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/version"
)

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
		client.WithGrpcOpts(grpc.WithChainUnaryInterceptor(waitOnlyForAPerson)),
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
	if method != authpb.AuthService_AwaitPublicKeyConfirmation_FullMethodName {
		var cancel context.CancelFunc

		ctx, cancel = context.WithTimeout(ctx, userCallTimeout)
		defer cancel()
	}

	return invoker(ctx, method, req, reply, cc, opts...)
}
