// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// WaitExposure waits until a machine's exposure exists and meets all conditions.
func (o *Omni) WaitExposure(requestID string, conditions ...func(*resources.KubeSpanExposureSpec) bool) *resources.KubeSpanExposure {
	o.t.Helper()

	return WaitResource(o, resources.NewKubeSpanExposure(o.Provider, requestID), func(exposure *resources.KubeSpanExposure) bool {
		return meets(exposure.TypedSpec(), conditions)
	})
}

// InPhase is a condition for WaitExposure.
func InPhase(phase resources.Phase) func(*resources.KubeSpanExposureSpec) bool {
	return func(spec *resources.KubeSpanExposureSpec) bool { return spec.Phase == phase }
}

// HasReason is a condition for WaitExposure: one of the links or warnings has the reason.
func HasReason(reason resources.Reason) func(*resources.KubeSpanExposureSpec) bool {
	return func(spec *resources.KubeSpanExposureSpec) bool {
		_, found := ConditionOf(spec, reason)

		return found
	}
}

// ConditionOf returns the link's condition or the warning that has the reason.
func ConditionOf(spec *resources.KubeSpanExposureSpec, reason resources.Reason) (resources.Condition, bool) {
	for _, link := range spec.Links {
		if link.Condition.Reason == reason {
			return link.Condition, true
		}
	}

	for _, warning := range spec.Warnings {
		if warning.Reason == reason {
			return warning, true
		}
	}

	return resources.Condition{}, false
}

// WaitReason waits until a machine's exposure has the reason, and returns it with its message and cure.
func (o *Omni) WaitReason(requestID string, reason resources.Reason) resources.Condition {
	o.t.Helper()

	condition, _ := ConditionOf(o.WaitExposure(requestID, HasReason(reason)).TypedSpec(), reason)

	return condition
}

// Exposures returns all exposures as they are now.
func (o *Omni) Exposures() []*resources.KubeSpanExposure {
	o.t.Helper()

	list, err := safe.StateList[*resources.KubeSpanExposure](o.t.Context(), o.State, resources.NewKubeSpanExposure(o.Provider, "").Metadata())
	require.NoError(o.t, err)

	return slices.Collect(list.All())
}

// Claims returns the claims of the given requests, or all claims, as they are now.
func (o *Omni) Claims(requestIDs ...string) []*resources.AllocatedEndpoint {
	o.t.Helper()

	list, err := safe.StateList[*resources.AllocatedEndpoint](o.t.Context(), o.State, resources.NewAllocatedEndpoint(o.Provider, "").Metadata())
	require.NoError(o.t, err)

	return slices.DeleteFunc(slices.Collect(list.All()), func(claim *resources.AllocatedEndpoint) bool {
		return len(requestIDs) > 0 && !slices.Contains(requestIDs, claim.TypedSpec().MachineRequest)
	})
}

// WaitClaim waits until a machine's exposure has bound a claim, and returns the first.
func (o *Omni) WaitClaim(requestID string) *resources.AllocatedEndpoint {
	o.t.Helper()

	exposure := o.WaitExposure(requestID, func(spec *resources.KubeSpanExposureSpec) bool { return len(spec.Claims) > 0 })

	return WaitResource(o, resources.NewAllocatedEndpoint(o.Provider, exposure.TypedSpec().Claims[0]))
}

// WaitPatch waits until Omni has made a machine's ConfigPatch and its text meets all conditions, and returns the text.
func (o *Omni) WaitPatch(requestID string, conditions ...func(string) bool) string {
	o.t.Helper()

	var text string

	o.Wait("the patch of "+requestID, func() (err error) {
		if text, err = o.patchText(requestID); err == nil && !meets(text, conditions) {
			return fmt.Errorf("it does not meet the condition:\n%s", text)
		}

		return err
	})

	return text
}

// WaitEndpoints waits until a machine's ConfigPatch announces exactly the given IP:PORTs in any order, or with none given
// anything at all, beside its cluster endpoints and its retired ones. It returns them in the patch's order.
func (o *Omni) WaitEndpoints(requestID string, want ...string) []netip.AddrPort {
	o.t.Helper()

	var wanted, announced []netip.AddrPort

	for _, text := range want {
		wanted = append(wanted, netip.MustParseAddrPort(text))
	}

	slices.SortFunc(wanted, netip.AddrPort.Compare)

	o.Wait(fmt.Sprintf("the patch of %s to announce %v", requestID, want), func() error {
		text, err := o.patchText(requestID)
		if err != nil {
			return err
		}

		if announced, err = Announced(text); err != nil {
			return err
		}

		announced = step.Without(announced, o.besideOutside(requestID))

		if len(announced) == 0 || (len(want) > 0 && !slices.Equal(wanted, slices.SortedFunc(slices.Values(announced), netip.AddrPort.Compare))) {
			return fmt.Errorf("it announces %v", announced)
		}

		return nil
	})

	return announced
}

// besideOutside returns what the product has recorded as a machine's cluster endpoints and its retired ones.
func (o *Omni) besideOutside(requestID string) []netip.AddrPort {
	var endpoints []netip.AddrPort

	if request, err := safe.StateGetByID[*infra.ConfigPatchRequest](o.t.Context(), o.State, o.Provider.PatchID(requestID)); err == nil {
		claim, _ := allocator.DecodeClaim(request.Metadata().Annotations().Raw())
		endpoints = claim.Announcement.ClusterEndpoints
	}

	exposure, err := safe.StateGet[*resources.KubeSpanExposure](o.t.Context(), o.State, resources.NewKubeSpanExposure(o.Provider, requestID).Metadata())
	if err == nil {
		endpoints = append(endpoints, exposure.TypedSpec().Retired...)
	}

	return endpoints
}

// WaitAnnounced waits until a machine's ConfigPatch announces the given IP:PORTs and no other, in that order. It returns the patch's text.
func (o *Omni) WaitAnnounced(requestID string, want ...string) string {
	o.t.Helper()

	return o.WaitPatch(requestID, func(text string) bool {
		announced, err := Announced(text)

		return err == nil && slices.Equal(want, xslices.Map(announced, netip.AddrPort.String))
	})
}

// HasPatchRequest reports whether a machine has a patch request now.
func (o *Omni) HasPatchRequest(requestID string) bool {
	o.t.Helper()

	list, err := safe.StateListAll[*infra.ConfigPatchRequest](o.t.Context(), o.State)
	require.NoError(o.t, err)

	_, found := list.Find(func(request *infra.ConfigPatchRequest) bool {
		return request.Metadata().ID() == o.Provider.PatchID(requestID)
	})

	return found
}

func (o *Omni) patchText(requestID string) (string, error) {
	patch, err := safe.StateGetByID[*omni.ConfigPatch](o.t.Context(), o.State, o.Provider.PatchID(requestID))
	if err != nil {
		if exposure, getErr := o.State.Get(o.t.Context(), resources.NewKubeSpanExposure(o.Provider, requestID).Metadata()); getErr == nil {
			return "", fmt.Errorf("%w; the exposure is %+v", err, exposure.Spec())
		}

		return "", err
	}

	// A test that has seen the controller's status must not get the text from before it.
	request, err := safe.StateGetByID[*infra.ConfigPatchRequest](o.t.Context(), o.State, patch.Metadata().ID())
	if err == nil && !request.TypedSpec().Value.EqualVT(patch.TypedSpec().Value) {
		return "", errors.New("the ConfigPatch is behind its request")
	}

	return PatchText(patch)
}

// PatchText returns the text of a ConfigPatch or a ConfigPatchRequest, which may be stored compressed.
func PatchText(patch interface{ TypedSpec() *omni.ConfigPatchSpec }) (string, error) {
	buffer, err := patch.TypedSpec().Value.GetUncompressedData()
	if err != nil {
		return "", err
	}

	defer buffer.Free()

	return string(buffer.Data()), nil
}

// Announced returns the endpoints that Talos reads from a patch.
func Announced(patch string) ([]netip.AddrPort, error) {
	config, err := configloader.NewFromBytes([]byte(patch))
	if err != nil {
		return nil, fmt.Errorf("loading the patch as Talos does: %w\n%s", err, patch)
	}

	var endpoints []netip.AddrPort

	for _, document := range config.Documents() {
		if announcement, ok := document.(*network.KubespanEndpointsConfigV1Alpha1); ok {
			endpoints = append(endpoints, announcement.ExtraAnnouncedEndpointsConfig...)
		}
	}

	return endpoints, nil
}

// WaitReleased waits until nothing of a machine is left: no patch, patch request, Service of ours, claim or exposure.
func (e *Env) WaitReleased(requestID string) {
	e.t.Helper()

	e.WaitGone(resources.NewKubeSpanExposure(e.Provider, requestID).Metadata())
	e.WaitGone(infra.NewConfigPatchRequest(e.Provider.PatchID(requestID)).Metadata())
	e.WaitGone(omni.NewConfigPatch(e.Provider.PatchID(requestID)).Metadata())
	e.WaitTrue("the removal of the claims of "+requestID, func() bool { return len(e.Claims(requestID)) == 0 })
	e.WaitTrue("the removal of the Service of "+requestID, func() bool { return len(e.servicesOf(requestID)) == 0 })
}
