// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/types/meta"
	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"
	"go.yaml.in/yaml/v4"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Config is what a machine's config says about KubeSpan, and about what KubeSpan depends on.
type Config struct {
	Patch

	Subnets   Subnets
	Discovery Discovery
	Firewall  Firewall
}

// Parse reads a config of any Talos version. Talos's own loader would refuse one that is newer than itself.
func Parse(data []byte) (Config, error) {
	found, err := read(data)
	if err != nil {
		return Config{}, err
	}

	config := Config{
		Patch:   Patch{Endpoints: found.endpoints, DirectNetworks: found.direct},
		Subnets: found.subnets.withDefaults(), Discovery: found.discovery, Firewall: found.firewall,
	}

	for _, block := range found.kubeSpan {
		config.Form = block.form
		config.Enable = block.Enabled != nil && *block.Enabled
		config.MTU = block.MTU
		config.HideLocalEndpoints = len(block.Filters.Endpoints) > 0
	}

	return config, nil
}

// contents is all that concerns us in a config or a patch.
type contents struct {
	// kubeSpan has each place that configures KubeSpan, in their order.
	kubeSpan  []kubeSpanBlock
	endpoints []netip.AddrPort
	direct    []netip.Prefix
	subnets   Subnets
	certSANs  CertSANs
	discovery Discovery
	firewall  Firewall

	apiServerInDocument bool
}

// deleteDirective is the value of `$patch` that removes a block or a document.
const deleteDirective = "delete"

// kubeSpanBlock has the same fields in both forms.
type kubeSpanBlock struct {
	form      resources.Form
	Directive string `yaml:"$patch"`
	Enabled   *bool  `yaml:"enabled"`
	MTU       uint32 `yaml:"mtu"`
	Filters   struct {
		Endpoints []string `yaml:"endpoints"`
	} `yaml:"filters"`
}

type legacyNetwork struct {
	KubeSpan *kubeSpanBlock `yaml:"kubespan"`
}

// read goes on after a field of the wrong shape. It returns all that it could read, with the first error.
func read(data []byte) (contents, error) {
	var (
		found contents
		first error
	)

	documents, err := decodeAll[yaml.Node](data)

	for i := range documents {
		first = cmp.Or(first, found.addDocument(&documents[i]))
	}

	return found, cmp.Or(first, err)
}

func (c *contents) addDocument(document *yaml.Node) error {
	var head struct {
		Kind string `yaml:"kind"`
		// These two are of any shape in a document that we do not know.
		Name      yaml.Node `yaml:"name"`
		Directive yaml.Node `yaml:"$patch"`
	}

	if err := document.Decode(&head); err != nil {
		c.addJSONPatch(document)

		return err
	}

	switch deleted := head.Directive.Value == deleteDirective; head.Kind {
	case "":
		c.discovery.addLegacy(document)

		return cmp.Or(c.addMachine(document), c.addCluster(document))
	case network.KubeSpanKind:
		block := kubeSpanBlock{form: resources.FormDocument}
		err := document.Decode(&block)
		c.kubeSpan = append(c.kubeSpan, block)

		return err
	case network.KubespanEndpointsKind:
		var announce network.KubespanEndpointsConfigV1Alpha1

		err := document.Decode(&announce)
		c.endpoints = append(c.endpoints, announce.ExtraAnnouncedEndpointsConfig...)

		return err
	case network.RoutingRuleKind:
		var rule network.RoutingRuleConfigV1Alpha1

		// Somebody else's rule may be of a newer shape, and is no concern of ours.
		if document.Decode(&rule) == nil && rule.RuleTable == nethelpers.TableMain && rule.RuleDst.IsValid() {
			c.direct = append(c.direct, rule.RuleDst.Prefix)
		}
	case kubeNetworkKind:
		c.subnets.InDocument = true

		return document.Decode(&c.subnets)
	case apiServerKind:
		c.apiServerInDocument = !deleted
	case discoveryKind:
		c.discovery.addService(head.Name.Value, deleted)
	case network.DefaultActionConfig:
		c.firewall.addDefault(document, deleted)
	case network.RuleConfigKind:
		c.firewall.addRule(document)
	}

	return nil
}

func (c *contents) addMachine(document *yaml.Node) error {
	var config struct {
		Machine struct {
			Network legacyNetwork `yaml:"network"`
		} `yaml:"machine"`
	}

	err := document.Decode(&config)
	c.addLegacy(config.Machine.Network)

	return err
}

func (c *contents) addLegacy(legacy legacyNetwork) {
	if block := legacy.KubeSpan; block != nil {
		block.form = resources.FormLegacy
		c.kubeSpan = append(c.kubeSpan, *block)
	}
}

func (c *contents) addCluster(document *yaml.Node) error {
	var config struct {
		Cluster struct {
			Network   *Subnets        `yaml:"network"`
			APIServer legacyAPIServer `yaml:"apiServer"`
		} `yaml:"cluster"`
	}

	err := document.Decode(&config)
	c.certSANs = append(c.certSANs, config.Cluster.APIServer.CertSANs...)

	if config.Cluster.Network != nil && !c.subnets.InDocument {
		c.subnets = *config.Cluster.Network
	}

	return err
}

// addJSONPatch reads the steps of an RFC 6902 patch. Omni refuses those from users, but checks nothing that a provider sends.
//
//nolint:errcheck // a value of another shape says nothing
func (c *contents) addJSONPatch(document *yaml.Node) {
	const path = "/machine/network/kubespan"

	var steps []struct {
		Path  string    `yaml:"path"`
		Value yaml.Node `yaml:"value"`
	}

	document.Decode(&steps)

	for _, step := range steps {
		var legacy legacyNetwork

		if strings.HasPrefix(step.Path, path) {
			legacy.KubeSpan = &kubeSpanBlock{}
		}

		switch step.Path {
		case "/machine/network":
			step.Value.Decode(&legacy)
		case path:
			step.Value.Decode(legacy.KubeSpan)
		case path + "/enabled":
			step.Value.Decode(&legacy.KubeSpan.Enabled)
		}

		c.addLegacy(legacy)
	}
}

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

// Contain reports whether the address is in a subnet. Those that are not set count as the default ones.
func (s Subnets) Contain(addr netip.Addr) bool {
	s = s.withDefaults()

	return slices.ContainsFunc(slices.Concat(s.Pods, s.Services), func(subnet netip.Prefix) bool { return subnet.Contains(addr) })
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
