// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// This file edits the config of running instances.

const (
	changeReload  = "config reloaded"
	changeBadFile = "bad config refused"
)

var reloadOutcome = regexp.MustCompile(`config (reloaded|unchanged|not reloaded)`)

// configState is how far a process has come with its config file.
type configState struct {
	// due is when it gets the newest config. The instances' times differ, so that they disagree for a moment.
	due  time.Time
	text string
	// answered is how many signals it has logged an outcome for. It has at most one more, as two could merge.
	answered      int
	signaled, bad bool
}

func (w *world) setSettings(next settings) {
	w.undo, w.settings = w.settings, next
	w.check.configure(next)

	for _, i := range w.instances {
		i.config.due = time.Now().Add(pick(w.rng, 0, 0, w.spellLength()))
	}
}

// deliverConfig takes a running process a step towards the newest config.
func (w *world) deliverConfig(i *instance) {
	if i.config.signaled {
		outcomes := reloadOutcome.FindAllString(i.process.Load().Logs(), -1)
		if len(outcomes) == i.config.answered {
			return
		}

		switch outcome := outcomes[i.config.answered]; {
		case i.config.bad != strings.Contains(outcome, "not"):
			w.check.violate("%s says %q of a file that is bad=%t", i.name, outcome, i.config.bad)
		case i.config.bad:
			w.changes.add(changeBadFile, 1)
		case outcome == changeReload:
			w.changes.add(changeReload, 1)
			w.check.reloaded(i)
		}

		i.config.signaled, i.config.answered = false, len(outcomes)
	}

	if text := w.settings.String(); text != i.config.text && time.Now().After(i.config.due) && w.signal(i, text) {
		i.config.text, i.config.bad = text, false
	}
}

// signal spares a process that is too young to have a handler. A frozen one reads the file when it thaws.
func (w *world) signal(i *instance, text string) bool {
	if i.config.signaled || !i.running() || !strings.Contains(i.process.Load().Logs(), `"msg":"starting"`) {
		return false
	}

	process := i.process.Load()

	w.WriteFile(filepath.Base(process.ConfigFile()), text)
	w.check.note("%s gets SIGHUP", i.name)

	i.config.signaled = process.Signal(syscall.SIGHUP) == nil

	return i.config.signaled
}

func (w *world) allHaveNewestConfig() bool {
	return !slices.ContainsFunc(w.instances, func(i *instance) bool {
		return i.running() && (i.config.signaled || i.config.text != w.settings.String())
	})
}

// giveBadFile would release every machine, were any of it applied.
func (w *world) giveBadFile(i *instance) {
	text := "expose:\n  - {machineSet: '*', expose: false, running: follow, pause: 1ms}\n" + pick(w.rng, "  - {machine", "pols: {}", "kubespan: {mtu: 7}")

	if w.signal(i, text) {
		i.config.bad = true
	}
}

// editConfig changes the settings of the sets that have a pool each, and kubespan.endpoints, which all have.
func (w *world) editConfig() bool {
	next := randomSettings(w.rng)
	next.layout = w.settings.layout

	w.setSettings(next)

	if w.rng.IntN(2) == 0 {
		for _, i := range w.instances {
			w.stop(i)
			w.supervise()
		}
	}

	return true
}

// openMoves gives each storm moves and releases, whatever it draws.
func (w *world) openMoves() {
	next := w.settings
	next.east.kind, next.east.address = resources.PoolNodePort, ""
	next.rovers.denies = true

	if w.rng.IntN(2) == 0 {
		next.east.kind, next.east.address = resources.PoolLoadBalancer, "203.0.113.51"
	}

	w.setSettings(next)
}

// editsLayout leaves the opening edit alone until it has had its effect.
func (w *world) editsLayout(edit func(*layout)) func() bool {
	return func() bool {
		next := w.settings
		if edit(&next.layout); next == w.settings || !w.check.hasOpened() {
			return false
		}

		w.setSettings(next)

		return true
	}
}

func (w *world) editPool(l *layout) {
	l.editPool(w.rng, pick(w.rng, poolEast, poolWest))
}

func (w *world) editRule(l *layout) {
	set := pick(w.rng, roaming...)
	r := l.ruleOfSet(set)

	r.pool, r.denies = pick(w.rng, poolEast, poolWest), !r.denies && w.rng.IntN(3) == 0

	if set == setRovers {
		r.pool, r.follow = pick(w.rng, r.pool, r.pool, poolAnyPort, poolExternal), w.rng.IntN(4) > 0
	}
}

// editOwnRule names a machine that has announced an endpoint, since any other may move without `running: follow`.
func (w *world) editOwnRule(l *layout) {
	id, ok := w.machineOf(roaming...)
	pool := pick(w.rng, poolEast, poolWest)
	own := rule{pool: pool, port: pick(w.rng, 0, l.pool(pool).ports.Last, l.pool(pool).ports.Last-1), denies: w.rng.IntN(3) == 0}

	if own.denies {
		own = rule{denies: true}
	}

	if l.named, l.own = "", (rule{}); ok && w.check.hasAnnounced(id) && w.rng.IntN(4) > 0 {
		l.named, l.own = id, own
	}
}

// undoEdit waits for the middle of a move.
func (w *world) undoEdit(l *layout) {
	if w.check.isAnyMoving() {
		*l = w.undo.layout
	}
}
