// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package run

import (
	"os"
	"runtime/debug"
)

const (
	// Most of the heap is caches, which live long, so Go's default of doubling it before each collection would be mostly waste.
	gcPercent = 35
	// softMemoryLimit has the first lists of 10,000 machines collected in time. Going past it costs CPU, and nothing else.
	softMemoryLimit = 224 << 20
)

// tuneCollector sets our defaults for the garbage collector, unless the user has set either.
func tuneCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(gcPercent)
		debug.SetMemoryLimit(softMemoryLimit)
	}
}
