// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package talosconfig encodes the patches that we write, and reads any Talos config or patch. It does no I/O.
package talosconfig

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	// maxEndpoints is the most that the discovery service takes from one node.
	maxEndpoints = 64
	// firstDirectPriority is that of our first routing rule, ahead of KubeSpan's.
	firstDirectPriority = constants.KubeSpanDefaultRulePriority - 100
)

// Patch is what a patch says about KubeSpan.
type Patch struct {
	// Endpoints are announced to peers, in this order.
	Endpoints []netip.AddrPort
	// DirectNetworks are routed past the tunnel.
	DirectNetworks []netip.Prefix
	// Form is the form in which the fields below are written.
	Form resources.Form
	// MTU is left alone when zero.
	MTU                uint32
	Enable             bool
	HideLocalEndpoints bool
}

// IsEmpty reports whether the patch says nothing.
func (p Patch) IsEmpty() bool {
	return len(p.Endpoints)+len(p.DirectNetworks) == 0 && !p.configuresKubeSpan()
}

func (p Patch) configuresKubeSpan() bool {
	return p.Enable || p.MTU != 0 || p.HideLocalEndpoints
}

// Encode returns the patch as YAML, or an error if Omni or that version of Talos would refuse it.
// Omni does not check what a provider sends, so nothing may be written that did not come from here.
func (p Patch) Encode(version Version) ([]byte, error) {
	if err := p.validate(version); err != nil {
		return nil, err
	}

	return checked(p.marshal())
}

// Matches reports whether stored data says exactly what the patch says, in any layout.
func (p Patch) Matches(data []byte) bool {
	return !p.IsEmpty() && sameMeaning(p.marshal(), data)
}

// EnablingPatch returns the patch that turns KubeSpan on, to be shown to a person.
func EnablingPatch(form resources.Form) string {
	return string(Patch{Form: form, Enable: true}.marshal())
}

func (p Patch) validate(version Version) error {
	switch {
	case p.IsEmpty():
		return errors.New("the patch is empty")
	case len(p.Endpoints) > 0 && !version.CanAnnounce():
		return fmt.Errorf("version %s of Talos does not know %s", version, network.KubespanEndpointsKind)
	case len(p.Endpoints) > maxEndpoints:
		return fmt.Errorf("%d endpoints are more than the %d that discovery takes", len(p.Endpoints), maxEndpoints)
	case p.configuresKubeSpan() && p.Form != resources.FormLegacy && p.Form != resources.FormDocument:
		return errors.New("no form of KubeSpan's configuration is known to be safe")
	case p.configuresKubeSpan() && !version.Knows(p.Form):
		return fmt.Errorf("version %s of Talos does not know %s", version, network.KubeSpanKind)
	case len(p.DirectNetworks) > 0 && !version.KnowsRoutingRules():
		return fmt.Errorf("version %s of Talos does not know %s", version, network.RoutingRuleKind)
	case p.MTU != 0 && p.MTU < constants.KubeSpanLinkMinimumMTU:
		return fmt.Errorf("the MTU %d is below Talos's minimum of %d", p.MTU, constants.KubeSpanLinkMinimumMTU)
	case p.HideLocalEndpoints && len(p.Endpoints) == 0:
		return errors.New("hiding the local endpoints would leave the machine with none")
	}

	for _, endpoint := range p.Endpoints {
		if !CanReach(endpoint.Addr()) || endpoint.Port() == 0 {
			return fmt.Errorf("no peer could reach the endpoint %s", endpoint)
		}
	}

	return nil
}

// CanReach reports whether another machine could send packets to the address.
func CanReach(addr netip.Addr) bool {
	return addr.IsGlobalUnicast() && addr.Zone() == "" && !addr.Is4In6()
}

// legacyDocument stands in for v1alpha1.Config, which encodes an empty machine.type and machine.token that Omni forbids.
type legacyDocument struct {
	Machine struct {
		Network v1alpha1.NetworkConfig `yaml:"network"` //nolint:staticcheck // the only form below Talos 1.13
	} `yaml:"machine"`
}

func (p Patch) marshal() []byte {
	var documents []any

	if p.configuresKubeSpan() {
		documents = append(documents, p.kubeSpanDocument())
	}

	if len(p.Endpoints) > 0 {
		announce := network.NewKubespanEndpointsV1Alpha1()
		announce.ExtraAnnouncedEndpointsConfig = p.Endpoints

		documents = append(documents, announce)
	}

	for i, direct := range p.DirectNetworks {
		rule := network.NewRoutingRuleConfigV1Alpha1(uint32(firstDirectPriority + i))
		rule.RuleDst, rule.RuleTable = network.Prefix{Prefix: direct}, nethelpers.TableMain

		documents = append(documents, rule)
	}

	return encode(documents...)
}

func (p Patch) kubeSpanDocument() any {
	// The filter acts on the machine's own endpoints only, and starts from none.
	noLocalEndpoints := []string{"!0.0.0.0/0", "!::/0"}

	if p.Form == resources.FormDocument {
		document := network.NewKubeSpanV1Alpha1()
		document.ConfigEnabled, document.ConfigMTU = unlessZero(p.Enable), unlessZero(p.MTU)

		if p.HideLocalEndpoints {
			document.ConfigFilters = &network.KubeSpanFiltersConfig{ConfigEndpoints: noLocalEndpoints}
		}

		return document
	}

	//nolint:staticcheck // the only form below Talos 1.13
	block := &v1alpha1.NetworkKubeSpan{KubeSpanEnabled: unlessZero(p.Enable), KubeSpanMTU: unlessZero(p.MTU)}

	if p.HideLocalEndpoints {
		block.KubeSpanFilters = &v1alpha1.KubeSpanFilters{KubeSpanFiltersEndpoints: noLocalEndpoints}
	}

	var document legacyDocument

	document.Machine.Network.NetworkKubeSpan = block //nolint:staticcheck // the only form below Talos 1.13

	return document
}

func unlessZero[T comparable](value T) *T {
	var zero T

	if value == zero {
		return nil
	}

	return &value
}
