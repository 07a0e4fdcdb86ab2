// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	stormSteps = 400
	stepPause  = 40 * time.Millisecond
	// maxStormSteps bounds the wait for each kind of fault to have fired.
	maxStormSteps = 25 * stormSteps
)

// The kinds of fault.
const (
	faultFailedCall    = "call failed"
	faultLostReply     = "write succeeded but reported an error"
	faultDelayedCall   = "call or reply held back"
	faultKill          = "kill after a write"
	faultFreeze        = "instance frozen"
	faultSecond        = "second instance started"
	faultOmniWatchLag  = "Omni's watches delayed"
	faultKubeWatchLag  = "Kubernetes' watches delayed"
	faultReadLag       = "Omni's reads lagging"
	faultCutStreams    = "streams cut"
	faultOmniRestart   = "Omni restarted"
	faultKubeCutOff    = "Kubernetes unreachable"
	faultServerRestart = "API server restarted"
	faultOperatorKey   = "operator key refused"
)

const configEdit = "config edited"

var everyRound = []string{
	faultFailedCall, faultLostReply, faultDelayedCall, faultKill, faultFreeze, faultSecond,
	faultOmniWatchLag, faultKubeWatchLag, faultReadLag, faultCutStreams, faultOmniRestart, faultKubeCutOff, faultOperatorKey,
}

// action is something that a step may do. One with a name is a change, and is counted if it reports that it took effect.
type action struct {
	do     func() bool
	name   string
	weight int
}

func (w *world) actions() []action {
	fault := func(weight int, start func(*instance)) action {
		return action{weight: weight, do: func() bool {
			start(pick(w.rng, w.instances...))

			return false
		}}
	}

	return []action{
		{w.createMachine, "machine created", 60},
		{w.deleteMachine, "machine deleted", 30},
		{w.holdOrJoin, "machines held back or let join", 4},
		{w.playLoadBalancer, "", 60},
		{w.moveAddress, "address moved or withdrawn", 16},
		{w.moveNode, "node's address changed", 2},
		{w.editByHand, "Service edited by hand", 16},
		{w.deleteByHand, "Service deleted by hand", 12},
		{w.produceExternal, "External Service created or moved", 20},
		{w.startFlapping, "address flapping", 3},
		{w.disturbAPIService, "API server's Service moved, edited or deleted", 10},
		{w.emptySet, "set emptied", 1},
		{w.changeUsersPatch, "user's patch changed", 2},
		{w.labelMachine, "machine labeled by a user", 4},
		{w.editConfig, configEdit, 1},
		{w.editsLayout(w.editPool), configEdit + ": a pool's type, address or ports", 3},
		{w.editsLayout(w.editRule), configEdit + ": a set's rule", 3},
		{w.editsLayout(w.editOwnRule), configEdit + ": a machine's rule", 2},
		{w.editsLayout(w.undoEdit), configEdit + ": undone during a move", 3},
		fault(1, w.giveBadFile),
		fault(6, w.changeWeather),
		fault(4, w.doom),
		fault(4, w.freeze),
		fault(2, w.toggleSecond),
		fault(5, func(i *instance) { w.startLag(&i.omniLag, faultOmniWatchLag) }),
		fault(5, func(i *instance) {
			w.startLag(&i.kubeLag, faultKubeWatchLag)
			w.changeUnseen()
		}),
		fault(5, w.lagReads),
		fault(2, w.cutStreams),
		fault(1, w.restartOmni),
		fault(2, w.cutOffKubernetes),
		fault(2, w.refuseOperatorKey),
	}
}

// deck has each action as often as its weight says. Each round favors other ones, as rare states need a lopsided mix.
func (w *world) deck() (deck []action) {
	for _, a := range w.actions() {
		deck = append(deck, slices.Repeat([]action{a}, a.weight*pick(w.rng, 1, 1, 1, 3))...)
	}

	return deck
}

func (w *world) storm() {
	deck := w.deck()

	w.changeWeather(nil)
	w.openMoves()

	if w.seed%4 != 0 {
		w.toggleSecond(nil)
	}

	for step := 0; step < stormSteps || len(w.unfired()) > 0 || !w.check.hasOpened(); step++ {
		require.Less(w.t, step, maxStormSteps, "too few machines have moved or been released, or these faults never fired: %v", w.unfired())

		// It takes as long as the rest of the storm, so not every round has it.
		if step == stormSteps/2 && w.seed%3 == 1 {
			w.restartAPIServer()
		}

		// From here on the storm only waits for the kinds of fault that have not fired. Most need an instance that stays up.
		if step == stormSteps {
			deck = slices.DeleteFunc(w.actions(), func(a action) bool { return strings.HasPrefix(a.name, configEdit) })
		}

		if a := pick(w.rng, deck...); a.do() && a.name != "" {
			w.changes.add(a.name, 1)
		}

		w.supervise()
		w.check.judge(time.Now().Add(-evidenceTime))
		w.failOnViolation()
		time.Sleep(stepPause)
	}
}

func (w *world) unfired() []string {
	fired := w.faults.snapshot()

	return slices.DeleteFunc(slices.Clone(everyRound), func(kind string) bool { return fired[kind] > 0 || (kind == faultOperatorKey && !w.withOperator) })
}

// calm ends all faults. It restarts no running instance, which would hide a lost wake-up.
func (w *world) calm() {
	w.weather.set(0)
	w.spells.Wait()

	for _, i := range w.instances {
		i.doomed.Store(false)
	}

	// A rule that does not follow has no pause, so a move that is under way would take the default's minutes.
	if next := w.settings; !next.rovers.follow {
		next.rovers.follow = true

		w.setSettings(next)
	}

	w.letJoin()
	w.check.note("the storm is over")
}

func (w *world) fired(kind, detail string) {
	w.faults.add(kind, 1)
	w.check.note("FAULT %s: %s", kind, detail)
}

func (w *world) spellLength() time.Duration {
	return time.Duration(100+w.rng.IntN(1400)) * time.Millisecond
}

func (w *world) after(length time.Duration, end func()) {
	w.spells.Go(func() {
		time.Sleep(length)
		end()
	})
}

func (w *world) changeWeather(*instance) {
	w.weather.set(pick(w.rng, 0.3, 1, 1, 2))
}

// doom has an instance killed after its next write. It spares one that is starting, or on a slow machine none would get to work.
func (w *world) doom(i *instance) {
	if i.atWork() {
		i.doomed.Store(true)
	}
}

func (w *world) freeze(i *instance) {
	length, process := w.spellLength(), i.process.Load()

	if i.frozen.Load() || !i.atWork() || process.Signal(syscall.SIGSTOP) != nil {
		return
	}

	i.frozen.Store(true)
	w.fired(faultFreeze, i.name)
	w.after(length, func() {
		process.Signal(syscall.SIGCONT) //nolint:errcheck // It may have been killed meanwhile.
		i.frozen.Store(false)
	})
}

// toggleSecond keeps two instances running for most of the time.
func (w *world) toggleSecond(*instance) {
	second, stop := w.instances[1], w.rng.IntN(3) == 0

	switch {
	case !second.wanted:
		second.wanted = true

		w.fired(faultSecond, second.name)
	case stop:
		second.wanted = false

		w.stop(second)
	}
}

// lag is a spell in which something arrives late. It counts as one fault, and only if something did.
type lag struct {
	onFirst func()
	by      time.Duration
	hit     atomic.Bool
}

func (l *lag) take() time.Duration {
	if l == nil {
		return 0
	}

	if !l.hit.Swap(true) {
		l.onFirst()
	}

	return l.by
}

func (w *world) startLag(slot *atomic.Pointer[lag], kind string) {
	by, length := w.spellLength(), w.spellLength()

	if slot.CompareAndSwap(nil, &lag{by: by, onFirst: func() { w.fired(kind, by.String()) }}) {
		w.after(length, func() { slot.Store(nil) })
	}
}

func (w *world) lagReads(*instance) {
	by, length := w.spellLength(), 2*w.spellLength()
	spell := &readLag{since: time.Now(), lag: lag{by: by, onFirst: func() { w.fired(faultReadLag, by.String()) }}}

	if w.weather.readLag.CompareAndSwap(nil, spell) {
		w.StandIn.LagReads(by)
		w.after(length, func() {
			w.StandIn.LagReads(0)
			w.weather.readLag.Store(nil)
		})
	}
}

func (w *world) cutStreams(i *instance) {
	ofOmni := w.rng.IntN(3) > 0

	switch {
	case !i.atWork():
	case ofOmni:
		w.StandIn.CutStreams()
		w.fired(faultCutStreams, "Omni")
	default:
		i.proxy.CutStreams()
		w.fired(faultCutStreams, "Kubernetes, of "+i.name)
	}
}

func (w *world) restartOmni(*instance) {
	length := w.spellLength() / 2

	if slices.ContainsFunc(w.instances, (*instance).atWork) && !w.weather.omniDown.Swap(true) {
		w.StandIn.Stop()
		w.fired(faultOmniRestart, length.String())
		w.after(length, func() {
			w.StandIn.Resume()
			w.weather.omniDown.Store(false)
		})
	}
}

func (w *world) cutOffKubernetes(i *instance) {
	length := w.spellLength()

	if i.atWork() && !i.cutOff.Swap(true) {
		i.proxy.Stop()
		w.fired(faultKubeCutOff, i.name)
		w.after(length, func() {
			i.proxy.Resume()
			i.cutOff.Store(false)
		})
		w.changeUnseen()
	}
}

// refuseOperatorKey cuts the streams, as Omni checks a key only when a call begins.
func (w *world) refuseOperatorKey(i *instance) {
	w.startLag(&i.operatorRefused, faultOperatorKey)

	if w.withOperator && i.atWork() {
		w.StandIn.CutStreams()
	}
}

// changeUnseen moves addresses just when an instance cannot see it.
func (w *world) changeUnseen() {
	if w.moveAddress() {
		w.changes.add("address moved or withdrawn", 1)
	}

	if w.produceExternal() {
		w.changes.add("External Service created or moved", 1)
	}
}

// restartAPIServer kills the real server. Machines come and go while it is away.
func (w *world) restartAPIServer() {
	w.KubeServer.StopAPIServer()
	w.fired(faultServerRestart, "")

	for range 3 {
		if w.deleteMachine() {
			w.changes.add("machine deleted", 1)
		}

		if w.createMachine() {
			w.changes.add("machine created", 1)
		}
	}

	ctx, cancel := context.WithTimeout(w.t.Context(), 5*time.Minute)
	defer cancel()

	assert.NoError(w.t, w.KubeServer.StartAPIServer(ctx))
}
