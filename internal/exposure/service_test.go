// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/wake"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestWithoutAServiceOnlyWhatIsAnnouncedGoesOn(t *testing.T) {
	t.Parallel()

	claim := allocator.Claim{MachineRequest: "a", Port: 52000, Frozen: resources.FrozenSettings{Type: resources.PoolLoadBalancer}}
	refusing := ensureFunc(func(_, _ *corev1.Service) (*corev1.Service, step.Result) {
		return nil, service.Failure(apierrors.NewBadRequest("quota"))
	})

	for name, test := range map[string]struct {
		reason resources.Reason
		status resources.KubeSpanExposureSpec
		stop   bool
	}{
		"a new machine":  {reason: resources.ReasonServiceRejected, stop: true},
		"a live machine": {reason: resources.ReasonServiceRejected, status: resources.KubeSpanExposureSpec{Endpoints: endpoints("203.0.113.1:52000")}},
		"another namespace": {
			reason: resources.ReasonNamespaceChanged, stop: true,
			status: resources.KubeSpanExposureSpec{Service: "old/kubespan-a", Backends: []netip.Addr{netip.MustParseAddr("10.244.0.1")}},
		},
	} {
		seen := observed{id: "a", provider: provider, namespace: "vms", exposure: resources.NewKubeSpanExposure(provider, "a")}
		*seen.exposure.TypedSpec() = test.status

		svc, result := keepService(t.Context(), seen, view{await: func(wake.Topic) {}}, refusing, claim, nil)

		assert.Nil(t, svc, name)
		assert.Equal(t, test.reason, result.Problem.Reason, name)
		assert.Equal(t, test.stop, result.Stop, name)
	}
}
