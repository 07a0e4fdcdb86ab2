// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package step

import (
	"slices"

	"github.com/siderolabs/gen/xslices"
)

// KeptRetired is how many of a machine's retired endpoints, or of a certificate's retired names, stay for good.
// Each such endpoint costs a new peer about 30 s.
const KeptRetired = 4

// Without returns those of all that are not among the others, in their order.
func Without[T comparable](all, others []T) []T {
	return xslices.Filter(all, func(one T) bool { return !slices.Contains(others, one) })
}

// ContainsAll reports whether each of the wanted is among all.
func ContainsAll[T comparable](all, wanted []T) bool {
	return !slices.ContainsFunc(wanted, func(one T) bool { return !slices.Contains(all, one) })
}
