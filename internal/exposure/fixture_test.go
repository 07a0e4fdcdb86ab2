// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/cosi-project/runtime/pkg/state/owned"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	provider resources.Provider = "test"

	staticPool = "pools: {default: {type: Static, address: 203.0.113.1, ports: 52000-52001}}\nexpose: [{machineSet: cp}]\n"
	nodePorts  = "pools: {default: {type: NodePort, advertise: 203.0.113.1}}\nexpose: [{machineSet: cp}]\n"
	balanced   = "pools: {default: {type: LoadBalancer, ports: 52000-52001}}\nexpose: [{machineSet: cp}]\n"
	external   = "pools: {default: {type: External}}\nexpose: [{machineSet: cp}]\n"
)

// site is an Omni in memory and no cluster. Its ledger sees nothing, so every clash is decided by Omni.
type site struct {
	*Reconciler

	t   *testing.T
	idx *index
}

func newSite(t *testing.T, text string) site {
	t.Helper()

	cfg, err := config.Parse([]byte(text))
	require.NoError(t, err)

	r := NewReconciler(t.Context(), Options{
		Environment: step.Environment{Omni: state.WrapCore(namespaced.NewState(inmem.Build)), Provider: provider, Config: cfg, Logger: zap.NewNop()},
		Chooser:     kubespan.WithoutOperator(cfg.KubeSpan), Waker: wake.New("test"), OnAnnounced: func(time.Duration) {},
	})

	return site{Reconciler: r, t: t, idx: &index{ledger: allocator.New(provider, cfg, nil, func() {}), census: newCensus(func(string) {})}}
}

// request adds a machine of the set cp, which has joined Omni.
func (s site) request(id resource.ID) {
	request := infra.NewMachineRequest(id)
	request.Metadata().Labels().Set(omni.LabelInfraProviderID, string(provider))
	request.Metadata().Labels().Set(omni.LabelMachineRequestSet, "cp")
	request.TypedSpec().Value.TalosVersion = "v1.12.0"

	status := infra.NewMachineRequestStatus(id)
	status.TypedSpec().Value.Id = "uuid-" + id

	require.NoError(s.t, s.Omni.Create(s.t.Context(), request))
	require.NoError(s.t, s.Omni.Create(s.t.Context(), status))
}

func (s site) destroy(res resource.Resource) {
	stored, err := s.Omni.Get(s.t.Context(), res.Metadata())
	require.NoError(s.t, err)
	require.NoError(s.t, s.Omni.Destroy(s.t.Context(), res.Metadata(), state.WithDestroyOwner(stored.Metadata().Owner())))
}

func (s site) read(id resource.ID) observed {
	seen, result := s.observe(s.t.Context(), s.Omni, s.idx, id, false)
	require.NoError(s.t, result.Err)

	return seen
}

// stepInputs returns what the steps after the selection are given, as if Kubernetes had shown no Service.
func (s site) stepInputs(id resource.ID) (observed, view, writers, selected) {
	seen := s.read(id)
	seen.kubeErr = nil

	return seen, s.viewOf(id, s.idx), s.writers(owned.New(s.Omni, resources.ExposureOwner), seen), selectMachine(s.Config, seen)
}

// run makes one pass.
func (s site) run(id resource.ID, cached bool) step.Result {
	seen, result := s.observe(s.t.Context(), s.Omni, s.idx, id, cached)
	require.NoError(s.t, result.Err)

	runtime := owned.New(s.Omni, resources.ExposureOwner)

	return s.pass(s.t.Context(), runtime, s.idx, seen, s.writers(runtime, seen))
}

// serve requests a machine, and takes it as far as one pass does.
func (s site) serve(id resource.ID) observed {
	s.request(id)
	require.NoError(s.t, s.run(id, false).Err)

	return s.read(id)
}

func (s site) claimIDs() []resource.ID {
	list, err := s.Omni.List(s.t.Context(), resources.NewAllocatedEndpoint(provider, "").Metadata())
	require.NoError(s.t, err)

	return xslices.Map(list.Items, func(claim resource.Resource) resource.ID { return claim.Metadata().ID() })
}

func endpoints(texts ...string) []netip.AddrPort {
	return xslices.Map(texts, netip.MustParseAddrPort)
}

// ensureFunc is a service.Writer.
type ensureFunc func(current, desired *corev1.Service) (*corev1.Service, step.Result)

func (f ensureFunc) Ensure(_ context.Context, current, desired *corev1.Service) (*corev1.Service, step.Result) {
	return f(current, desired)
}
