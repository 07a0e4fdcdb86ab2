// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig

import (
	"cmp"

	"go.yaml.in/yaml/v4"
)

// From Talos 1.14 on, documents take the place of cluster.discovery, and a generated config has one. Our machinery does not know them.
const (
	discoveryKind          = "DiscoveryServiceConfig"
	generatedDiscoveryName = "default"
)

// Discovery is what a config or some patches say about cluster discovery, without which KubeSpan finds no peer.
type Discovery struct {
	enabled, registryDisabled Switch
	// ownService means that there is a document beside the generated one.
	ownService bool
}

// IsOff reports whether discovery is turned off. Talos 1.14 no longer counts the Kubernetes registry.
func (d Discovery) IsOff(version Version) bool {
	return !d.ownService && (d.enabled == Off || (d.registryDisabled == On && version.ChecksDiscovery()))
}

// TurnsOff reports whether a single patch may be what has turned discovery off.
func (d Discovery) TurnsOff() bool {
	return d.enabled == Off || d.registryDisabled == On
}

func (d Discovery) then(later Discovery) Discovery {
	return Discovery{
		enabled:          cmp.Or(later.enabled, d.enabled),
		registryDisabled: cmp.Or(later.registryDisabled, d.registryDisabled),
		ownService:       later.ownService || d.ownService,
	}
}

func (d *Discovery) addLegacy(document *yaml.Node) {
	var config struct {
		Cluster struct {
			Discovery struct {
				Directive  string `yaml:"$patch"`
				Enabled    *bool  `yaml:"enabled"`
				Registries struct {
					Service struct {
						Disabled *bool `yaml:"disabled"`
					} `yaml:"service"`
				} `yaml:"registries"`
			} `yaml:"discovery"`
		} `yaml:"cluster"`
	}

	if document.Decode(&config) != nil {
		return
	}

	block := config.Cluster.Discovery
	*d = d.then(Discovery{enabled: switchOf(block.Enabled), registryDisabled: switchOf(block.Registries.Service.Disabled)})

	if block.Directive == deleteDirective {
		d.enabled = Off
	}
}

func (d *Discovery) addService(name string, deleted bool) {
	if name == generatedDiscoveryName {
		d.enabled = switchOf(new(!deleted))
	} else if !deleted {
		d.ownService = true
	}
}
