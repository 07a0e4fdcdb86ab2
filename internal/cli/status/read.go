// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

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
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/system"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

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
	client  *client.Client
	state   state.CoreState
	configs configCache
	peers   map[resource.ID]peerAnswer
	query   Query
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
	if err := r.signIn(ctx); err != nil {
		return Report{}, err
	}

	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()

	return r.report(ctx, listView{state: r.state})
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
	member  *member
	cluster *cluster
	Machine
}

func (r *Reader) report(ctx context.Context, from view) (Report, error) {
	requests, err := loadAll(ctx, from, infra.NewMachineRequest(""), "", "")
	if err != nil {
		return Report{}, err
	}

	all, err := loadRecorded(ctx, from, r.providers(requests), requests)
	if err != nil {
		return Report{}, err
	}

	var chosen []*subject

	for _, s := range all {
		if r.query.matches(&s.Machine) {
			chosen = append(chosen, s)
		}
	}

	if err = r.addLive(ctx, from, all, chosen); err != nil {
		return Report{}, err
	}

	report := Report{Version: reportVersion, Machines: make([]Machine, 0, len(chosen)), Notices: notices(chosen)}

	if report.APIServers, err = r.loadAPIServers(ctx, from, r.providers(requests), chosen); err != nil {
		return Report{}, err
	}

	for _, s := range chosen {
		s.sumUp()
		report.Machines = append(report.Machines, s.printable())
	}

	return report, ctx.Err()
}
