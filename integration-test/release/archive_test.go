// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build release

package release_test

import (
	"archive/zip"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestArchives(t *testing.T) {
	repo, environ := taggedCopy(t), toolEnviron(t, "goreleaser")
	systems, architectures := []string{"linux", "darwin", "windows"}, []string{"amd64", "arm64"}

	run(t, repo, environ, "env", "goreleaser", "check")

	if !*allPlatforms {
		config := string(readFile(t, repo, ".goreleaser.yaml"))

		for all, host := range map[string]string{strings.Join(systems, ", "): runtime.GOOS, strings.Join(architectures, ", "): runtime.GOARCH} {
			require.Contains(t, config, "["+all+"]")
			config = strings.Replace(config, all, host, 1)
		}

		require.NoError(t, os.WriteFile(filepath.Join(repo, ".goreleaser.yaml"), []byte(config), 0o644))

		systems, architectures = []string{runtime.GOOS}, []string{runtime.GOARCH}
	}

	run(t, repo, environ, "make", "release")

	installed, checksums := t.TempDir(), string(readFile(t, repo, "dist", "checksums.txt"))
	assert.Equal(t, len(systems)*len(architectures), strings.Count(checksums, "\n"), checksums)

	for _, system := range systems {
		for _, architecture := range architectures {
			folder := folderName(system, architecture)
			archive, binary := folder+".tar.gz", "omni-kubespan"

			if system == "windows" {
				archive, binary = folder+".zip", binary+".exe"
			}

			assert.Contains(t, checksums, fmt.Sprintf("%x  %s\n", sha256.Sum256(readFile(t, repo, "dist", archive)), archive))
			unpack(t, filepath.Join(repo, "dist", archive), installed)
			checkBinary(t, filepath.Join(installed, folder, binary), system, architecture)

			for _, name := range []string{"LICENSE", "docs/guide.md", "examples/config/minimal.yaml", "deploy/helm/omni-kubespan/templates/_helpers.tpl"} {
				assert.Equal(t, readFile(t, repo, name), readFile(t, installed, folder, name))
			}
		}
	}

	require.NoError(t, os.RemoveAll(repo))
	runMainJob(t, filepath.Join(installed, folderName(runtime.GOOS, runtime.GOARCH), "omni-kubespan"))
}

func folderName(system, architecture string) string {
	return strings.Join([]string{"omni-kubespan", tag, system, architecture}, "_")
}

func unpack(t *testing.T, archive, dir string) {
	t.Helper()

	if filepath.Ext(archive) != ".zip" {
		run(t, dir, nil, "tar", "-xzf", archive)

		return
	}

	files, err := zip.OpenReader(archive)
	require.NoError(t, err)
	require.NoError(t, os.CopyFS(dir, files))
	require.NoError(t, files.Close())
}

// checkBinary requires a static build of our command for the platform.
func checkBinary(t *testing.T, path, system, architecture string) {
	t.Helper()

	info, err := buildinfo.ReadFile(path)
	require.NoError(t, err)

	assert.Equal(t, module+"/cmd/omni-kubespan", info.Path)
	assert.Subset(t, info.Settings, []debug.BuildSetting{{Key: "GOOS", Value: system}, {Key: "GOARCH", Value: architecture}, {Key: "CGO_ENABLED", Value: "0"}})
}

// TestInstallFromGitURL runs `go install MODULE/cmd/omni-kubespan@TAG`, with git sent to a local repository.
func TestInstallFromGitURL(t *testing.T) {
	repo, installed := taggedCopy(t), t.TempDir()

	run(t, installed, []string{
		"GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repo + ".insteadOf",
		"GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file",
		"GOPRIVATE=" + module,
		"GOSUMDB=off",
		"GOBIN=" + installed,
		// The made-up version must not stay in the developer's module cache, which serves the dependencies.
		"GOMODCACHE=" + t.TempDir(),
		"GOPROXY=file://" + filepath.Join(run(t, repo, nil, "go", "env", "GOMODCACHE"), "cache", "download"),
		// The release's flags, so that nothing is compiled twice.
		"CGO_ENABLED=0",
		"GOFLAGS=-modcacherw -trimpath -gcflags=all=-dwarf=false -ldflags=-w",
	}, "go", "install", module+"/cmd/omni-kubespan@"+tag)

	require.NoError(t, os.RemoveAll(repo))
	runMainJob(t, filepath.Join(installed, "omni-kubespan"))
}
