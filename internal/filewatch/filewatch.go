// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package filewatch notices that a file has changed, by looking at it each Interval.
// Unlike inotify that works on every file system, NFS too, and through the symbolic links of a Secret or ConfigMap.
package filewatch

import (
	"io/fs"
	"os"
	"time"
)

// Interval is how often to call Changed.
const Interval = time.Second

// Watch follows one path. It is not safe for concurrent use.
type Watch struct {
	since time.Time
	// seen is nil for a file that is missing.
	seen    fs.FileInfo
	path    string
	quiet   time.Duration
	pending bool
}

// New returns a watch for changes from now on. It reports one only once the file has been left alone for the quiet time.
func New(path string, quiet time.Duration) *Watch {
	w := &Watch{path: path, quiet: quiet}
	w.look()
	w.pending = false

	return w
}

// Changed looks at the file, and reports each change once. That the file is gone is a change too.
func (w *Watch) Changed() bool {
	if w.look(); !w.pending || time.Since(w.since) < w.quiet {
		return false
	}

	w.pending = false

	return true
}

// Current reports whether the file is still as Changed last reported it, so that what was read since is not half of the next one.
func (w *Watch) Current() bool {
	w.look()

	return !w.pending
}

func (w *Watch) look() {
	now, _ := os.Stat(w.path) //nolint:errcheck // whoever reads the file gets the error
	if !same(now, w.seen) {
		w.seen, w.since, w.pending = now, time.Now(), true
	}
}

// same needs more than the time: two writes can fall within one tick of a file system's clock, and a copy can keep its source's.
func same(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}

	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size() && a.Mode() == b.Mode()
}
