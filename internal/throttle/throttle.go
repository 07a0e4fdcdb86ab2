// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package throttle bounds our writes to an object that something outside keeps changing.
package throttle

import (
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	// ObjectBurst is how many quick writes a Service, a claim or a patch gets. In an ordinary life each has fewer than five.
	ObjectBurst = 10
	// StatusBurst is that of a status, which follows each link of a starting machine.
	StatusBurst = 30

	firstWait = time.Second
	maxWait   = time.Minute
	// An object that has needed no write for this long after its wait starts afresh.
	quietPeriod = 15 * time.Second
)

// Error is a write that was not made.
type Error struct {
	Object string
	// Wait is how long it is until the write would be.
	Wait time.Duration
}

// Error leaves out the wait, as a status that quotes it would change on each try.
func (e *Error) Error() string {
	return e.Object + " keeps changing, so writes to it back off"
}

// Limiter allows each object a burst of writes, and then doubles the wait before each further one.
// It is safe for concurrent use on different objects.
type Limiter struct {
	recent *cache.Expiring
	burst  int
}

type history struct {
	next    time.Time
	wait    time.Duration
	writes  int
	refused bool
}

// New returns a limiter.
func New(burst int) *Limiter {
	return &Limiter{recent: cache.NewExpiring(), burst: burst}
}

// Do makes a write, or returns an *Error. Only one that succeeds counts: a failure has the controller's own back-off.
func (l *Limiter) Do(object string, write func() error) error {
	if wait := l.Wait(object); wait > 0 {
		return &Error{Object: object, Wait: wait}
	}

	err := write()
	if err == nil {
		l.Count(object)
	}

	return err
}

// Wait returns how long a write has to wait, or zero.
func (l *Limiter) Wait(object string) time.Duration {
	h := l.historyOf(object)

	wait := max(time.Until(h.next), 0)
	if wait > 0 {
		h.refused = true
		l.recent.Set(object, h, wait+quietPeriod)
	}

	return wait
}

// Count takes note of a write, and returns how long the next has to wait.
func (l *Limiter) Count(object string) time.Duration {
	h := l.historyOf(object)

	if h.writes++; h.writes >= l.burst {
		h.wait = min(max(2*h.wait, firstWait), maxWait)
	}

	h.next = time.Now().Add(h.wait)
	l.recent.Set(object, h, h.wait+quietPeriod)

	return h.wait
}

// Engaged returns the error that an object has had since it was last quiet, with the time until it is quiet again, or nil.
func (l *Limiter) Engaged(object string) *Error {
	h := l.historyOf(object)
	if !h.refused {
		return nil
	}

	return &Error{Object: object, Wait: max(time.Until(h.next)+quietPeriod, firstWait)}
}

func (l *Limiter) historyOf(object string) history {
	value, _ := l.recent.Get(object)
	h, _ := value.(history) //nolint:errcheck // zero where there is none

	return h
}
