// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package harness drives the built binary, or the controllers in the test's own process, against a real Kubernetes API server
// and either the Omni stand-in or a real Omni.
//
// A test package calls Main from its TestMain, and each test makes an Env with New or NewStandIn. Run the tests with
// -count=1: Go's test cache does not know that they depend on the binary's sources.
package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
)

// The environment variables that the harness reads.
const (
	// EnvOmniEndpoint and EnvOmniAdminKey point New at a real Omni, in which tests create and delete providers, accounts and
	// machine request sets. Tests take turns there, and packages must too (go test -p 1).
	EnvOmniEndpoint = "OMNI_KUBESPAN_TEST_ENDPOINT"
	EnvOmniAdminKey = "OMNI_KUBESPAN_TEST_ADMIN_KEY"

	// EnvBinary names a binary to test in place of a fresh build.
	EnvBinary = "OMNI_KUBESPAN_TEST_BINARY"
)

// shared is what the tests of a package have in common. Each part is made on first use.
var shared struct {
	binary func() (string, error)
	kube   func() (*kubeserver.Server, error)
}

// Main runs a package's tests with one build of the binary and one Kubernetes control plane.
func Main(m *testing.M) {
	os.Exit(run(m))
}

func run(m *testing.M) (code int) {
	dir, err := os.MkdirTemp("", "omni-kubespan-test-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)

		return 1
	}

	defer os.RemoveAll(dir) //nolint:errcheck // It is a temporary directory.

	var kube *kubeserver.Server

	shared.binary = sync.OnceValues(func() (string, error) { return build(dir) })
	shared.kube = sync.OnceValues(func() (_ *kubeserver.Server, err error) {
		kube, err = startKube(kubeserver.Options{ControllerManager: true, DualStack: true})

		return kube, err
	})

	code = m.Run()

	if kube != nil {
		if err = kube.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)

			return 1
		}
	}

	return code
}

func startKube(options kubeserver.Options) (*kubeserver.Server, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()

	return kubeserver.Start(ctx, options)
}

func build(dir string) (string, error) {
	if path := os.Getenv(EnvBinary); path != "" {
		return filepath.Abs(path)
	}

	path := filepath.Join(dir, "omni-kubespan")
	args := []string{"build", "-ldflags=-w", "-o", path}

	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}

	if output, err := exec.Command("go", append(args, "github.com/omni-kubespan/omni-kubespan/cmd/omni-kubespan")...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the binary: %w\n%s", err, output)
	}

	return path, nil
}

// Binary returns the path of the binary under test.
func Binary(t testing.TB) string {
	t.Helper()
	require.NotNil(t, shared.binary, "call harness.Main from TestMain")

	path, err := shared.binary()
	require.NoError(t, err)

	return path
}
