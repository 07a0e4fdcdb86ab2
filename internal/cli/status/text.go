// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// printable makes text from outside one line that cannot drive a terminal, nor reorder what it shows.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return -1
		default:
			return r
		}
	}, text)
}

func makePrintable[T ~string](texts ...*T) {
	for _, text := range texts {
		*text = T(printable(string(*text)))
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

// PrintableError returns an error with the same cause whose text is safe on a terminal, whatever a server has put into it.
func PrintableError(err error) error {
	if err == nil {
		return nil
	}

	return printableError{err}
}

type printableError struct{ error }

func (e printableError) Error() string { return printable(e.error.Error()) }
func (e printableError) Unwrap() error { return e.error }

func join[T fmt.Stringer](values []T) string {
	texts := make([]string, len(values))

	for i, value := range values {
		texts[i] = printable(value.String()) // an IPv6 zone is free text
	}

	return strings.Join(texts, ",")
}
