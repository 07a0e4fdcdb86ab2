// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestCreatingTheClaimDecidesWhoGetsAPort(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)

	for id, want := range []string{"203.0.113.1:52000", "203.0.113.1:52001"} {
		s.idx.ledger = allocator.New(provider, s.Config, nil, func() {})

		assert.Equal(t, endpoints(want), s.serve(strconv.Itoa(id)).status().Endpoints)
	}

	s.idx.ledger = allocator.New(provider, s.Config, nil, func() {})
	s.request("late")

	result := s.run("late", false)

	assert.Equal(t, resources.ReasonPoolFull, result.Problem.Reason)
	assert.Positive(t, result.Recheck, "a ledger that does not know of the claims will not see them go")
}

func TestAMachineStopsAnnouncingAPortOnlyForALiveHolder(t *testing.T) {
	t.Parallel()

	for _, holderLives := range []bool{true, false} {
		s := newSite(t, staticPool)
		s.destroy(s.serve("a").claims[0])
		s.idx.ledger = allocator.New(provider, s.Config, nil, func() {})

		if holder := s.serve("b"); !holderLives {
			s.destroy(holder.request)
		}

		assert.Equal(t, resources.ReasonPortTaken, s.run("a", false).Problem.Reason)
		assert.Equal(t, holderLives, len(s.read("a").announced()) == 0)
	}
}

func TestNoPortIsClaimedWhileAServiceMayHaveOne(t *testing.T) {
	t.Parallel()

	s := newSite(t, balanced)
	s.request("a")

	seen, around, write, chosen := s.stepInputs("a")
	seen.kubeErr = errors.New("connection refused")

	_, result := claimPort(t.Context(), s.Config, seen, around, write.claims, write.services, chosen)

	assert.Equal(t, resources.ReasonKubernetesUnavailable, result.Problem.Reason)
	assert.True(t, result.Stop)
	assert.Empty(t, s.claimIDs())
}

func TestOfTwoInstancesOneBindsAndTheOthersClaimGoes(t *testing.T) {
	t.Parallel()

	s := newSite(t, staticPool)
	s.request("a")

	_, _, write, chosen := s.stepInputs("a")
	require.Zero(t, createExposure(t.Context(), write.claims.exposure, resources.KubeSpanExposureSpec{}))

	_, around, slow, _ := s.stepInputs("a")
	require.NoError(t, s.run("a", false).Err)

	claimed, err := tryPort(t.Context(), around, slow.claims, chosen.claim, 52001)
	require.NoError(t, err)
	require.True(t, claimed)
	assert.True(t, omnistate.IsRace(slow.claims.bind(t.Context(), "default", resources.ClaimID(52001))))

	s.idx.ledger.Observe(state.Event{Type: state.Created, Resource: slow.claims.stored[0]})

	require.NoError(t, s.run("a", false).Err)
	assert.Equal(t, []resource.ID{resources.ClaimID(52000)}, s.claimIDs())
}

// offering stands for an API server that picks these node ports in turn, and then the last one again.
func offering(ports ...int32) ensureFunc {
	return func(_, desired *corev1.Service) (*corev1.Service, step.Result) {
		if desired.Spec.Type == corev1.ServiceTypeNodePort {
			desired.Spec.Ports[0].NodePort = ports[0]
			ports = ports[min(1, len(ports)-1):]
		}

		return desired, step.Result{}
	}
}

func TestANodePortThatAnotherMachineHoldsIsGivenBack(t *testing.T) {
	t.Parallel()

	s := newSite(t, nodePorts)

	allocate := func(id resource.ID, services service.Writer) (claimedPort, step.Result) {
		seen, around, write, chosen := s.stepInputs(id)

		return allocateNodePort(t.Context(), s.Config, seen, around, write.claims, services, chosen)
	}

	for _, id := range []resource.ID{"a", "b", "c"} {
		s.request(id)
	}

	port, _ := allocate("a", offering(30000))
	require.EqualValues(t, 30000, port.claim.Port)

	port, _ = allocate("b", offering(30000, 30001))
	assert.EqualValues(t, 30001, port.claim.Port)

	port, result := allocate("c", offering(30000))
	assert.Equal(t, resources.ReasonPoolFull, result.Problem.Reason)
	assert.Zero(t, nodePortOf(port.service), "the port is free for its holder's Service")

	port, result = allocate("c", offering(30002))
	assert.Zero(t, port.claim.Port, "the next round waits")
	assert.Positive(t, result.Recheck)
}

func TestAskingForTakenNodePortsIsBounded(t *testing.T) {
	t.Parallel()

	const ranged = "pools: {default: {type: NodePort, ports: 30000-30002, advertise: 203.0.113.1}}\nexpose: [{machineSet: cp}]\n"

	taken := apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, "", field.ErrorList{field.Invalid(nil, 0, "provided port is already allocated")})

	for name, test := range map[string]struct {
		config     string
		reason     resources.Reason
		wantWrites int
	}{
		"others have the whole range, and the second round waits": {ranged, resources.ReasonPoolFull, 3},
		"a webhook forces a taken port, and each round fails":     {nodePorts, resources.ReasonServiceRejected, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			s, writes := newSite(t, test.config), 0
			s.request("a")

			refusing := ensureFunc(func(current, _ *corev1.Service) (*corev1.Service, step.Result) {
				writes++
				require.LessOrEqual(t, writes, test.wantWrites)

				return current, service.Failure(taken)
			})

			for range 2 {
				seen, around, write, chosen := s.stepInputs("a")
				_, result := allocateNodePort(t.Context(), s.Config, seen, around, write.claims, refusing, chosen)
				assert.Equal(t, test.reason, result.Problem.Reason)
			}

			assert.Equal(t, test.wantWrites, writes)
		})
	}
}

func TestAFullRangeOfNodePortsHasOneMessage(t *testing.T) {
	t.Parallel()

	s := newSite(t, "pools: {default: {type: NodePort, ports: 30000, advertise: 203.0.113.1}}\nexpose: [{machineSet: cp}]\n")
	s.request("a")

	seen, around, _, chosen := s.stepInputs("a")
	_, full := choosePort(s.Config, seen, around, chosen, []uint16{30000})

	require.Equal(t, resources.ReasonPoolFull, full.Problem.Reason)
	assert.Equal(t, full.Problem, noNodePort(s.Config, seen, chosen, 0).Problem)
}

func TestAPortStaysClaimedWhileAnyAddressOnItIsRetired(t *testing.T) {
	t.Parallel()

	s := newSite(t, external)
	s.request("a")

	seen, _, write, chosen := s.stepInputs("a")
	chosen.claim.Port, chosen.claim.Endpoints = 52000, endpoints("198.51.100.2:52000")

	_, err := write.claims.acquire(t.Context(), resources.ClaimID(52000), chosen.claim)
	require.NoError(t, err)

	require.NoError(t, dropUnboundClaims(t.Context(), seen, write.claims, write.patches, announcement{retired: endpoints("198.51.100.1:52000")}).Err)
	assert.Len(t, s.claimIDs(), 1)

	require.NoError(t, dropUnboundClaims(t.Context(), seen, write.claims, write.patches, announcement{retired: endpoints("198.51.100.1:52001")}).Err)
	assert.Empty(t, s.claimIDs())
}

func TestAClaimThatWasDroppedSinceItWasReadIsNotBound(t *testing.T) {
	t.Parallel()

	s, id := newSite(t, staticPool), resources.ClaimID(52001)
	s.serve("a")

	_, around, write, chosen := s.stepInputs("a")
	_, err := tryPort(t.Context(), around, write.claims, chosen.claim, 52001)
	require.NoError(t, err)

	s.idx.ledger.Observe(state.Event{Type: state.Created, Resource: write.claims.get(id)})

	_, _, slow, _ := s.stepInputs("a")
	require.NotNil(t, slow.claims.get(id))
	require.NoError(t, write.claims.release(t.Context(), write.claims.get(id)))

	assert.True(t, omnistate.IsRace(slow.claims.bind(t.Context(), "default", id)))
	assert.Equal(t, []resource.ID{resources.ClaimID(52000)}, s.read("a").status().Claims)
}

func TestAReleaseWithoutATurnLeavesThePortToAnInstanceThatIsBindingIt(t *testing.T) {
	t.Parallel()

	s := newSite(t, strings.Replace(staticPool, "cp}", "cp, expose: false, running: follow, pause: 20ms}", 1))
	s.request("a")

	seen, around, other, _ := s.stepInputs("a")
	require.Zero(t, createExposure(t.Context(), other.claims.exposure, resources.KubeSpanExposureSpec{}))

	claim, err := allocator.NewClaim(s.Config, "default", seen.machine())
	require.NoError(t, err)

	_, err = tryPort(t.Context(), around, other.claims, claim, 52000)
	require.NoError(t, err)

	s.idx.ledger.Observe(state.Event{Type: state.Created, Resource: other.claims.stored[0]})

	assert.Positive(t, s.run("a", false).Recheck)
	assert.Len(t, s.claimIDs(), 1)
	assert.True(t, omnistate.IsRace(other.claims.bind(t.Context(), "default", resources.ClaimID(52000))))

	assert.Eventually(t, func() bool { return s.run("a", false).Err == nil && len(s.claimIDs()) == 0 }, 10*time.Second, 5*time.Millisecond)
}
