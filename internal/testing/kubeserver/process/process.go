// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package process finds and runs the programs that the tests and the demo need.
package process

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

const tailLines = 30

// Process is a running child. On Linux it dies with its parent.
type Process struct {
	cmd     *exec.Cmd
	done    chan struct{}
	logFile string
}

// Start starts cmd and appends its output to logFile.
func Start(cmd *exec.Cmd, logFile string) (*Process, error) {
	log, err := os.OpenFile(logFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}

	defer log.Close() //nolint:errcheck // the child has its own descriptor

	cmd.Stdout, cmd.Stderr = log, log

	tieToParent(cmd)

	p := &Process{cmd: cmd, done: make(chan struct{}), logFile: logFile}
	started := make(chan error)

	go func() {
		defer close(p.done)

		// The kernel sends the parent-death signal when the starting thread ends, so that thread must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()

		startErr := cmd.Start()
		started <- startErr

		if startErr == nil {
			cmd.Wait() //nolint:errcheck // Err reports the process state
		}
	}()

	if err = <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}

	return p, nil
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stop kills the process and waits for it. It may be called again, and on nil.
func (p *Process) Stop() {
	if p == nil {
		return
	}

	p.cmd.Process.Kill() //nolint:errcheck // fails only if the process has already ended

	<-p.done
}

// Err is nil while the process runs. Afterwards it tells how it ended, with the end of its log.
func (p *Process) Err() error {
	select {
	case <-p.done:
		return fmt.Errorf("%s ended (%s); its last output:\n%s", filepath.Base(p.cmd.Path), p.cmd.ProcessState, p.Tail())
	default:
		return nil
	}
}

// Tail returns the last lines of the log.
func (p *Process) Tail() string {
	log, err := os.ReadFile(p.logFile)
	if err != nil {
		return err.Error()
	}

	lines := strings.Split(strings.TrimSpace(string(log)), "\n")

	return strings.Join(lines[max(0, len(lines)-tailLines):], "\n")
}
