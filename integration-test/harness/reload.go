// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package harness

import (
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
)

var reloadOutcome = regexp.MustCompile(`config (reloaded|unchanged|not reloaded).*`)

// ConfigFile returns the path after the last --config.
func (p *Process) ConfigFile() string {
	p.t.Helper()

	for i, arg := range slices.Backward(p.cmd.Args) {
		if arg == "--config" {
			return p.cmd.Args[i+1]
		}
	}

	require.FailNow(p.t, "the process was started without a config file")

	return ""
}

// Reload is TryReload for a config that must be accepted. The controllers take it up a moment after it returns.
func (p *Process) Reload(configText string) {
	p.t.Helper()

	require.NotContains(p.t, p.TryReload(configText), "not reloaded")
}

// TryReload replaces the config file, sends SIGHUP, and returns what the process logs of it. The process must not be frozen.
func (p *Process) TryReload(configText string) string {
	p.t.Helper()

	// A process that has only just started has no handler yet.
	p.WaitLog("starting")

	return p.WaitReload(func() {
		p.env.WriteFile(filepath.Base(p.ConfigFile()), configText)
		require.NoError(p.t, p.Signal(syscall.SIGHUP))
	})
}

// WaitReload calls cause, waits for the next reload, and returns what the process logs of it.
func (p *Process) WaitReload(cause func()) string {
	p.t.Helper()

	var outcome string

	before := len(p.Logs())

	cause()

	p.env.WaitTrue("a reload", func() bool {
		outcome = reloadOutcome.FindString(p.Logs()[before:])

		return outcome != ""
	})

	return outcome
}

// Reload returns once the controllers of the old config have stopped, or at once if it is the same.
func (c *Embedded) Reload(configText string) {
	c.env.t.Helper()

	cfg, err := config.Parse([]byte(configText))
	require.NoError(c.env.t, err)

	restarts := func() int { return c.logs.FilterMessageSnippet("restarting the controllers").Len() }
	before := restarts()

	if c.SendConfig(cfg); !reflect.DeepEqual(cfg, c.config) {
		c.env.WaitTrue("the controllers to restart", func() bool { return restarts() > before })
	}

	c.config = cfg
}

// SendConfig returns once Run has received the config, which need not be valid.
func (c *Embedded) SendConfig(cfg config.Config) {
	c.env.t.Helper()

	c.env.WaitTrue("Run to receive the config", func() bool {
		select {
		case c.reload <- cfg:
			return true
		default:
			return false
		}
	})
}
