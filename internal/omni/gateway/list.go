// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package gateway

import (
	"context"
	"regexp"
	"strings"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/siderolabs/go-api-signature/pkg/message"
	"github.com/siderolabs/omni/client/api/common"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// list passes State/List on. Where Omni has answered a list of its definitions in full, ours follow.
func (g *Gateway) list(_ any, stream grpc.ServerStream) error {
	var request v1alpha1.ListRequest

	if err := stream.RecvMsg(&request); err != nil {
		return err
	}

	ctx := g.asCaller(stream.Context())
	extend := listsDefinitions(stream.Context(), &request)
	taken := map[string]bool{}

	pass := func(reply *v1alpha1.ListResponse) error {
		var definition meta.ResourceDefinitionSpec

		if extend && definition.UnmarshalProto(reply.GetResource().GetSpec().GetProtoSpec()) == nil {
			for _, name := range append(definition.AllAliases, definition.ID()) {
				taken[strings.ToLower(name)] = true
			}
		}

		return stream.SendMsg(reply)
	}

	for _, one := range kindsOf(&request) {
		request.Namespace, request.Type = one.namespace, one.resourceType

		if err := g.each(ctx, &request, pass); err != nil {
			return err
		}
	}

	if !extend {
		return nil
	}

	return g.sendDefinitions(ctx, stream, request.GetOptions().GetIdQuery().GetRegexp(), taken)
}

func listsDefinitions(ctx context.Context, request *v1alpha1.ListRequest) bool {
	runtime := metadata.ValueFromIncomingContext(ctx, message.RuntimeHeaderKey)

	return request.GetNamespace() == meta.NamespaceName && request.GetType() == meta.ResourceDefinitionType &&
		len(request.GetOptions().GetLabelQuery()) == 0 && // ours have no labels
		(len(runtime) == 0 || runtime[0] != common.Runtime_Talos.String()) // a machine's own state has the same methods
}

func (g *Gateway) sendDefinitions(ctx context.Context, stream grpc.ServerStream, idPattern string, taken map[string]bool) error {
	wanted, err := regexp.Compile(idPattern)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}

	providers, err := g.providers(ctx)
	if err != nil {
		return err
	}

	definitions, err := define(providers, taken)
	if err != nil {
		return err
	}

	for _, definition := range definitions {
		if !wanted.MatchString(definition.Metadata().ID()) {
			continue
		}

		encoded, err := protobuf.FromResource(definition)
		if err != nil {
			return err
		}

		wire, err := encoded.Marshal()
		if err != nil {
			return err
		}

		if err = stream.SendMsg(&v1alpha1.ListResponse{Resource: wire}); err != nil {
			return err
		}
	}

	return nil
}

// each lists resources in Omni.
func (g *Gateway) each(ctx context.Context, request *v1alpha1.ListRequest, visit func(*v1alpha1.ListResponse) error) error {
	return receive(ctx, v1alpha1.NewStateClient(g.omni).List, request, visit)
}
