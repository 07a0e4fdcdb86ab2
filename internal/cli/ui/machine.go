// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package ui

import (
	"net/url"
	"slices"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

type machinePage struct {
	*report.Machine

	// First is the link that the report names, or nil.
	First    *report.Link
	Findings findings
	// Sources lead to the YAML of its resources.
	Sources []cell
}

func machineOf(v *view, query url.Values) any {
	id := query.Get("id")

	at := slices.IndexFunc(v.Machines, func(m report.Machine) bool { return id != "" && (m.ID == id || m.UUID == id) })
	if at < 0 {
		return nil
	}

	m := machinePage{Machine: &v.Machines[at]}

	if m.Link != "" {
		m.First = m.LinkNamed(m.Link)
	}

	for _, warning := range m.Warnings {
		m.Findings = append(m.Findings, finding{Warning: warning, State: "warning"})
	}

	m.Findings.addNotices(v.Notices, *m.Machine)

	if exposure, ok := v.find(kindExposures, m.Provider, m.ID).(*resources.KubeSpanExposure); ok {
		m.Sources = []cell{{"KubeSpanExposure", yamlLink(kindExposures, m.Provider, m.ID)}}

		for _, claim := range exposure.TypedSpec().Claims {
			m.Sources = append(m.Sources, cell{claim, yamlLink(kindClaims, m.Provider, claim)})
		}
	}

	return m
}
