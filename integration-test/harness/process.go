// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
)

const (
	raceReport = "WARNING: DATA RACE"

	// shownLogLines is how much of each process's output a failed test shows.
	shownLogLines = 200
)

// OmniFlags are the flags for Omni's endpoint and the provider's key.
func (e *Env) OmniFlags() []string {
	return []string{"--omni-api-endpoint", e.Endpoint, "--omni-service-account-key-file", e.ProviderKeyFile}
}

// KubeFlags are the flags for Kubernetes and the namespace.
func (e *Env) KubeFlags() []string {
	return []string{"--kubeconfig-file", e.KubeconfigFile, "--namespace", e.Namespace}
}

// Args builds a command line: the subcommand, OmniFlags, KubeFlags, --config unless its text is empty, and further
// arguments, whose flags win over the earlier ones.
func (e *Env) Args(subcommand, config string, args ...string) []string {
	e.t.Helper()

	all := slices.Concat([]string{subcommand}, e.OmniFlags(), e.KubeFlags())

	if config != "" {
		all = append(all, "--config", e.WriteFile("config-"+randomName()+".yaml", config))
	}

	return append(all, args...)
}

// Run starts the controller with Args, and returns at once. If it ends by itself, the test fails.
func (e *Env) Run(config string, flags ...string) *Process {
	e.t.Helper()

	p := e.Start(e.Args("run", config, flags...)...)

	e.mu.Lock()
	defer e.mu.Unlock()

	e.controllers = append(e.controllers, p)

	e.t.Cleanup(func() {
		if err := p.crashed(); err != nil && !e.t.Failed() {
			e.t.Error(err)
		}
	})

	return p
}

// RunWithOperator is Run with the operator's key as well.
func (e *Env) RunWithOperator(config string, flags ...string) *Process {
	e.t.Helper()

	return e.Run(config, append([]string{"--omni-operator-key-file", e.OperatorKeyFile}, flags...)...)
}

func (e *Env) crashed() error {
	e.mu.Lock()
	defer e.mu.Unlock()

	for _, p := range e.controllers {
		if err := p.crashed(); err != nil {
			return err
		}
	}

	return nil
}

// Process is the binary, running in the background until the test ends. A data race in it fails the test.
type Process struct {
	t        testing.TB
	env      *Env
	child    *process.Process
	cmd      *exec.Cmd
	logFile  string
	expected atomic.Bool
}

// Start starts the binary with exactly these arguments.
func (e *Env) Start(args ...string) *Process {
	e.t.Helper()

	p := &Process{t: e.t, env: e, cmd: exec.Command(Binary(e.t), args...), logFile: filepath.Join(e.dir, randomName()+".log")}
	p.cmd.Env = environment(e.dir, e.Environ)

	var err error

	p.child, err = process.Start(p.cmd, p.logFile)
	require.NoError(e.t, err)

	e.t.Cleanup(func() {
		p.Kill()

		logs := p.Logs()

		if at := strings.Index(logs, raceReport); at >= 0 {
			e.t.Errorf("the binary has a data race:\n%s", logs[at:])
		} else if e.t.Failed() {
			e.t.Logf("the end of the output of %v:\n%s", args, strings.Join(last(strings.Split(logs, "\n"), shownLogLines), "\n"))
		}
	})

	return p
}

// environment keeps the developer's own Omni and cluster out of a child's reach.
func environment(home string, extra []string) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"OMNI", "SIDERO", "KUBE", "TALOS", "XDG_"}, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})

	return slices.Concat(inherited, []string{"HOME=" + home, "GORACE=atexit_sleep_ms=0"}, extra)
}

// PID is the process's ID.
func (p *Process) PID() int {
	return p.child.PID()
}

// Logs returns the standard output and error so far, mixed.
func (p *Process) Logs() string {
	logs, err := os.ReadFile(p.logFile)
	if err != nil {
		return err.Error()
	}

	return string(logs)
}

// WaitLog waits until the output contains the text.
func (p *Process) WaitLog(text string) {
	p.t.Helper()

	p.env.WaitTrue(fmt.Sprintf("%q in the output", text), func() bool { return strings.Contains(p.Logs(), text) })
}

// Running reports whether the process has not ended yet.
func (p *Process) Running() bool {
	return p.child.Err() == nil
}

func (p *Process) crashed() error {
	if err := p.child.Err(); !p.expected.Load() {
		return err
	}

	return nil
}

// Signal sends a signal, such as SIGSTOP to freeze the process. It may be called from any goroutine.
func (p *Process) Signal(signal os.Signal) error {
	return p.cmd.Process.Signal(signal)
}

// Stop sends SIGTERM and requires exit code 0. A process that has only just started has no handler for it yet.
func (p *Process) Stop() {
	p.t.Helper()

	p.expected.Store(true)
	require.NoError(p.t, p.Signal(syscall.SIGTERM), "the process had already ended")
	require.Zero(p.t, p.Wait(), "the exit code after SIGTERM")
}

// Kill sends SIGKILL and waits for the end. It may be called again, and from any goroutine, such as a hook's.
func (p *Process) Kill() {
	p.expected.Store(true)
	p.child.Stop()
}

// Wait waits for the process to end, and returns its exit code: -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()

	p.expected.Store(true)
	p.env.WaitTrue("the process to end", func() bool { return !p.Running() })

	return p.cmd.ProcessState.ExitCode()
}

// Result is the outcome of a command.
type Result struct {
	Stdout   string
	Stderr   string
	ExitCode int
}

// Exec runs the binary with exactly these arguments, to its end.
func (e *Env) Exec(args ...string) Result {
	e.t.Helper()

	return execute(e.t, environment(e.dir, e.Environ), args)
}

// Exec runs the binary to its end, for a command that needs no server.
func Exec(t testing.TB, args ...string) Result {
	t.Helper()

	return execute(t, environment(t.TempDir(), nil), args)
}

func execute(t testing.TB, environ, args []string) Result {
	t.Helper()

	binary := Binary(t)

	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	defer cancel()

	var stdout, stderr bytes.Buffer

	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = environ, &stdout, &stderr, 10*time.Second

	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		require.NoError(t, err)
	}

	require.NoError(t, ctx.Err(), "%v did not end:\n%s%s", args, &stdout, &stderr)
	require.NotContains(t, stderr.String(), raceReport)

	return Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
}
