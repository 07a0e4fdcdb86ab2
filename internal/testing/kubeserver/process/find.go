// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package process

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Find returns the path of a tool: from PATH, else from the .tools/bin that hack/tools.sh fills, in the working directory or above it.
func Find(name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}

	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}

	for {
		if path, err := exec.LookPath(filepath.Join(dir, ".tools", "bin", name)); err == nil {
			return path, nil
		}

		parent := filepath.Dir(dir)
		if parent == dir {
			return "", fmt.Errorf("%s is neither on PATH nor in .tools/bin: run `hack/tools.sh %s` in the repository's root", name, name)
		}

		dir = parent
	}
}
