// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"context"
	"fmt"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/allocator"
	"github.com/omni-kubespan/omni-kubespan/internal/apiserver"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/exposure"
	"github.com/omni-kubespan/omni-kubespan/internal/kube"
	"github.com/omni-kubespan/omni-kubespan/internal/kubespan"
	"github.com/omni-kubespan/omni-kubespan/internal/move"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/internal/snapshot"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const movesCheck = "moves"

// forecast plays the config through for the machines that have an endpoint.
type forecast struct {
	// reader and cluster may be nil. What only they could show is then left to the controller.
	reader   *omniconn.Conn
	cluster  *kube.Client
	ledger   *allocator.Ledger
	provider resources.Provider
	// running are the machines that hold a claim, by set.
	running map[string][]subject
	cfg     config.Config
}

// finding is a line that may hold for several machines of a set.
type finding struct {
	verdict verdict
	set     string
	text    string
}

// checkMoves says what would become of the running machines under this config.
func (c *checker) checkMoves(ctx context.Context, reader *omniconn.Conn, cluster *kube.Client, taken *snapshot.Snapshot) {
	subjects, ok := c.subjects(movesCheck, taken)
	if !ok {
		return
	}

	cfg := c.opts.Config.Value
	f := forecast{reader: reader, cluster: cluster, ledger: newLedger(cfg, taken, subjects), provider: taken.Provider, running: map[string][]subject{}, cfg: cfg}
	subjects = xslices.Filter(subjects, func(s subject) bool { return s.claim.Port != 0 })

	for _, s := range subjects {
		f.running[s.facts.MachineSet] = append(f.running[s.facts.MachineSet], s)
	}

	var findings []finding

	machines := map[finding][]string{}

	for _, s := range subjects {
		v, text, err := f.judge(ctx, s)
		if err != nil {
			c.report(failed, movesCheck, "failed to look at %s: %v. Check again, with a longer --timeout if time ran out.", s.ID, err)

			return
		}

		if found := (finding{verdict: v, set: s.facts.MachineSet, text: text}); text != "" {
			if machines[found] = append(machines[found], s.ID); len(machines[found]) == 1 {
				findings = append(findings, found)
			}
		}
	}

	for _, server := range taken.APIServers() {
		if change := f.apiServerChange(server, taken.Moves); change != "" {
			found := finding{verdict: warned, set: server.MachineSet, text: fmt.Sprintf("would follow: %s.", change)}
			findings, machines[found] = append(findings, found), []string{"the API server endpoint of " + server.MachineSet}
		}
	}

	for _, found := range findings {
		c.report(found.verdict, movesCheck, "%s: %s", output.Some(machines[found]), found.text)
	}

	for _, stored := range taken.Moves {
		c.report(warned, movesCheck, "a move is under way in %s, and takes up this config: %s.", stored.Metadata().ID(), stored.TypedSpec().Change)
	}

	if len(findings)+len(taken.Moves) == 0 {
		c.report(passed, movesCheck, "no running machine would move or be released")
	}
}

// apiServerChange returns nothing for an endpoint that would stay as it is.
func (f forecast) apiServerChange(server *snapshot.APIServer, moves []*resources.Move) string {
	if server.Endpoint == nil {
		return ""
	}

	var stored *resources.Move

	if i := slices.IndexFunc(moves, func(stored *resources.Move) bool { return stored.Metadata().ID() == server.MachineSet }); i >= 0 {
		stored = moves[i]
	}

	return apiserver.WantedMove(f.cfg, server.Endpoint.TypedSpec().Claim, stored).Change
}

// judge returns no text for a machine that is where the config wants it.
func (f forecast) judge(ctx context.Context, s subject) (verdict, string, error) {
	change, target, problem, err := f.change(ctx, s)

	switch follows := s.selection.Follow || (s.selection.Own && !s.OwnsPatch); {
	case err != nil || change == "":
		return passed, "", err
	case !follows:
		return warned, fmt.Sprintf("held back: %s. Add `running: follow` to the rule to carry that out, or undo the edit.", change), nil
	case problem.Reason == "":
		problem, err = f.obstacle(ctx, s, target)
	}

	switch {
	case problem.Reason != "":
		return failed, fmt.Sprintf("%s: %s. %s", change, problem.Message, problem.Cure), err
	case len(f.running[s.facts.MachineSet]) > 1 || s.selection.Denied:
		return warned, fmt.Sprintf("would follow, one at a time: %s.", change), err
	default:
		return warned, fmt.Sprintf("would follow: %s. It is the only machine of its set, so workers reach none for minutes.", change), err
	}
}

// change says what following the config would change for a machine, and which claim that leads to.
func (f forecast) change(ctx context.Context, s subject) (string, allocator.Claim, resources.Condition, error) {
	held := service.CorrectAddress(f.cfg, s.claim, s.Service)

	switch {
	case s.selection.Denied:
		return fmt.Sprintf("release of the endpoint in the pool %s", held.Pool), held, resources.Condition{}, nil
	case s.selection.Follow && s.selection.Problem.Reason != "":
		return "the endpoint in the pool " + held.Pool + " stands", held, move.BlockedBy(s.selection.Problem), nil
	case !s.selection.OK():
		return "", held, resources.Condition{}, nil
	}

	var problem resources.Condition

	target, err := move.Target(f.cfg, s.selection, s.facts, held, s.AllClaims()...)
	if err != nil {
		problem = move.Blocked("%v", err)
	}

	// A pinned port is known before it is claimed.
	shown := target
	if candidates := allocator.Candidates(f.cfg, s.selection); candidates.Len() == 1 {
		shown.Port = candidates.First
	}

	mode, err := f.newMode(ctx, s)

	return move.Describe(held, shown, mode), target, problem, err
}

func (f forecast) newMode(ctx context.Context, s subject) (resources.EndpointsMode, error) {
	if !s.OwnsPatch || s.Exposure == nil || f.cfg.KubeSpan.Endpoints == "" {
		return "", nil
	}

	stored, _ := talosconfig.Parse(omnistate.PatchData(s.Patch)) //nolint:errcheck // the controller would rewrite it
	if s.claim.Announcement.Mode == f.cfg.KubeSpan.Endpoints {
		return "", nil
	}

	guest, _, err := guestConfig(ctx, f.reader, []string{s.UUID()})
	setup := kubespan.RecordedSetup(*s.Exposure.TypedSpec())

	return kubespan.NewMode(f.cfg.KubeSpan.Endpoints, kubespan.Announcer{
		Machine: kubespan.Machine{Machine: s.facts, Patch: stored.Patch, HasPatch: true},
		Guest:   kubespan.Guest{Subnets: guest.Subnets, Talos: kubespan.PatchVersion(s.facts.TalosVersion, setup)},
		Setup:   setup, Claim: s.claim, ClusterEndpoints: service.ClusterEndpoints(s.Service),
	}), err
}

// obstacle returns what would keep the machine's move from starting.
func (f forecast) obstacle(ctx context.Context, s subject, target allocator.Claim) (resources.Condition, error) {
	set := f.running[s.facts.MachineSet]

	// What a move under way has closed or reconfigured only makes the others wait.
	if i := slices.IndexFunc(set, func(other subject) bool { return other.isDown() && !other.isMoving() }); i >= 0 && !s.isDown() {
		return move.Blocked("%s of its set is down, and two would be out of reach", set[i].ID), nil
	}

	if f.reader != nil && !s.isMoving() {
		// Without a client, it asks no machine for its peers.
		if guest := (move.Operator{State: f.reader.State}).Guest(ctx, s.UUID()); guest.Unconfigurable != "" {
			return move.Blocked("%s", guest.Unconfigurable), nil
		}
	}

	candidates := allocator.Candidates(f.cfg, s.selection)

	switch problem := move.Obstacle(f.provider, s.claim, target); {
	case problem.Reason != "" || len(move.Changes(s.claim, target)) == 0:
		return problem, nil
	case target.Frozen.Type == resources.PoolExternal && f.cluster != nil:
		labelled, err := f.cluster.ForeignServices(ctx, resources.LabelValue(s.ID))

		return move.BlockedBy(exposure.ExternalServiceProblem(s.ID, f.cluster.Namespace, labelled)), err
	case target.Port == 0 && !candidates.IsZero():
		// The ledger keeps each port that it proposes, and no machine's old one comes free.
		if _, found := f.ledger.Choose(s.facts, candidates, nil); !found {
			return move.BlockedBy(allocator.PoolFull(f.cfg, s.selection, s.facts)), nil
		}
	}

	return resources.Condition{}, nil
}

func (s subject) isDown() bool {
	return s.Exposure != nil && exposure.IsDown(*s.Exposure.TypedSpec())
}

func (s subject) isMoving() bool {
	return s.Exposure != nil && move.WarningOf(s.Exposure.TypedSpec().Warnings).Reason == resources.ReasonMoving
}
