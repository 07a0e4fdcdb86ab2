// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package report

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	stateclient "github.com/cosi-project/runtime/pkg/state/protobuf/client"
	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/omni/resources/system"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// answerTimeout bounds the wait for Omni's answers to one read.
const answerTimeout = 2 * time.Minute

// Query says what to report on.
type Query struct {
	// Provider is empty for all that have machine requests.
	Provider resources.Provider
	// Machine is a machine request's ID or a machine's UUID, or empty for all.
	Machine string
	// MachineSet is empty for all.
	MachineSet string
	// SkipPeers leaves the machines themselves unasked.
	SkipPeers bool
}

// namesMachines reports whether the user has said which machines are meant.
func (q Query) namesMachines() bool {
	return q.Machine != "" || q.MachineSet != ""
}

func (q Query) matches(m *Machine) bool {
	return (q.Machine == "" || strings.EqualFold(q.Machine, m.ID) || strings.EqualFold(q.Machine, m.UUID)) &&
		(q.MachineSet == "" || strings.EqualFold(q.MachineSet, m.MachineSet))
}

// Reader answers a query with the rights of one client. It is not safe for concurrent use.
type Reader struct {
	client *client.Client
	state  state.CoreState
	peers  map[resource.ID]peerAnswer
	query  Query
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
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	if err := r.signIn(ctx); err != nil {
		return Report{}, err
	}

	return r.report(ctx, snapshot.NewMirror(ctx, r.state))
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

// subject is a machine that is being reported on.
type subject struct {
	// exposure is nil for a request that has none.
	exposure *resources.KubeSpanExposureSpec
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
	chosen := xslices.Filter(all, func(s *subject) bool { return r.query.matches(&s.Machine) })

	if err = r.addLive(ctx, from, all, chosen); err != nil {
		return Report{}, err
	}

	report := Report{
		Version:    reportVersion,
		Machines:   make([]Machine, 0, len(chosen)),
		Notices:    notices(chosen),
		APIServers: r.query.apiServers(snapshots, chosen),
	}

	for _, s := range chosen {
		s.sumUp()
		report.Machines = append(report.Machines, s.printable())
	}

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
