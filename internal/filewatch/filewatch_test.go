// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package filewatch_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/filewatch"
)

const quiet = 2 * filewatch.Interval

// write gives every file the same time, as Nix does.
func write(t *testing.T, path, text string) {
	t.Helper()

	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	require.NoError(t, os.Chtimes(path, time.Time{}, time.Unix(1, 0)))
}

// changes counts what the watch reports in so many looks, on synctest's clock.
func changes(watch *filewatch.Watch, looks int) (count int) {
	for range looks {
		if <-time.After(filewatch.Interval); watch.Changed() {
			count++
		}
	}

	return count
}

func TestEachWayToChangeAFileIsReportedOnce(t *testing.T) {
	for name, change := range map[string]func(*testing.T){
		"a write in place": func(t *testing.T) { require.NoError(t, os.WriteFile("config", []byte("new"), 0o600)) },
		"a longer text":    func(t *testing.T) { write(t, "config", "longer") },
		"new permissions":  func(t *testing.T) { require.NoError(t, os.Chmod("config", 0o400)) },
		"its removal":      func(t *testing.T) { require.NoError(t, os.RemoveAll("..1")) },
		"an editor's rename": func(t *testing.T) {
			write(t, "config.tmp", "new")
			require.NoError(t, os.Rename("config.tmp", "config"))
		},
		"a ConfigMap's swap": func(t *testing.T) {
			write(t, "..2/config", "new")
			require.NoError(t, os.Symlink("..2", "..data_tmp"))
			require.NoError(t, os.Rename("..data_tmp", "..data"))
			require.NoError(t, os.RemoveAll("..1"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())

			write(t, "..1/config", "old")
			require.NoError(t, os.Symlink("..1", "..data"))
			require.NoError(t, os.Symlink("..data/config", "config"))

			synctest.Test(t, func(t *testing.T) {
				watch := filewatch.New("config", quiet)
				assert.Zero(t, changes(watch, 5))

				change(t)
				assert.False(t, watch.Current())
				assert.Equal(t, 1, changes(watch, 10))
				assert.True(t, watch.Current())
			})
		})
	}
}

func TestAFileMustBeQuiet(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	write(t, path, "old")

	synctest.Test(t, func(t *testing.T) {
		watch := filewatch.New(path, quiet)

		require.NoError(t, os.Rename(path, path+"~"))
		assert.Zero(t, changes(watch, 2), "it is missing for a moment")

		for _, text := range []string{"", "n", "ne", "new"} {
			write(t, path, text)
			assert.Zero(t, changes(watch, 2), "it is being written")
		}

		assert.Equal(t, 1, changes(watch, 1))
	})
}
