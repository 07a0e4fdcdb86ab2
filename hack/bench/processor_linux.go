// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"cmp"
	"runtime"

	"github.com/prometheus/procfs"
)

func processor() string {
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 {
			return cmp.Or(cpus[0].ModelName, runtime.GOARCH)
		}
	}

	return runtime.GOARCH
}
