// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig

import (
	"bytes"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"go.yaml.in/yaml/v4"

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

// Switch is what a patch says about `enabled`.
type Switch uint8

// The positions of a Switch.
const (
	Unset Switch = iota
	On
	Off
)

// Summary is all that is kept of somebody else's patch, whose text may hold secrets.
type Summary struct {
	Forms Forms
	// Deletes are the forms that it removes. That fails, and the whole config with it, where no earlier patch has the form.
	Deletes Forms
	Enabled Switch
}

// Summarize tells what any patch says about KubeSpan. What cannot be read says nothing: Talos could not read it either.
func Summarize(data []byte) Summary {
	if !bytes.Contains(bytes.ToLower(data), []byte("kubespan")) {
		return Summary{}
	}

	var written Summary

	note := func(form resources.Form, block *kubeSpanBlock) {
		switch {
		case block == nil:
		case block.Directive == "delete":
			written.Deletes = written.Deletes.Union(FormsOf(form))
		default:
			written.Forms = written.Forms.Union(FormsOf(form))

			if block.Enabled != nil {
				written.Enabled = map[bool]Switch{true: On, false: Off}[*block.Enabled]
			}
		}
	}

	decoder := yaml.NewDecoder(bytes.NewReader(data))

	for {
		var node yaml.Node

		if decoder.Decode(&node) != nil {
			break
		}

		var (
			document   foreignDocument
			operations []jsonOperation
		)

		// A field of another shape is skipped, and the rest is still decoded.
		node.Decode(&document)   //nolint:errcheck
		node.Decode(&operations) //nolint:errcheck

		switch document.Kind {
		case network.KubeSpanKind:
			note(resources.FormDocument, &document.Block)
		case "":
			note(resources.FormLegacy, document.Machine.Network.KubeSpan)
		}

		for _, operation := range operations {
			note(resources.FormLegacy, operation.block())
		}
	}

	// A deletion with nothing in its place turns KubeSpan off: it counts as `enabled: false` in that form.
	if !written.Forms.Any() && written.Deletes.Any() {
		written.Forms, written.Enabled = written.Deletes, Off
	}

	return written
}

type kubeSpanBlock struct {
	Enabled   *bool  `yaml:"enabled"`
	Directive string `yaml:"$patch"`
}

type foreignDocument struct {
	Machine foreignMachine `yaml:"machine"`
	Kind    string         `yaml:"kind"`
	Block   kubeSpanBlock  `yaml:",inline"`
}

type foreignMachine struct {
	Network foreignNetwork `yaml:"network"`
}

type foreignNetwork struct {
	KubeSpan *kubeSpanBlock `yaml:"kubespan"`
}

// jsonOperation is a step of an RFC 6902 patch. Omni refuses those from users, but checks nothing that a provider sends.
type jsonOperation struct {
	Path  string    `yaml:"path"`
	Value yaml.Node `yaml:"value"`
}

func (o jsonOperation) block() *kubeSpanBlock {
	const path = "/machine/network/kubespan"

	var (
		machine foreignMachine
		target  any
	)

	if strings.HasPrefix(o.Path, path) {
		machine.Network.KubeSpan = &kubeSpanBlock{}
	}

	switch o.Path {
	case "/machine/network":
		target = &machine.Network
	case path:
		target = machine.Network.KubeSpan
	case path + "/enabled":
		target = &machine.Network.KubeSpan.Enabled
	}

	if target != nil {
		o.Value.Decode(target) //nolint:errcheck // a value of another shape says nothing
	}

	return machine.Network.KubeSpan
}
