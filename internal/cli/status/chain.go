// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"fmt"
	"time"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/report"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// chain writes one machine: what it is, each link, and then the first broken link and the warnings with their cures.
func (p *page) chain(m *report.Machine) {
	recorded := ""
	if !m.RecordedAt.IsZero() {
		recorded = m.RecordedAt.Format(time.RFC3339)
	}

	for _, field := range [][2]string{
		{"Machine", m.ID},
		{"UUID", m.UUID},
		{"Provider", string(m.Provider)},
		{"Set", m.MachineSet},
		{"Cluster", m.Cluster},
		{"State", p.paint(string(m.State))},
		{"Mode", string(m.Mode)},
		{"Inside", remark(output.Join(m.ClusterEndpoints), "the Service's cluster IP, for neighbouring VMs")},
		{"Retired", remark(output.Join(m.RetiredEndpoints), "still announced")},
		{"Recorded", remark(recorded, "the links up to "+string(resources.LinkPatchWritten))},
	} {
		if field[1] != "" {
			p.line("%-10s%s", field[0]+":", field[1])
		}
	}

	p.line("\n%-15s%-10s%s", "LINK", "STATE", "DETAIL")

	for _, link := range m.Links {
		p.line("%-15s%s%*s%s", link.Name, p.paint(string(link.State)), 10-len(link.State), "", detail(m, link))
	}

	if m.Peers != nil && len(m.Peers.NotUp) > 0 {
		p.line("\nPeers that are not up:")

		for _, peer := range m.Peers.NotUp {
			p.line("  %s", describePeer(peer))
		}
	}

	if m.Link != "" {
		link := m.LinkNamed(m.Link)
		reason := p.paintAs(string(link.State), string(link.Reason))

		p.explain(fmt.Sprintf("First %s link: %s (%s)", link.State, link.Name, reason), report.Warning{Condition: link.Condition})
	}

	for _, warning := range m.Warnings {
		if m.Link == "" || warning != (report.Warning{Condition: m.LinkNamed(m.Link).Condition}) {
			p.explain("Warning: "+p.paintAs("warning", string(warning.Reason)), warning)
		}
	}
}

func remark(value, text string) string {
	if value == "" {
		return ""
	}

	return value + " (" + text + ")"
}

// detail says what a link that holds has come to, or why it does not.
func detail(m *report.Machine, link report.Link) string {
	switch {
	case link.Name == m.Link, link.Reason == resources.ReasonControllerDown:
		return string(link.Reason) // explained below
	case link.Reason == report.ReasonNotReached:
		return link.Message
	case link.Reason != "":
		return string(link.Reason) + ": " + link.Message
	case link.State != resources.LinkOK, m.State == report.StateReleased:
		return ""
	}

	return m.Outcome(link.Name)
}

func describePeer(p report.Peer) string {
	text := p.Name + ": " + p.State

	if p.Endpoint.IsValid() {
		text += ", last tried at " + output.Printable(p.Endpoint.String())
	}

	if p.LastHandshake.IsZero() {
		return text + ", no handshake yet"
	}

	return text + ", last handshake at " + p.LastHandshake.Format(time.RFC3339)
}
