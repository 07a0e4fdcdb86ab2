// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"bytes"
	"context"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/protobuf/server"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Create and Update do not use COSI's server, which would decode the types that this process has registered and Omni has not.

func (s *stateServer) Create(ctx context.Context, req *v1alpha1.CreateRequest) (*v1alpha1.CreateResponse, error) {
	stored, err := s.write(ctx, Create, req.GetResource(), func(res *protobuf.Resource, _ scope) error {
		if err := validate(ctx, s.omni.state, nil, res); err != nil {
			return err
		}

		return toStatus(s.omni.store.Load().Create(ctx, res, state.WithCreateOwner(req.GetOptions().GetOwner())), codes.AlreadyExists)
	})

	return &v1alpha1.CreateResponse{Resource: stored}, err
}

func (s *stateServer) Update(ctx context.Context, req *v1alpha1.UpdateRequest) (*v1alpha1.UpdateResponse, error) {
	expectedPhase := state.WithExpectedPhaseAny()

	if name := req.GetOptions().GetExpectedPhase(); name != "" {
		phase, err := resource.ParsePhase(name)
		if err != nil {
			return nil, err
		}

		expectedPhase = state.WithExpectedPhase(phase)
	}

	stored, err := s.write(ctx, Update, req.GetNewResource(), func(res *protobuf.Resource, within scope) error {
		old, err := s.existing(ctx, res.Metadata(), within)
		if err != nil {
			return err
		}

		if within.finalizersOnly && !equalButForFinalizers(old, res) {
			return status.Errorf(codes.PermissionDenied, "a provider may change only the finalizers of %s", res.Metadata().Type())
		}

		if err = validate(ctx, s.omni.state, old, res); err != nil {
			return err
		}

		return toStatus(s.omni.store.Load().Update(ctx, res, state.WithUpdateOwner(req.GetOptions().GetOwner()), expectedPhase), codes.FailedPrecondition)
	})

	return &v1alpha1.UpdateResponse{Resource: stored}, err
}

// Teardown reads and then updates, as COSI does inside Omni. The hooks run in between, so that a test can have it lose to another.
func (s *stateServer) Teardown(ctx context.Context, req *v1alpha1.TeardownRequest) (resp *v1alpha1.TeardownResponse, err error) {
	if !s.omni.options.TeardownCall {
		return s.UnimplementedStateServer.Teardown(ctx, req)
	}

	ptr := resource.NewMetadata(req.GetNamespace(), req.GetType(), req.GetId(), resource.VersionUndefined)
	read, readErr := s.omni.store.Load().Get(ctx, ptr)

	err = s.omni.serve(ctx, Call{Verb: Teardown, Namespace: ptr.Namespace(), Type: ptr.Type(), ID: ptr.ID()}, func(_ Call, within scope) error {
		current, err := s.existing(ctx, ptr, within)
		if err != nil {
			return err
		}

		// The call has no code of its own for a phase conflict.
		if readErr == nil && read.Metadata().Phase() != current.Metadata().Phase() {
			return status.Errorf(codes.FailedPrecondition, "resource %s is not in phase %s", ptr, read.Metadata().Phase())
		}

		resp, err = server.NewState(s.omni.store.Load()).Teardown(ctx, req)

		return err
	})

	return resp, err
}

func (s *stateServer) Destroy(ctx context.Context, req *v1alpha1.DestroyRequest) (*v1alpha1.DestroyResponse, error) {
	call := Call{Verb: Destroy, Namespace: req.GetNamespace(), Type: req.GetType(), ID: req.GetId()}

	return &v1alpha1.DestroyResponse{}, s.omni.serve(ctx, call, func(_ Call, within scope) error {
		if _, err := s.existing(ctx, resource.NewMetadata(call.Namespace, call.Type, call.ID, resource.VersionUndefined), within); err != nil {
			return err
		}

		_, err := server.NewState(s.omni.store.Load()).Destroy(ctx, req)

		return err
	})
}

func (s *stateServer) write(ctx context.Context, verb Verb, sent *v1alpha1.Resource, apply func(*protobuf.Resource, scope) error) (*v1alpha1.Resource, error) {
	res, err := protobuf.Unmarshal(sent)
	if err != nil {
		return nil, err
	}

	md := res.Metadata()

	if err = s.omni.serve(ctx, Call{Verb: verb, Namespace: md.Namespace(), Type: md.Type(), ID: md.ID(), Resource: res}, func(_ Call, within scope) error {
		if within.provider != "" {
			md.Labels().Set(omni.LabelInfraProviderID, within.provider)
		}

		return apply(res, within)
	}); err != nil {
		return nil, err
	}

	return res.Marshal()
}

func (s *stateServer) existing(ctx context.Context, ptr resource.Pointer, within scope) (resource.Resource, error) {
	res, err := s.omni.store.Load().Get(ctx, ptr)
	if err != nil {
		return nil, toStatus(err, codes.Unknown)
	}

	if !within.sees(res.Metadata().Labels().Raw()) {
		return nil, errNotFound
	}

	return res, nil
}

func equalButForFinalizers(old, updated resource.Resource) bool {
	md := updated.Metadata().Copy()
	md.SetVersion(old.Metadata().Version())
	md.Finalizers().Set(*old.Metadata().Finalizers())

	return md.Equal(*old.Metadata()) && sameSpec(old, updated)
}

func sameSpec(a, b resource.Resource) bool {
	specBytes := func(res resource.Resource) []byte {
		wire, _ := res.(*protobuf.Resource).Marshal() //nolint:errcheck,forcetypeassert // The server sees only wire forms, which always marshal.

		return wire.GetSpec().GetProtoSpec()
	}

	return bytes.Equal(specBytes(a), specBytes(b))
}

// toStatus gives a state error the code that COSI's client turns back into it.
func toStatus(err error, conflict codes.Code) error {
	switch {
	case state.IsNotFoundError(err):
		return status.Error(codes.NotFound, err.Error())
	case state.IsOwnerConflictError(err):
		return status.Error(codes.PermissionDenied, err.Error())
	case state.IsPhaseConflictError(err):
		return status.Error(codes.InvalidArgument, err.Error())
	case state.IsConflictError(err):
		return status.Error(conflict, err.Error())
	default:
		return err
	}
}
