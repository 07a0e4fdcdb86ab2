// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"go.yaml.in/yaml/v4"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// kubeNetworkKind is the document that takes the place of cluster.network in Talos 1.14, which our machinery does not know.
const kubeNetworkKind = "KubeNetworkConfig"

// TalosConfig is what a machine's config says about KubeSpan and subnets.
type TalosConfig struct {
	// Form is the one in which KubeSpan is configured, on or off.
	Form      resources.Form
	Endpoints []netip.AddrPort
	Subnets   Subnets
	KubeSpan  bool
}

// Subnets are a guest cluster's.
type Subnets struct {
	Pods     []netip.Prefix `yaml:"podSubnets,omitempty"`
	Services []netip.Prefix `yaml:"serviceSubnets,omitempty"`
	// InDocument says that they are set in a KubeNetworkConfig, and not under cluster.network.
	InDocument bool `yaml:"-"`
}

type kubeSpanSwitch struct {
	Enabled bool `yaml:"enabled"`
}

// ParseTalosConfig reads a config of any Talos version. Talos's own loader would refuse one that is newer than itself.
func ParseTalosConfig(data []byte) (TalosConfig, error) {
	var config TalosConfig

	decoder := yaml.NewDecoder(bytes.NewReader(data))

	for {
		var document yaml.Node

		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}

		if err == nil {
			err = config.take(&document)
		}

		if err != nil {
			return TalosConfig{}, err
		}
	}

	if len(config.Subnets.Pods) == 0 {
		config.Subnets.Pods = []netip.Prefix{netip.MustParsePrefix(constants.DefaultIPv4PodNet)}
	}

	if len(config.Subnets.Services) == 0 {
		config.Subnets.Services = []netip.Prefix{netip.MustParsePrefix(constants.DefaultIPv4ServiceNet)}
	}

	return config, nil
}

func (c *TalosConfig) take(document *yaml.Node) error {
	var head struct {
		Kind    string `yaml:"kind"`
		Machine struct {
			Network struct {
				KubeSpan *kubeSpanSwitch `yaml:"kubespan"`
			} `yaml:"network"`
		} `yaml:"machine"`
		Cluster struct {
			Network *Subnets `yaml:"network"`
		} `yaml:"cluster"`
	}

	err := document.Decode(&head)

	switch head.Kind {
	case "":
		if legacy := head.Machine.Network.KubeSpan; legacy != nil {
			c.Form, c.KubeSpan = resources.FormLegacy, legacy.Enabled
		}

		if head.Cluster.Network != nil && !c.Subnets.InDocument {
			c.Subnets = *head.Cluster.Network
		}

		return err
	case network.KubeSpanKind:
		var kubeSpan kubeSpanSwitch

		err = document.Decode(&kubeSpan)
		c.Form, c.KubeSpan = resources.FormDocument, kubeSpan.Enabled

		return err
	case network.KubespanEndpointsKind:
		var announce network.KubespanEndpointsConfigV1Alpha1

		err = document.Decode(&announce)
		c.Endpoints = append(c.Endpoints, announce.ExtraAnnouncedEndpointsConfig...)

		return err
	case kubeNetworkKind:
		c.Subnets.InDocument = true

		return document.Decode(&c.Subnets)
	default:
		return nil
	}
}

// encodePatch encodes a value of ours, which cannot fail.
func encodePatch(document any) string {
	var text strings.Builder

	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)

	if err := errors.Join(encoder.Encode(document), encoder.Close()); err != nil {
		panic(fmt.Errorf("failed to encode a patch: %w", err))
	}

	return text.String()
}
