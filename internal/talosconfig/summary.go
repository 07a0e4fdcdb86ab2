// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig

import (
	"bytes"
	"cmp"
	"net/netip"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/types/network"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Forms is a set of forms.
type Forms struct {
	Legacy, Document bool
}

// FormsOf returns the set that has just this form. It is empty for the unknown one.
func FormsOf(form resources.Form) Forms {
	return Forms{Legacy: form == resources.FormLegacy, Document: form == resources.FormDocument}
}

// Union returns the forms that either set has.
func (f Forms) Union(other Forms) Forms {
	return Forms{Legacy: f.Legacy || other.Legacy, Document: f.Document || other.Document}
}

// Any reports whether the set has a form.
func (f Forms) Any() bool {
	return f.Legacy || f.Document
}

// Both reports whether the set has both forms, which no config may.
func (f Forms) Both() bool {
	return f.Legacy && f.Document
}

// Has reports whether the set has the form. None has the unknown one.
func (f Forms) Has(form resources.Form) bool {
	return (f.Legacy && form == resources.FormLegacy) || (f.Document && form == resources.FormDocument)
}

// Only returns the set's one form, or the unknown one.
func (f Forms) Only() resources.Form {
	switch {
	case f.Legacy == f.Document:
		return resources.FormUnknown
	case f.Legacy:
		return resources.FormLegacy
	default:
		return resources.FormDocument
	}
}

// Conflicts reports whether the set has the other form.
func (f Forms) Conflicts(form resources.Form) bool {
	return f.Union(FormsOf(form)).Both()
}

// Switch is what a patch says about a boolean, such as `enabled`.
type Switch uint8

// The positions of a Switch.
const (
	Unset Switch = iota
	On
	Off
)

func switchOf(value *bool) Switch {
	switch {
	case value == nil:
		return Unset
	case *value:
		return On
	default:
		return Off
	}
}

// Network is what some patches say about all that KubeSpan depends on.
type Network struct {
	// Kubernetes takes one subnet of each family.
	pods, services    [2]netip.Prefix
	subnetsInDocument bool

	Discovery Discovery
	Firewall  Firewall
	// FiltersEndpoints means that they say which of its own addresses a machine announces.
	FiltersEndpoints bool
}

// Then returns what holds once a later patch is applied.
func (n Network) Then(later Network) Network {
	return Network{
		pods:              cmp.Or(later.pods, n.pods),
		services:          cmp.Or(later.services, n.services),
		subnetsInDocument: later.subnetsInDocument || n.subnetsInDocument,
		Discovery:         n.Discovery.then(later.Discovery),
		Firewall:          n.Firewall.then(later.Firewall),
		FiltersEndpoints:  later.FiltersEndpoints || n.FiltersEndpoints,
	}
}

// Subnets returns the subnets, with the default ones for those that no patch sets.
func (n Network) Subnets() Subnets {
	unset := func(subnet netip.Prefix) bool { return !subnet.IsValid() }

	return Subnets{
		Pods: slices.DeleteFunc(n.pods[:], unset), Services: slices.DeleteFunc(n.services[:], unset), InDocument: n.subnetsInDocument,
	}.withDefaults()
}

// Summary is all that is kept of somebody else's patch, whose text may hold secrets.
type Summary struct {
	Forms Forms
	// Deletes are the forms that it removes. That fails, and the whole config with it, where no earlier patch has the form.
	Deletes Forms
	Enabled Switch
	Network Network
	// APIServerInDocument means that it has a KubeAPIServerConfig, beside which cluster.apiServer is invalid.
	APIServerInDocument bool
}

// AnnouncedBy returns the endpoints that any patch announces.
func AnnouncedBy(data []byte) []netip.AddrPort {
	// Few do, and the others may be large.
	if !bytes.Contains(data, []byte(network.KubespanEndpointsKind)) {
		return nil
	}

	found, _ := read(data) //nolint:errcheck // as in Summarize

	return found.endpoints
}

// Summarize tells what any patch says about KubeSpan.
func Summarize(data []byte) Summary {
	found, _ := read(data) //nolint:errcheck // what cannot be read says nothing: Talos could not read it either

	summary := Summary{
		Network:             Network{Discovery: found.discovery, Firewall: found.firewall, subnetsInDocument: found.subnets.InDocument},
		APIServerInDocument: found.apiServerInDocument,
	}
	copy(summary.Network.pods[:], found.subnets.Pods)
	copy(summary.Network.services[:], found.subnets.Services)

	for _, block := range found.kubeSpan {
		if block.Directive == deleteDirective {
			summary.Deletes = summary.Deletes.Union(FormsOf(block.form))

			continue
		}

		summary.Forms = summary.Forms.Union(FormsOf(block.form))
		summary.Enabled = cmp.Or(switchOf(block.Enabled), summary.Enabled)
		summary.Network.FiltersEndpoints = summary.Network.FiltersEndpoints || len(block.Filters.Endpoints) > 0
	}

	// A deletion with nothing in its place turns KubeSpan off: it counts as `enabled: false` in that form.
	if !summary.Forms.Any() && summary.Deletes.Any() {
		summary.Forms, summary.Enabled = summary.Deletes, Off
	}

	return summary
}
