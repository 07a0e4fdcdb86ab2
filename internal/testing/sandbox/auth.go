// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/siderolabs/go-api-signature/pkg/message"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

var errInvalidSignature = status.Error(codes.Unauthenticated, "invalid signature")

type callerKey struct{}

// Caller returns the key that signed the gRPC call being served, or false outside of one.
func Caller(ctx context.Context) (Key, bool) {
	key, ok := ctx.Value(callerKey{}).(Key)

	return key, ok
}

// authenticate refuses a call without a good signature.
func (o *Omni) authenticate(ctx context.Context, method string) (context.Context, error) {
	// Compressing replies would cost more than all else that the stand-in does.
	if err := grpc.SetSendCompressor(ctx, encoding.Identity); err != nil {
		return nil, err
	}

	headers, _ := metadata.FromIncomingContext(ctx)
	msg := message.NewGRPC(headers, method)

	signature, err := msg.Signature()
	if err != nil {
		return nil, errInvalidSignature
	}

	stored, _ := o.keys.Load(signature.KeyFingerprint)

	key, ok := stored.(*registeredKey)
	if !ok || time.Now().After(key.Expires) || msg.VerifySignature(key.verifier) != nil {
		return nil, errInvalidSignature
	}

	return context.WithValue(ctx, callerKey{}, key.Key), nil
}

func (o *Omni) interceptUnary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	ctx, err := o.authenticate(ctx, info.FullMethod)
	if err != nil {
		return nil, err
	}

	return handler(ctx, req)
}

func (o *Omni) interceptStream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, err := o.authenticate(stream.Context(), info.FullMethod)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer o.streams.add(cancel)()

	err = handler(srv, streamWithContext{ServerStream: stream, ctx: ctx})

	if errors.Is(context.Cause(ctx), errStreamCut) {
		return errStreamCut
	}

	return err
}

type streamWithContext struct {
	grpc.ServerStream

	ctx context.Context //nolint:containedctx // gRPC hands a stream's context over in no other way.
}

func (s streamWithContext) Context() context.Context { return s.ctx }
