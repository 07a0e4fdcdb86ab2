// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
)

// Verb is a method of the state API. Clients change finalizers with Get and Update, and so do they tear down without Options.TeardownCall.
type Verb string

// The verbs.
const (
	Get      Verb = "Get"
	List     Verb = "List"
	Watch    Verb = "Watch"
	Create   Verb = "Create"
	Update   Verb = "Update"
	Teardown Verb = "Teardown"
	Destroy  Verb = "Destroy"
)

// Call is one call of the state API.
type Call struct {
	Time time.Time

	// Resource is what a Create or Update sent, in wire form: Decode makes it typed. Only hooks see it.
	Resource resource.Resource

	// Err is what the caller was told. It is set in the log once the call has ended.
	Err error

	// Account and Fingerprint name the key that signed the call.
	Account     string
	Fingerprint string

	Verb      Verb
	Namespace resource.Namespace
	Type      resource.Type
	ID        resource.ID
}

// IsWrite reports whether the call asks for a change.
func (c Call) IsWrite() bool {
	return c.Verb == Create || c.Verb == Update || c.Verb == Teardown || c.Verb == Destroy
}

// IsHeartbeat reports whether the call is about a ControllerStatus, which alone is written at rest.
func (c Call) IsHeartbeat() bool {
	return strings.HasPrefix(c.Type, "ControllerStatuses.")
}

// By reports whether one of the keys signed the call.
func (c Call) By(keys ...Key) bool {
	return slices.ContainsFunc(keys, func(key Key) bool { return key.Fingerprint == c.Fingerprint })
}

func (c Call) String() string {
	text := fmt.Sprintf("%s %s %s", c.Verb, c.Type, c.ID)
	if c.Err != nil {
		text += ": " + c.Err.Error()
	}

	return text
}

// Hook wraps each call whose signature is good. The call takes effect in next, which for a Watch lasts as long as the stream.
// A hook may wait before or after next, return an error in its place, or return an error although next succeeded.
type Hook func(ctx context.Context, call Call, next func() error) error

// AddHook adds a hook inside those already there.
func (o *Omni) AddHook(hook Hook) (remove func()) {
	return o.hooks.add(hook)
}

// Calls returns the calls signed by any of the keys, or with no keys all calls, in order of arrival.
func (o *Omni) Calls(keys ...Key) []Call {
	o.calls.mu.Lock()
	defer o.calls.mu.Unlock()

	var calls []Call

	for _, call := range o.calls.entries {
		if len(keys) == 0 || call.By(keys...) {
			calls = append(calls, *call)
		}
	}

	return calls
}

// Writes is Calls without the reads. Refused writes count.
func (o *Omni) Writes(keys ...Key) []Call {
	return slices.DeleteFunc(o.Calls(keys...), func(call Call) bool { return !call.IsWrite() })
}

// ResetCalls empties the log.
func (o *Omni) ResetCalls() {
	o.calls.mu.Lock()
	defer o.calls.mu.Unlock()

	o.calls.entries = nil
}

type callLog struct {
	entries []*Call
	mu      sync.Mutex
}

func (l *callLog) begin(call Call) (end func(error)) {
	l.mu.Lock()
	defer l.mu.Unlock()

	call.Resource = nil
	l.entries = append(l.entries, &call)

	return func(err error) {
		l.mu.Lock()
		defer l.mu.Unlock()

		call.Err = err
	}
}

// serve logs a call and runs it inside the hooks, if the access rules allow it.
func (o *Omni) serve(ctx context.Context, call Call, handle func(Call, scope) error) error {
	caller, _ := Caller(ctx)
	call.Time, call.Account, call.Fingerprint = time.Now(), caller.Name, caller.Fingerprint

	end := o.calls.begin(call)

	next := func() error {
		within, err := authorize(caller, call)
		if err != nil {
			return err
		}

		return handle(call, within)
	}

	for _, hook := range slices.Backward(o.hooks.all()) {
		inner := next
		next = func() error { return (*hook)(ctx, call, inner) }
	}

	err := next()

	end(err)

	return err
}
