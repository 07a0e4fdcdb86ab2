// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"strings"
	"time"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	stateclient "github.com/cosi-project/runtime/pkg/state/protobuf/client"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/system"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// answerTimeout bounds the wait for Omni's answers to one read.
const answerTimeout = 2 * time.Minute

// Query says what to report on.
type Query struct {
	// Kubernetes is where to look for orphans. It may be nil.
	Kubernetes *kube.Client
	// Provider is empty for all that have machine requests.
	Provider resources.Provider
	// Machine is a machine request's ID or a machine's UUID, or empty for all.
	Machine string
	// MachineSet is empty for all.
	MachineSet string
	// Cluster is empty for all.
	Cluster string
	// clusters is filled for each report, if Cluster is set.
	clusters *knownClusters
	// SkipPeers leaves the machines themselves unasked.
	SkipPeers bool
	// Live is for a page that stays open. Its reports have Details, and wait for no machine: another follows when one has answered.
	Live bool
}

// NamesMachines reports whether the user has said which machines are meant.
func (q Query) NamesMachines() bool {
	return q.Machine != "" || q.MachineSet != ""
}

func (q Query) matches(m *Machine) bool {
	return (q.Machine == "" || strings.EqualFold(q.Machine, m.ID) || strings.EqualFold(q.Machine, m.UUID)) &&
		(q.MachineSet == "" || strings.EqualFold(q.MachineSet, m.MachineSet)) && (q.Cluster == "" || q.inCluster(m))
}

// Reader answers a query with the rights of one client. It is not safe for concurrent use.
type Reader struct {
	client *client.Client
	state  state.CoreState
	peers  map[resource.ID]peerAnswer
	poller *poller
	query  Query

	// clockAhead is how far Omni's clock is ahead of this one, once it has been read.
	clockAhead     *time.Duration
	heartbeatLasts time.Duration
}

// NewReader returns a reader.
func NewReader(omni *client.Client, query Query) *Reader {
	return &Reader{
		client: omni,
		// A watch that retries by itself would hide that the report has gone stale.
		state: stateclient.NewAdapter(v1alpha1.NewStateClient(omni.Omni()), stateclient.WithDisableWatchRetry()),
		query: query,
	}
}

// Read reports once.
func (r *Reader) Read(ctx context.Context) (Report, error) {
	for report, err := range r.Follow(ctx) {
		return report, err
	}

	return Report{}, ctx.Err()
}

var errSignIn = errors.New("failed to sign in")

// signIn makes a unary call, the only kind on which Omni's client renews a user's expired key.
func (r *Reader) signIn(ctx context.Context) error {
	_, err := r.state.Get(ctx, system.NewSysVersion(system.SysVersionID).Metadata())
	if err == nil || state.IsNotFoundError(err) {
		return nil
	}

	// A key that has expired fails in the client, with no gRPC status.
	if answer, ok := grpcstatus.FromError(err); !ok || answer.Code() == codes.Unauthenticated {
		return fmt.Errorf("%w to Omni at %s; check that the key is for this Omni and has not expired: %w", errSignIn, r.client.Endpoint(), err)
	}

	return fmt.Errorf("failed to reach Omni at %s: %w", r.client.Endpoint(), err)
}

type subject struct {
	// exposure is nil for a request that has none.
	exposure *resources.KubeSpanExposureSpec
	// request is our patch request, or nil, and claim is its copy. patch is what it says, for a machine that the query is about.
	request *infra.ConfigPatchRequest
	claim   allocator.Claim
	patch   talosconfig.Patch
	// advice is said once for all the machines that have it.
	advice []Warning
	// member and cluster are nil unless the machine is seen to be in a cluster.
	member  *snapshot.Member
	cluster *cluster
	Machine
}

func (r *Reader) report(ctx context.Context, from *snapshot.Mirror) (Report, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errors.New("no answer from Omni"))
	defer cancel()

	snapshots, err := r.query.snapshots(ctx, from)
	if err != nil {
		return Report{}, err
	}

	all := recorded(snapshots)

	if err = r.query.findClusters(ctx, from, all); err != nil {
		return Report{}, err
	}

	chosen := xslices.Filter(all, func(s *subject) bool { return r.query.matches(&s.Machine) })

	for _, s := range chosen {
		s.judgeAnnouncement()
	}

	if err = r.addLive(ctx, from, all, chosen); err != nil {
		return Report{}, err
	}

	idle, err := r.addInstallations(ctx, from, snapshots, chosen)
	if err != nil {
		return Report{}, err
	}

	report := Report{
		Version:    reportVersion,
		Machines:   make([]Machine, 0, len(chosen)),
		Notices:    append(append(notices(chosen), advice(chosen)...), idle...),
		APIServers: r.query.apiServers(snapshots, chosen),
		Moves:      r.query.moves(snapshots, chosen),
	}

	for _, s := range chosen {
		s.sumUp()
		report.Machines = append(report.Machines, s.Machine)
	}

	if report.Orphans, err = r.orphans(ctx, snapshots); err != nil {
		return Report{}, err
	}

	if report.Details, err = r.details(ctx, from, snapshots); err != nil {
		return Report{}, err
	}

	makePrintable(reflect.ValueOf(&report).Elem())

	return report, ctx.Err()
}

// snapshots returns one for each provider that the query is about, in order.
func (q Query) snapshots(ctx context.Context, from *snapshot.Mirror) ([]*snapshot.Snapshot, error) {
	var err error

	providers := []resources.Provider{q.Provider}

	if q.Provider == "" {
		if providers, err = snapshot.Providers(ctx, from); err != nil {
			return nil, err
		}
	}

	snapshots := make([]*snapshot.Snapshot, len(providers))

	for i, provider := range providers {
		if snapshots[i], err = snapshot.Read(ctx, from, provider); err != nil {
			return nil, err
		}
	}

	return snapshots, nil
}

const (
	// settleTime gathers a burst of changes into one report.
	settleTime = 100 * time.Millisecond
	// retryTime is the pause after Omni was lost.
	retryTime = 2 * time.Second
	// shortestPause lies between two rounds of asking machines.
	shortestPause = time.Second
)

// Follow yields a report now, and again whenever it may have changed, until the context ends.
// While Omni is away it yields an error for each try. Trying again is in vain after one that IsRefusal.
func (r *Reader) Follow(ctx context.Context) iter.Seq2[Report, error] {
	return func(yield func(Report, error) bool) {
		for {
			err := r.followUntilBreak(ctx, yield)
			if err == nil || ctx.Err() != nil || !yield(Report{}, err) {
				return
			}

			select {
			case <-ctx.Done():
				return
			case <-time.After(retryTime):
			}
		}
	}
}

// IsRefusal reports whether an error means that Omni does not take the key.
func IsRefusal(err error) bool {
	return isDenied(err) || grpcstatus.Code(err) == codes.Unauthenticated || errors.Is(err, errSignIn)
}

func isDenied(err error) bool {
	return grpcstatus.Code(err) == codes.PermissionDenied
}

// followUntilBreak returns nil once the caller has had enough.
func (r *Reader) followUntilBreak(ctx context.Context, yield func(Report, error) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	if err := r.signIn(ctx); err != nil {
		return err
	}

	mirror := snapshot.NewMirror(ctx, r.state)
	r.poller = newPoller(ctx, r.askPeers)

	for {
		changed := mirror.Changed()

		report, err := r.report(ctx, mirror)
		if err != nil || !yield(report, nil) {
			return err
		}

		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-r.peersDue():
		case <-r.heartbeatDue():
		case <-r.poller.answered:
			time.Sleep(settleTime)
		case <-changed:
			time.Sleep(settleTime)
		}
	}
}

// peersDue fires when it is time to ask a machine again.
func (r *Reader) peersDue() <-chan time.Time {
	if r.query.SkipPeers || len(r.peers) == 0 {
		return nil
	}

	interval := peerInterval(len(r.peers))
	next := interval

	for _, answer := range r.peers {
		next = min(next, time.Until(answer.at.Add(interval)))
	}

	return time.After(max(next, shortestPause))
}
