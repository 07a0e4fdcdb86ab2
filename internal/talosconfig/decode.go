// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"reflect"

	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"go.yaml.in/yaml/v4"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Matches reports whether stored data says exactly what the patch says.
// Layout does not count, so that a new YAML library does not rewrite every machine's config.
func (p Patch) Matches(data []byte) bool {
	own, err := p.marshal()
	if err != nil {
		return false
	}

	if bytes.Equal(own, data) {
		return true
	}

	want, wantErr := decodeAll[map[string]any](own)
	got, gotErr := decodeAll[map[string]any](data)

	return wantErr == nil && gotErr == nil && reflect.DeepEqual(want, got)
}

type kubeSpanFields struct {
	Enabled bool   `yaml:"enabled"`
	MTU     uint32 `yaml:"mtu"`
	Filters struct {
		Endpoints []string `yaml:"endpoints"`
	} `yaml:"filters"`
}

type anyDocument struct {
	Kind      string           `yaml:"kind"`
	Endpoints []netip.AddrPort `yaml:"extraAnnouncedEndpoints"`
	KubeSpan  kubeSpanFields   `yaml:",inline"`
	Machine   struct {
		Network struct {
			KubeSpan *kubeSpanFields `yaml:"kubespan"`
		} `yaml:"network"`
	} `yaml:"machine"`
}

// Decode reads back a patch of ours.
func Decode(data []byte) (Patch, error) {
	documents, err := decodeAll[anyDocument](data)
	if err != nil {
		return Patch{}, err
	}

	var patch Patch

	take := func(form resources.Form, fields kubeSpanFields) {
		patch.Form, patch.Enable, patch.MTU, patch.HideLocalEndpoints = form, fields.Enabled, fields.MTU, len(fields.Filters.Endpoints) > 0
	}

	for _, document := range documents {
		switch {
		case document.Kind == network.KubespanEndpointsKind:
			patch.Endpoints = append(patch.Endpoints, document.Endpoints...)
		case document.Kind == network.KubeSpanKind:
			take(resources.FormDocument, document.KubeSpan)
		case document.Machine.Network.KubeSpan != nil:
			take(resources.FormLegacy, *document.Machine.Network.KubeSpan)
		}
	}

	return patch, nil
}

func decodeAll[T any](data []byte) ([]T, error) {
	var documents []T

	decoder := yaml.NewDecoder(bytes.NewReader(data))

	for {
		var document T

		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}

		if err != nil {
			return nil, fmt.Errorf("failed to decode the patch: %w", err)
		}

		documents = append(documents, document)
	}
}
