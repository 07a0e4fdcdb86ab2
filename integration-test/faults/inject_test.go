// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package faults_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// The odds of a fault in one call, at a severity of 1.
const (
	oddsFailure   = 0.03
	oddsLostReply = 0.15
	oddsDelay     = 0.20

	maxCallDelay = 400 * time.Millisecond
)

var (
	errInjected   = status.Error(codes.Unavailable, "injected fault")
	errKeyRefused = status.Error(codes.Unauthenticated, "injected fault")
)

// weather is the state of the faults that strike all instances.
type weather struct {
	rng      *rand.Rand
	readLag  atomic.Pointer[readLag]
	severity float64
	mu       sync.Mutex
	omniDown atomic.Bool
}

type readLag struct {
	since time.Time
	lag
}

func (w *weather) set(severity float64) {
	w.mu.Lock()
	defer w.mu.Unlock()

	w.severity = severity
}

// fate is what is to happen to one call.
type fate struct {
	before, after   time.Duration
	fail, loseReply bool
}

func (w *weather) draw() fate {
	w.mu.Lock()
	defer w.mu.Unlock()

	strikes := func(odds float64) bool { return w.rng.Float64() < odds*w.severity }
	f := fate{fail: strikes(oddsFailure), loseReply: strikes(oddsLostReply)}

	// Mostly short, with a long tail.
	if share := w.rng.Float64(); strikes(oddsDelay) {
		*pick(w.rng, &f.before, &f.after) = 5*time.Millisecond + time.Duration(share*share*float64(maxCallDelay))
	}

	return f
}

// sender is the process that has made a call.
type sender struct {
	process    *harness.Process
	name       string
	hearsReply bool
}

// disturb makes one call of an instance. The call reports whether it changed anything.
// A write that was held back still arrives if its sender has died meanwhile, as one in a network does.
func (w *world) disturb(i *instance, what string, call func(sender) (wrote bool, err error)) error {
	f, process := w.weather.draw(), i.process.Load()
	what = i.name + " " + what

	if f.fail {
		w.fired(faultFailedCall, what)

		return errInjected
	}

	w.holdBack(f.before, what)

	wrote, err := call(sender{process: process, name: i.name, hearsReply: !f.loseReply})

	switch {
	case wrote && process != nil && process.Running() && i.doomed.CompareAndSwap(true, false):
		process.Kill()
		w.fired(faultKill, what)
	case wrote && f.loseReply:
		w.fired(faultLostReply, what)

		return errInjected
	default:
		w.holdBack(f.after, what)
	}

	return err
}

func (w *world) holdBack(delay time.Duration, what string) {
	if delay > 0 {
		w.fired(faultDelayedCall, what)
		time.Sleep(delay)
	}
}

// instanceOf returns nil for a call of the VM provider.
func (w *world) instanceOf(call sandbox.Call) *instance {
	for _, i := range w.instances {
		if call.By(i.key, i.operatorKey) {
			return i
		}
	}

	return nil
}

func (w *world) onOmniCall(_ context.Context, call sandbox.Call, next func() error) error {
	i := w.instanceOf(call)

	switch {
	case i != nil && call.By(i.operatorKey) && i.operatorRefused.Load().take() > 0:
		return errKeyRefused
	case i == nil || call.Verb == sandbox.Watch:
		return next()
	}

	return w.disturb(i, shortCall(call), func(from sender) (bool, error) {
		if !call.IsWrite() {
			if call.Type == infra.ConfigPatchRequestType {
				w.readPatch(from, call.ID)
			}

			return false, next()
		}

		claim, service := w.aboutToFree(call)

		err := w.check.omniWrite(from, call, next)
		if err == nil && service != nil {
			w.check.checkServiceGone(claim.MachineRequest, claim.Port, service)
		}

		return err == nil, err
	})
}

func (w *world) readPatch(from sender, id string) {
	if spell, written := w.weather.readLag.Load(), w.check.patchWritten(id); spell != nil && written.After(spell.since) && time.Since(written) < spell.by {
		spell.take()
	} else {
		w.check.readsPatch(from, id)
	}
}

// aboutToFree returns the claim that a call would destroy, and its machine's Service, if both exist.
func (w *world) aboutToFree(call sandbox.Call) (*resources.AllocatedEndpointSpec, *corev1.Service) {
	like := resources.NewAllocatedEndpoint(w.Provider, call.ID).Metadata()
	if call.Verb != sandbox.Destroy || call.Type != like.Type() {
		return nil, nil
	}

	claim, err := safe.StateGet[*resources.AllocatedEndpoint](w.t.Context(), w.State, like)
	if err != nil {
		return nil, nil
	}

	service, err := w.services.Get(w.t.Context(), resources.ServiceName(claim.TypedSpec().MachineRequest), metav1.GetOptions{})
	if err != nil {
		return nil, nil
	}

	// The call may be a late one, for the claim's predecessor, and this claim have been replaced in turn.
	if again, err := w.State.Get(w.t.Context(), like); err != nil || again.Metadata().Owner() != claim.Metadata().Owner() {
		return nil, nil
	}

	return claim.TypedSpec(), service
}

func (w *world) omniWatchDelay(watch sandbox.Call) time.Duration {
	if i := w.instanceOf(watch); i != nil {
		return i.omniLag.Load().take()
	}

	return 0
}

type transport func(*http.Request) (*http.Response, error)

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) { return t(r) }

func (w *world) faultyTransport(i *instance, next http.RoundTripper) http.RoundTripper {
	return transport(func(r *http.Request) (*http.Response, error) {
		if r.URL.Query().Has("watch") {
			response, err := next.RoundTrip(r)
			if err == nil {
				response.Body = laggingBody{ReadCloser: response.Body, lag: &i.kubeLag}
			}

			return response, err
		}

		r, err := detach(r)
		if err != nil {
			return nil, err
		}

		var response *http.Response

		if err = w.disturb(i, r.Method+" "+shortPath(r), func(from sender) (_ bool, err error) {
			response, err = next.RoundTrip(r.WithContext(context.WithValue(r.Context(), senderKey{}, from))) //nolint:bodyclose // It is closed below, or by the proxy.

			return err == nil && r.Method != http.MethodGet && !r.URL.Query().Has("dryRun") && response.StatusCode < http.StatusMultipleChoices, err
		}); err != nil && response != nil {
			return nil, errors.Join(err, response.Body.Close())
		}

		return response, err
	})
}

type laggingBody struct {
	io.ReadCloser

	lag *atomic.Pointer[lag]
}

func (b laggingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if n > 0 {
		time.Sleep(b.lag.Load().take())
	}

	return n, err
}
