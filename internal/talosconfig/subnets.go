// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig

import (
	"net/netip"

	"github.com/siderolabs/talos/pkg/machinery/config/types/meta"
	"github.com/siderolabs/talos/pkg/machinery/constants"
)

// kubeNetworkKind is the document that takes the place of cluster.network in Talos 1.14, which our machinery does not know.
const kubeNetworkKind = "KubeNetworkConfig"

// Subnets are a guest cluster's.
type Subnets struct {
	Pods     []netip.Prefix `yaml:"podSubnets,omitempty"`
	Services []netip.Prefix `yaml:"serviceSubnets,omitempty"`
	// InDocument says that they are set in a KubeNetworkConfig, and not under cluster.network.
	InDocument bool `yaml:"-"`
}

// DefaultSubnets are those of a cluster that sets none.
func DefaultSubnets() Subnets {
	return Subnets{}.withDefaults()
}

func (s Subnets) withDefaults() Subnets {
	if len(s.Pods) == 0 {
		s.Pods = []netip.Prefix{netip.MustParsePrefix(constants.DefaultIPv4PodNet)}
	}

	if len(s.Services) == 0 {
		s.Services = []netip.Prefix{netip.MustParsePrefix(constants.DefaultIPv4ServiceNet)}
	}

	return s
}

// Patch returns the patch that sets the subnets, to be shown to a person.
func (s Subnets) Patch() string {
	if !s.InDocument {
		return string(encode(map[string]map[string]Subnets{"cluster": {"network": s}}))
	}

	return string(encode(struct {
		meta.Meta `yaml:",inline"`
		Subnets   `yaml:",inline"`
	}{meta.Meta{MetaAPIVersion: "v1alpha1", MetaKind: kubeNetworkKind}, s}))
}
