// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/state/protobuf/server"
	"github.com/siderolabs/gen/channel"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// DelayWatches makes events arrive late, in their order. The function is asked for each message of each watch, open ones
// included. Nil ends the delay.
func (o *Omni) DelayWatches(delay func(watch Call) time.Duration) {
	if delay == nil {
		o.watchDelay.Store(nil)

		return
	}

	o.watchDelay.Store(&delay)
}

func (s *stateServer) Watch(req *v1alpha1.WatchRequest, stream v1alpha1.State_WatchServer) error {
	if talos, err := s.talosProxy(stream.Context()); err != nil {
		return err
	} else if talos != nil {
		return talos.Watch(req, stream)
	}

	watch := Call{Verb: Watch, Namespace: req.GetNamespace(), Type: req.GetType(), ID: req.GetId()}

	return s.omni.serve(stream.Context(), watch, func(call Call, within scope) error {
		from := s.omni.store.Load()
		epoch := binary.BigEndian.AppendUint32(nil, from.epoch)

		if bookmark := req.GetOptions().GetStartFromBookmark(); bookmark != nil {
			var current bool

			if req.Options.StartFromBookmark, current = bytes.CutPrefix(bookmark, epoch); !current {
				return status.Error(codes.FailedPrecondition, "invalid watch bookmark")
			}
		}

		ctx, cancel := context.WithCancel(stream.Context())
		defer cancel()

		queue := make(chan delayedResponse, 256)
		ended := make(chan error, 1)

		go func() {
			ended <- server.NewState(from).Watch(req, &watchStream{
				State_WatchServer: stream, ctx: ctx, omni: s.omni, queue: queue, call: call, within: within, epoch: epoch,
			})
		}()

		return deliver(stream, queue, ended)
	})
}

type delayedResponse struct {
	due      time.Time
	response *v1alpha1.WatchResponse
}

func deliver(stream v1alpha1.State_WatchServer, queue <-chan delayedResponse, ended <-chan error) error {
	for {
		select {
		case err := <-ended:
			return err
		case next := <-queue:
			if wait := time.Until(next.due); wait > 0 {
				select {
				case err := <-ended:
					return err
				case <-time.After(wait):
				}
			}

			if err := stream.Send(next.response); err != nil {
				return err
			}
		}
	}
}

// watchStream filters a watch's events and queues them for delivery.
type watchStream struct {
	v1alpha1.State_WatchServer

	ctx    context.Context //nolint:containedctx // gRPC hands a stream's context over in no other way.
	omni   *Omni
	queue  chan<- delayedResponse
	call   Call
	epoch  []byte
	within scope
}

func (s *watchStream) Context() context.Context { return s.ctx }

func (s *watchStream) Send(resp *v1alpha1.WatchResponse) error {
	next := delayedResponse{response: resp}

	// The first message has no events: it says that the watch stands.
	if len(resp.Event) > 0 {
		if resp.Event = slices.DeleteFunc(resp.Event, s.hidden); len(resp.Event) == 0 {
			return nil
		}

		if delay := s.omni.watchDelay.Load(); delay != nil {
			next.due = time.Now().Add((*delay)(s.call))
		}
	}

	for _, event := range resp.Event {
		if event.Bookmark != nil {
			event.Bookmark = slices.Concat(s.epoch, event.Bookmark)
		}
	}

	if !channel.SendWithContext(s.ctx, s.queue, next) {
		return s.ctx.Err()
	}

	return nil
}

// hidden also holds for the first event of a watch on an absent resource, which has no labels. Omni hides that from providers too.
func (s *watchStream) hidden(event *v1alpha1.Event) bool {
	kind := event.GetEventType()
	aboutResource := kind == v1alpha1.EventType_CREATED || kind == v1alpha1.EventType_UPDATED || kind == v1alpha1.EventType_DESTROYED

	return aboutResource && !s.within.sees(event.GetResource().GetMetadata().GetLabels())
}
