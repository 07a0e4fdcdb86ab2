// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func makePrintable[T ~string](texts ...*T) {
	for _, text := range texts {
		*text = T(output.Printable(string(*text)))
	}
}

// printable returns the machine with all text from outside made printable, for every format alike.
func (s *subject) printable() Machine {
	m := s.Machine
	condition := func(c *resources.Condition) {
		makePrintable(&c.Reason)
		makePrintable(&c.Message, &c.Cure)
	}

	makePrintable(&m.ID, &m.UUID, &m.MachineSet, &m.Cluster, &m.Pool, &m.Service)
	makePrintable(&m.Provider)
	makePrintable(&m.Reason)

	for i := range m.Links {
		makePrintable(&m.Links[i].State)
		condition(&m.Links[i].Condition)
	}

	for i := range m.Warnings {
		condition(&m.Warnings[i].Condition)
	}

	return m
}
