// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package gateway

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/siderolabs/gen/xslices"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// union is a provider that stands for several. Its name lists them, as the signature of a Get or a Watch would sign no List to find them.
func union(providers []resources.Provider) resources.Provider {
	return resources.Provider(strings.Join(xslices.Map(providers, func(provider resources.Provider) string { return string(provider) }), ","))
}

type kind struct {
	namespace, resourceType string
}

type anyRequest interface {
	GetNamespace() string
	GetType() string
}

// kindsOf returns the kind of each provider in a union, or else the one that is asked for.
func kindsOf(r anyRequest) []kind {
	ids, ours := strings.CutPrefix(r.GetNamespace(), resources.Provider("").Namespace())
	if !ours {
		return []kind{{r.GetNamespace(), r.GetType()}}
	}

	return xslices.Map(strings.Split(ids, ","), func(id string) kind {
		return kind{resources.Provider(id).Namespace(), strings.Replace(r.GetType(), "."+ids+".", "."+id+".", 1)}
	})
}

// get passes State/Get on, to whichever provider of a union has the ID.
func (g *Gateway) get(_ any, stream grpc.ServerStream) error {
	var (
		asked v1alpha1.GetRequest
		found *v1alpha1.GetResponse
	)

	err := stream.RecvMsg(&asked)
	if err != nil {
		return err
	}

	for _, one := range kindsOf(&asked) {
		var reply *v1alpha1.GetResponse

		asked.Namespace, asked.Type = one.namespace, one.resourceType

		switch reply, err = v1alpha1.NewStateClient(g.omni).Get(g.asCaller(stream.Context()), &asked); {
		case status.Code(err) == codes.NotFound:
		case err != nil:
			return err
		case found != nil:
			return status.Errorf(codes.InvalidArgument, "several providers have %q: list them all, or name one, as in %s", asked.Id, asked.Type)
		default:
			found = reply
		}
	}

	if found == nil {
		return err
	}

	return stream.SendMsg(found)
}

// watch passes State/Watch on, and merges the events of a union's providers.
func (g *Gateway) watch(_ any, stream grpc.ServerStream) error {
	var (
		asked   v1alpha1.WatchRequest
		sending sync.Mutex
	)

	if err := stream.RecvMsg(&asked); err != nil {
		return err
	}

	kinds := kindsOf(&asked)
	watches, ctx := errgroup.WithContext(g.asCaller(stream.Context()))

	send := func(reply *v1alpha1.WatchResponse) error {
		// One provider's bookmark would resume no other's watch.
		if len(kinds) > 1 {
			for _, event := range reply.Event {
				event.Bookmark = nil
			}
		}

		sending.Lock()
		defer sending.Unlock()

		return stream.SendMsg(reply)
	}

	for _, one := range kinds {
		own := asked.CloneVT()
		own.Namespace, own.Type = one.namespace, one.resourceType

		watches.Go(func() error { return receive(ctx, v1alpha1.NewStateClient(g.omni).Watch, own, send) })
	}

	return watches.Wait()
}

// receive makes a streaming call, and hands its replies over one by one until visit fails or returns io.EOF.
func receive[Request, Reply any](
	ctx context.Context, call func(context.Context, Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Reply], error),
	asked Request, visit func(*Reply) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	replies, err := call(ctx, asked)

	for err == nil {
		var reply *Reply

		if reply, err = replies.Recv(); err == nil {
			err = visit(reply)
		}
	}

	if errors.Is(err, io.EOF) {
		return nil
	}

	return err
}
