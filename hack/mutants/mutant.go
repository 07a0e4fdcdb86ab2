// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// mutant is a fault to plant, with the test that must find it.
type mutant struct {
	name string
	// pkg is the test's folder, from the repository's root.
	pkg  string
	test string
	// says is a part of the failure's text, so that a failure for another reason does not count.
	says  string
	edits []edit
}

// edit replaces text that occurs exactly once in a file.
type edit struct {
	file, from, to string
}

// apply returns the edited files by their paths.
func (m mutant) apply(root string) (map[string]string, error) {
	files := map[string]string{}

	for _, e := range m.edits {
		path := filepath.Join(root, e.file)

		if _, read := files[path]; !read {
			data, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}

			files[path] = string(data)
		}

		if n := strings.Count(files[path], e.from); n != 1 {
			return nil, fmt.Errorf("%s has %q %d times, not once: update the mutant in hack/mutants", e.file, e.from, n)
		}

		files[path] = strings.Replace(files[path], e.from, e.to, 1)
	}

	return files, nil
}

// writeOverlay returns the path of a file for the go command's -overlay flag.
func (m mutant) writeOverlay(dir string) (string, error) {
	root, err := os.Getwd()
	if err != nil {
		return "", err
	}

	files, err := m.apply(root)
	if err != nil {
		return "", err
	}

	replace := map[string]string{}

	for path, text := range files {
		edited := filepath.Join(dir, strconv.Itoa(len(replace))+".go")
		replace[path] = edited

		if err = os.WriteFile(edited, []byte(text), 0o600); err != nil {
			return "", err
		}
	}

	data, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		return "", err
	}

	overlay := filepath.Join(dir, "overlay.json")

	return overlay, os.WriteFile(overlay, data, 0o600)
}

// try returns nil if the test fails each time. The fault is both in the binary and in the packages that the test imports.
func (m mutant) try(ctx context.Context, count int) error {
	dir, err := os.MkdirTemp("", "omni-kubespan-mutant-")
	if err != nil {
		return err
	}

	defer os.RemoveAll(dir) //nolint:errcheck // It is a temporary directory.

	overlay, err := m.writeOverlay(dir)
	if err != nil {
		return err
	}

	binary, tests := filepath.Join(dir, "omni-kubespan"), filepath.Join(dir, "tests")

	for _, args := range [][]string{
		{"build", "-overlay", overlay, "-ldflags=-w", "-o", binary, "./cmd/omni-kubespan"},
		{"test", "-overlay", overlay, "-ldflags=-w", "-o", tests, "-c", "-vet=off", "./" + m.pkg},
	} {
		if output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("it does not compile: %w\n%s", err, output)
		}
	}

	for range count {
		test := exec.CommandContext(ctx, tests, "-test.timeout=20m", "-test.run=^"+m.test+"$")
		test.Dir, test.Env = m.pkg, append(os.Environ(), "OMNI_KUBESPAN_TEST_BINARY="+binary)

		output, err := test.CombinedOutput()
		if err = m.judge(string(output), err); err != nil {
			return err
		}
	}

	return nil
}

func (m mutant) judge(output string, testErr error) error {
	switch {
	case testErr == nil:
		return errors.New(m.test + " passes")
	case !strings.Contains(output, "--- FAIL: "+m.test+" "):
		return fmt.Errorf("%s did not run to a failure: %w\n%s", m.test, testErr, output)
	case !strings.Contains(output, m.says):
		return fmt.Errorf("%s fails without saying %q:\n%s", m.test, m.says, output)
	}

	return nil
}
