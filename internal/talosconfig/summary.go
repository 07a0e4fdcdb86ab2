// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig

import "github.com/omni-kubespan/omni-kubespan/resources"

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

// Summarize tells what any patch says about KubeSpan.
func Summarize(data []byte) Summary {
	var summary Summary

	found, _ := read(data) //nolint:errcheck // what cannot be read says nothing: Talos could not read it either

	for _, block := range found.kubeSpan {
		if block.Directive == "delete" {
			summary.Deletes = summary.Deletes.Union(FormsOf(block.form))

			continue
		}

		summary.Forms = summary.Forms.Union(FormsOf(block.form))

		if block.Enabled != nil {
			summary.Enabled = map[bool]Switch{true: On, false: Off}[*block.Enabled]
		}
	}

	// A deletion with nothing in its place turns KubeSpan off: it counts as `enabled: false` in that form.
	if !summary.Forms.Any() && summary.Deletes.Any() {
		summary.Forms, summary.Enabled = summary.Deletes, Off
	}

	return summary
}
