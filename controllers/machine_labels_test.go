// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package controllers //nolint:testpackage // the controllers are not exported

import (
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap/zaptest/observer"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

const announcedState = string(resources.PhaseAnnounced)

func (r *operatorRig) saveExposure(request resource.ID) *resources.KubeSpanExposure {
	exposure := resources.NewKubeSpanExposure(operatorProvider, request)
	*exposure.TypedSpec() = resources.KubeSpanExposureSpec{MachineID: "uuid", Phase: resources.PhaseAnnounced}
	r.save(exposure)

	return exposure
}

func (r *operatorRig) machineLabels() *omni.MachineLabels {
	return findInRig(r, omni.NewMachineLabels("uuid"))
}

func (r *operatorRig) shown() map[string]string {
	return r.machineLabels().Metadata().Labels().Raw()
}

func TestMachineLabelsFollowTheExposure(t *testing.T) {
	withOperatorRig(t, func(t *testing.T, r *operatorRig) {
		r.start()

		exposure := r.saveExposure("first")
		spec := exposure.TypedSpec()
		spec.Endpoints = []netip.AddrPort{netip.MustParseAddrPort("203.0.113.10:52000"), netip.MustParseAddrPort("203.0.113.11:52000")}
		spec.Warnings = []resources.Condition{{Reason: resources.ReasonPoolChanged}}
		r.save(exposure)
		assert.Equal(t, map[string]string{resources.LabelState: announcedState, resources.LabelEndpoint: "203.0.113.10:52000"}, r.shown())

		spec.Endpoints = nil
		spec.Links = []resources.Link{{State: resources.LinkOK}, {State: resources.LinkBroken, Condition: resources.Condition{Reason: resources.ReasonNoBackend}}}
		r.save(exposure)
		assert.Equal(t, map[string]string{resources.LabelState: "NoBackend"}, r.shown())

		// The machine is reused.
		second := r.saveExposure("second")
		spec.Phase = resources.PhaseReleasing
		r.save(exposure)
		assert.Equal(t, map[string]string{resources.LabelState: announcedState}, r.shown())

		r.destroy(r.machineLabels())
		assert.Equal(t, map[string]string{resources.LabelState: announcedState}, r.shown())

		r.destroy(second)
		assert.Nil(t, r.machineLabels())
	})
}

func TestMachineLabelsThatAreLeftAtStart(t *testing.T) {
	for name, test := range map[string]struct {
		labelledBy string
		exposed    bool
		want       map[string]string
	}{
		"ours, of an exposure that has gone": {labelledBy: string(operatorProvider), want: map[string]string{"rack": "7"}},
		"another provider's":                 {labelledBy: "other", want: map[string]string{"rack": "7", resources.LabelState: "old"}},
		"another's, on our machine":          {labelledBy: "other", exposed: true, want: map[string]string{"rack": "7", resources.LabelState: "old"}},
	} {
		t.Run(name, func(t *testing.T) {
			withOperatorRig(t, func(t *testing.T, r *operatorRig) {
				labels := omni.NewMachineLabels("uuid")
				labels.Metadata().Annotations().Set(resources.AnnotationLabelledBy, test.labelledBy)
				labels.Metadata().Annotations().Set(resources.AnnotationCreated, "")
				labels.Metadata().Labels().Set(resources.LabelState, "old")
				labels.Metadata().Labels().Set("rack", "7")
				r.save(labels)

				if test.exposed {
					r.saveExposure("first")
				}

				r.start()
				assert.Equal(t, test.want, r.shown())
			})
		})
	}
}

func TestMachineLabelsOfAUserSurviveConcurrentEdits(t *testing.T) {
	withOperatorRig(t, func(t *testing.T, r *operatorRig) {
		// The user gets in between our read and our next write.
		interfere := func(label string) {
			r.intercept(sync.OnceValue(func() error {
				return safe.StateModify(t.Context(), r.omni, omni.NewMachineLabels("uuid"), func(labels *omni.MachineLabels) error {
					labels.Metadata().Labels().Set(label, "")

					return nil
				})
			}))
		}

		r.start()
		interfere("at-creation")

		exposure := r.saveExposure("first")
		assert.Equal(t, map[string]string{resources.LabelState: announcedState, "at-creation": ""}, r.shown())

		// As `omnictl apply` does.
		labels := r.machineLabels()
		*labels.Metadata().Labels(), *labels.Metadata().Annotations() = resource.Labels{}, resource.Annotations{}

		interfere("at-update")
		r.save(labels)
		assert.Equal(t, map[string]string{resources.LabelState: announcedState, "at-update": ""}, r.shown())

		r.destroy(r.machineLabels())
		interfere("at-removal")
		r.destroy(exposure)
		assert.Equal(t, map[string]string{"at-removal": ""}, r.shown())
		assert.Equal(t, resource.PhaseRunning, r.machineLabels().Metadata().Phase())
		assert.True(t, r.machineLabels().Metadata().Annotations().Empty())
	})
}

func TestMachineLabelsBackOffInAFight(t *testing.T) {
	withOperatorRig(t, func(t *testing.T, r *operatorRig) {
		r.start()
		r.saveExposure("first")

		for range 300 {
			if labels := r.machineLabels(); labels != nil {
				r.destroy(labels)
			}

			r.pass(time.Second)
		}

		r.locked(func() { assert.Less(t, r.writes, 45) })
		assert.NotZero(t, r.logs.Filter(func(entry observer.LoggedEntry) bool {
			return entry.ContextMap()["error"] == "MachineLabels/uuid keeps changing, so writes to it back off"
		}).Len())

		r.pass(time.Minute)
		require.NotNil(t, r.machineLabels())
	})
}

// A late Destroy would take the labels that a user has set meanwhile.
func TestMachineLabelsAreNotDestroyedWhileOmniHasTheMachine(t *testing.T) {
	withOperatorRig(t, func(t *testing.T, r *operatorRig) {
		r.save(omni.NewMachineStatus("uuid"))
		r.start()
		r.destroy(r.saveExposure("first"))

		require.NotNil(t, r.machineLabels())
		assert.Empty(t, r.shown())
		assert.Equal(t, resource.PhaseRunning, r.machineLabels().Metadata().Phase())
	})
}
