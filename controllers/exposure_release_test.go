// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers_test

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/controllers"
	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestMachinesAreDeletedWhileWeAreDead(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	instance := env.Embed(tenPorts)

	env.VMProvider.HoldUUIDs("unjoined")

	joined, unjoined := env.RequestMachines("joined", 1)[0], env.RequestMachines("unjoined", 1)[0]

	env.WaitEndpoints(joined)
	env.WaitReason(unjoined, resources.ReasonWaitingForMachine)
	instance.Stop()

	env.DeleteSet("joined")
	env.DeleteSet("unjoined")

	assert.False(t, env.HasPatchRequest(joined), "the provider has removed it")
	assert.Len(t, env.Services(), 2)
	assert.Len(t, env.Claims(), 2)

	env.Embed(tenPorts)
	env.WaitReleased(joined)
	env.WaitReleased(unjoined)
}

func TestReleaseGoesInReverseOrder(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.Embed(tenPorts)

	id := env.RequestMachines("set", 1)[0]
	env.WaitEndpoints(id)
	env.Settle()

	var (
		order []string
		mu    sync.Mutex
	)

	note := func(id string) {
		mu.Lock()
		defer mu.Unlock()

		order = append(order, id)
	}

	env.StandIn.Observe(func(change sandbox.Change) {
		if change.New == nil && (change.Old.Metadata().Namespace() == env.Provider.Namespace() || change.Old.Metadata().Type() == infra.ConfigPatchRequestType) {
			note(regexp.MustCompile(`^\w+`).FindString(change.Old.Metadata().Type()))
		}
	})
	env.KubeProxy.AddHook(func(call harness.KubeCall, next func() error) error {
		if call.Method == http.MethodDelete {
			note("Services")
		}

		return next()
	})

	env.DeleteSet("set")
	env.WaitReleased(id)

	mu.Lock()
	defer mu.Unlock()

	ours := []string{"ConfigPatchRequests", "Services", "AllocatedEndpoints", "KubeSpanExposures"}
	assert.Equal(t, ours, slices.DeleteFunc(order, func(kind string) bool { return !slices.Contains(ours, kind) }))
}

func TestALatePatchRequestIsRemovedOnSight(t *testing.T) {
	t.Parallel()

	env := harness.New(t)
	env.Embed(tenPorts)

	id := env.RequestMachines("set", 1)[0]
	written := harness.WaitResource(env.Omni, infra.NewConfigPatchRequest(env.Provider.PatchID(id)))

	env.DeleteSet("set")
	env.WaitReleased(id)

	late := infra.NewConfigPatchRequest(written.Metadata().ID())
	late.TypedSpec().Value = written.TypedSpec().Value
	*late.Metadata().Labels() = *written.Metadata().Labels()

	before := len(env.OmniWrites())

	require.NoError(t, env.ProviderState().Create(t.Context(), late, state.WithCreateOwner(written.Metadata().Owner())))
	env.WaitTrue("the controller to act", func() bool { return len(env.OmniWrites()) > before })
	env.WaitGone(late.Metadata())
}

func TestAWrongOmniDeletesNothing(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	instance := env.Embed(tenPorts)
	machines := env.RequestMachines("set", 2)

	firstEndpoints(env, machines...)
	instance.Stop()

	before := env.Services()
	wrong := harness.NewStandInOmni(t)

	instance = env.Embed(tenPorts, func(options *controllers.Options) { options.State = wrong.StateAs(wrong.ProviderKey) })

	for _, id := range machines {
		env.WaitTrue("the report", func() bool {
			return regexp.MustCompile(`orphaned Service.*` + resources.ServiceName(id)).MatchString(instance.Logs())
		})
	}

	assert.Equal(t, before, env.Services())

	wrong.WaitEndpoints(wrong.RequestMachines("new", 1)[0], "203.0.113.10:52002")
}

func TestAFailedReadRemovesNothing(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.Embed(tenPorts)

	id := env.RequestMachines("set", 1)[0]
	env.WaitEndpoints(id)
	env.Settle()

	failures := make(chan struct{}, 100)
	heal := env.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		if call.By(env.ProviderKey) && call.Verb == sandbox.Get && call.Type == infra.MachineRequestType {
			failures <- struct{}{}

			return status.Error(codes.Internal, "the database is away")
		}

		return next()
	})

	// An Event follows the status that this test has waited for.
	writes := func() int {
		return len(env.OmniWrites()) + len(slices.DeleteFunc(env.KubeProxy.Writes(), harness.KubeCall.IsEvent))
	}
	before := writes()

	env.SetIngress(id, "203.0.113.99")
	env.WaitTrue("the read to fail twice", func() bool { return len(failures) >= 2 || writes() > before })
	require.Equal(t, before, writes())

	heal()
	env.WaitEndpoints(id, "203.0.113.99:52000")
}

func TestARefusedWriteIsNotTakenForSuccess(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	heal := env.StandIn.AddHook(func(_ context.Context, call sandbox.Call, next func() error) error {
		if call.Verb == sandbox.Create && call.Type == infra.ConfigPatchRequestType {
			return status.Error(codes.PermissionDenied, fmt.Sprint("denied at ", call.Time))
		}

		return next()
	})

	env.Embed(tenPorts)

	id := env.RequestMachines("set", 1)[0]
	assert.Contains(t, env.WaitReason(id, resources.ReasonOmniRejected).Message, "denied at")
	assert.Equal(t, resources.PhasePending, env.WaitExposure(id).TypedSpec().Phase)
	env.Settle() // although the error's text changes each time

	heal()
	env.WaitEndpoints(id, "203.0.113.10:52000")
}

func TestAWrongNamespaceMovesAndFreesNothing(t *testing.T) {
	t.Parallel()

	env, wrong := harness.New(t), harness.NewStandIn(t)
	config := poolWith("ports: 52000-52009")
	instance := env.Embed(config)

	id := env.RequestMachines("set", 1)[0]
	env.SetIngress(id, "203.0.113.10")
	env.AddVMPod(id, "10.244.1.7")
	env.WaitExposure(id, func(spec *resources.KubeSpanExposureSpec) bool { return spec.Reason == "" && len(spec.Backends) > 0 })
	instance.Stop()

	instance = env.Embed(config, inNamespace(wrong.Namespace))
	assert.Contains(t, env.WaitReason(id, resources.ReasonNamespaceChanged).Message, env.Namespace)
	env.WaitEndpoints(id, "203.0.113.10:52000")
	assert.Empty(t, wrong.Services())

	env.DeleteSet("set")
	env.WaitExposure(id, harness.InPhase(resources.PhaseReleasing), harness.HasReason(resources.ReasonNamespaceChanged))
	assert.Len(t, env.Claims(id), 1)
	instance.Stop()

	env.Embed(config)
	env.WaitReleased(id)
}
