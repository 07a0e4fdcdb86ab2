// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/omni/client/pkg/cosi/helpers"
	"github.com/siderolabs/omni/client/pkg/omni/resources"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"go.uber.org/zap"
)

const (
	// RequestOwner owns machine requests, and is Omni's finalizer on their set.
	RequestOwner = "MachineRequestSetStatusController"

	// DefaultTalosVersion is the version of a set that names none.
	DefaultTalosVersion = "1.12.4"
)

// RequestSet describes a MachineRequestSet.
type RequestSet struct {
	ID           string
	ProviderID   string
	TalosVersion string
	ProviderData string
	Count        int
}

// Resource is the set as a resource, for an Operator to create.
func (s RequestSet) Resource() *omni.MachineRequestSet {
	set := omni.NewMachineRequestSet(s.ID)

	spec := set.TypedSpec().Value
	spec.ProviderId = s.ProviderID
	spec.TalosVersion = cmp.Or(s.TalosVersion, DefaultTalosVersion)
	spec.ProviderData = s.ProviderData
	spec.MachineCount = int32(s.Count)

	return set
}

// ScaleSet changes the size of a set, on any Omni. The oldest machines go first.
func ScaleSet(ctx context.Context, st state.State, setID string, count int) error {
	_, err := safe.StateUpdateWithConflicts(ctx, st, omni.NewMachineRequestSet(setID).Metadata(), func(set *omni.MachineRequestSet) error {
		set.TypedSpec().Value.MachineCount = int32(count)

		return nil
	})

	return err
}

// ReplaceRequest starts the deletion of one request, as removing its machine from Omni does. Its set then makes another.
func (o *Omni) ReplaceRequest(ctx context.Context, requestID string) error {
	_, err := o.state.Teardown(ctx, infra.NewMachineRequest(requestID).Metadata(), state.WithTeardownOwner(RequestOwner))

	return err
}

// DeleteRequest starts the deletion of one request and shrinks its set, so that none takes its place.
func (o *Omni) DeleteRequest(ctx context.Context, requestID string) error {
	o.scaling.Lock()
	defer o.scaling.Unlock()

	request, err := safe.StateGetByID[*infra.MachineRequest](ctx, o.state, requestID)
	if err != nil || request.Metadata().Phase() == resource.PhaseTearingDown {
		return err
	}

	setID, _ := request.Metadata().Labels().Get(omni.LabelMachineRequestSet)

	if _, err = safe.StateUpdateWithConflicts(ctx, o.state, omni.NewMachineRequestSet(setID).Metadata(), func(set *omni.MachineRequestSet) error {
		set.TypedSpec().Value.MachineCount = max(set.TypedSpec().Value.MachineCount-1, 0)

		return nil
	}, state.WithExpectedPhaseAny()); ignoreNotFound(err) != nil {
		return err
	}

	return o.ReplaceRequest(ctx, requestID)
}

func newRequest(set *omni.MachineRequestSet, id string) *infra.MachineRequest {
	request := infra.NewMachineRequest(id)
	request.Metadata().Labels().Set(omni.LabelInfraProviderID, set.TypedSpec().Value.ProviderId)
	request.Metadata().Labels().Set(omni.LabelMachineRequestSet, set.Metadata().ID())
	request.TypedSpec().Value.TalosVersion = set.TypedSpec().Value.TalosVersion
	request.TypedSpec().Value.ProviderData = set.TypedSpec().Value.ProviderData

	return request
}

// requestSetController keeps as many machine requests as each set asks for.
type requestSetController struct {
	scaling *sync.Mutex
}

func (requestSetController) Name() string { return RequestOwner }

func (requestSetController) Settings() controller.QSettings {
	return controller.QSettings{
		Inputs: []controller.Input{
			{Namespace: resources.DefaultNamespace, Type: omni.MachineRequestSetType, Kind: controller.InputQPrimary},
			{Namespace: resources.InfraProviderNamespace, Type: infra.MachineRequestType, Kind: controller.InputQMappedDestroyReady},
		},
		Outputs: []controller.Output{{Type: infra.MachineRequestType, Kind: controller.OutputShared}},
	}
}

func (requestSetController) MapInput(
	_ context.Context, _ *zap.Logger, _ controller.QRuntime, md controller.ReducedResourceMetadata,
) ([]resource.Pointer, error) {
	setID, _ := md.Labels().Get(omni.LabelMachineRequestSet)

	return []resource.Pointer{omni.NewMachineRequestSet(setID).Metadata()}, nil
}

func (c requestSetController) Reconcile(ctx context.Context, _ *zap.Logger, r controller.QRuntime, ptr resource.Pointer) error {
	c.scaling.Lock()
	defer c.scaling.Unlock()

	set, err := safe.ReaderGetByID[*omni.MachineRequestSet](ctx, r, ptr.ID())
	if ignoreNotFound(err) != nil {
		return err
	}

	live, leaving, err := requestsOf(ctx, r, ptr.ID())
	if err != nil {
		return err
	}

	switch {
	case set == nil: // seeded requests have no set
		_, err = helpers.TeardownAndDestroyAll(ctx, r, slices.Values(leaving))

		return err
	case set.Metadata().Phase() == resource.PhaseTearingDown:
		if gone, removeErr := helpers.TeardownAndDestroyAll(ctx, r, slices.Values(append(leaving, live...))); removeErr != nil || !gone {
			return removeErr
		}

		return r.RemoveFinalizer(ctx, ptr, RequestOwner)
	case !set.Metadata().Finalizers().Has(RequestOwner):
		return r.AddFinalizer(ctx, ptr, RequestOwner)
	}

	missing := int(set.TypedSpec().Value.MachineCount) - len(live)

	for range missing {
		if err = r.Create(ctx, newRequest(set, ptr.ID()+"-"+strings.ToLower(rand.Text()[:6]))); err != nil {
			return err
		}
	}

	_, err = helpers.TeardownAndDestroyAll(ctx, r, slices.Values(append(leaving, live[:max(-missing, 0)]...)))

	return err
}

// requestsOf returns a set's requests, oldest first.
func requestsOf(ctx context.Context, r controller.Reader, setID string) (live, leaving []resource.Pointer, err error) {
	list, err := r.List(ctx, infra.NewMachineRequest("").Metadata(), state.WithLabelQuery(resource.LabelEqual(omni.LabelMachineRequestSet, setID)))
	if err != nil {
		return nil, nil, err
	}

	slices.SortStableFunc(list.Items, func(a, b resource.Resource) int { return a.Metadata().Created().Compare(b.Metadata().Created()) })

	for _, request := range list.Items {
		if request.Metadata().Phase() == resource.PhaseRunning {
			live = append(live, request.Metadata())
		} else {
			leaving = append(leaving, request.Metadata())
		}
	}

	return live, leaving, nil
}
