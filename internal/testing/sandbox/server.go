// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"context"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/cosi-project/runtime/pkg/state/protobuf/server"
	"github.com/siderolabs/omni/client/pkg/access"
	"github.com/siderolabs/omni/client/pkg/omni/resources/virtual"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

var errNotFound = status.Error(codes.NotFound, "not found")

// stateServer is the state API. For the Teardown methods that it lacks, clients have a fallback.
type stateServer struct {
	v1alpha1.UnimplementedStateServer

	omni *Omni
}

// ProxyTalos sets the server for the reads that Omni would pass on to a machine, which share the state API's methods.
// It finds the cluster and the nodes in the call's metadata. Callers need the Reader role.
func (o *Omni) ProxyTalos(machines v1alpha1.StateServer) {
	o.talos.Store(&machines)
}

// talosProxy returns nil for a call that is meant for Omni itself.
func (s *stateServer) talosProxy(ctx context.Context) (v1alpha1.StateServer, error) {
	if runtime := metadata.ValueFromIncomingContext(ctx, "runtime"); len(runtime) == 0 || runtime[0] != "Talos" {
		return nil, nil //nolint:nilnil
	}

	if caller, _ := Caller(ctx); !caller.Role.atLeast(RoleReader) {
		return nil, status.Error(codes.PermissionDenied, "reading from a machine takes the Reader role")
	}

	machines := s.omni.talos.Load()
	if machines == nil {
		return nil, status.Error(codes.Unavailable, "no machine is connected")
	}

	return *machines, nil
}

func (s *stateServer) Get(ctx context.Context, req *v1alpha1.GetRequest) (*v1alpha1.GetResponse, error) {
	if talos, err := s.talosProxy(ctx); err != nil {
		return nil, err
	} else if talos != nil {
		return talos.Get(ctx, req)
	}

	var resp *v1alpha1.GetResponse

	err := s.omni.serve(ctx, Call{Verb: Get, Namespace: req.GetNamespace(), Type: req.GetType(), ID: req.GetId()}, func(_ Call, within scope) (err error) {
		if req.GetType() == virtual.CurrentUserType {
			resp, err = currentUser(ctx)

			return err
		}

		resp, err = server.NewState(cacheView{s.omni.store.Load()}).Get(ctx, req)
		if err == nil && !within.sees(resp.GetResource().GetMetadata().GetLabels()) {
			return errNotFound
		}

		return err
	})

	return resp, err
}

func currentUser(ctx context.Context) (*v1alpha1.GetResponse, error) {
	caller, _ := Caller(ctx)

	user := virtual.NewCurrentUser()
	user.TypedSpec().Value.Identity = access.ParseServiceAccountFromName(caller.Name).FullID()
	user.TypedSpec().Value.Role = string(caller.Role)

	wire, err := protobuf.FromResource(user)
	if err != nil {
		return nil, err
	}

	marshaled, err := wire.Marshal()

	return &v1alpha1.GetResponse{Resource: marshaled}, err
}

func (s *stateServer) List(req *v1alpha1.ListRequest, stream v1alpha1.State_ListServer) error {
	if talos, err := s.talosProxy(stream.Context()); err != nil {
		return err
	} else if talos != nil {
		return talos.List(req, stream)
	}

	return s.omni.serve(stream.Context(), Call{Verb: List, Namespace: req.GetNamespace(), Type: req.GetType()}, func(_ Call, within scope) error {
		return server.NewState(cacheView{s.omni.store.Load()}).List(req, listStream{State_ListServer: stream, within: within})
	})
}

type listStream struct {
	v1alpha1.State_ListServer

	within scope
}

func (s listStream) Send(resp *v1alpha1.ListResponse) error {
	if !s.within.sees(resp.GetResource().GetMetadata().GetLabels()) {
		return nil
	}

	return s.State_ListServer.Send(resp)
}
