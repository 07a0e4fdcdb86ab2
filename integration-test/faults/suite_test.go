// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package faults_test runs the built binary through random changes and faults, while a checker watches the invariants.
//
// A round is a siege, a storm, and then a calm in which all must converge and come to rest. Its seed fixes the changes and the odds of the
// faults, but not the timing of the processes, so a rerun may need several tries.
package faults_test

import (
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first round; each further round takes the next")
	minFaults = flag.Int("faults", 1, "start rounds until so many faults have fired")
	lanes     = flag.Int("lanes", 1, "rounds that run side by side, each lane on an API server of its own")
)

func TestMain(m *testing.M) {
	harness.Main(m)
}

func TestFaults(t *testing.T) {
	harness.Binary(t)

	var (
		faults, changes tally
		rounds          atomic.Uint64
		running         sync.WaitGroup
	)

	started := time.Now()

	for range *lanes {
		// So few node ports and cluster IPs that the API server hands one out again soon after it came free.
		server, err := kubeserver.Start(t.Context(), kubeserver.Options{
			ServiceRanges: []netip.Prefix{clusterIPs}, APIServerArgs: []string{"--service-node-port-range=" + nodePortRange},
		})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, server.Stop()) })

		running.Go(func() {
			for faults.total() < *minFaults && !t.Failed() {
				seed := *firstSeed + rounds.Add(1) - 1

				if !t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) { runRound(t, server, seed, &faults, &changes) }) {
					t.Logf("rerun with: make soak SEED=%d FAULTS=1 LANES=1", seed)
				}
			}
		})
	}

	running.Wait()

	t.Logf("%d rounds from seed %d in %s\n%d faults:\n%s%d changes:\n%s",
		rounds.Load(), *firstSeed, time.Since(started).Round(time.Second), faults.total(), &faults, changes.total(), &changes)

	for _, kind := range []string{changeMove, changeRelease, changeReload} {
		assert.Positive(t, changes.snapshot()[kind], kind)
	}
}

func runRound(t *testing.T, server *kubeserver.Server, seed uint64, faults, changes *tally) {
	w := newWorld(t, server, seed)

	defer faults.addAll(&w.faults)
	defer changes.addAll(&w.changes)

	started := time.Now()

	w.siege()

	besieged := time.Now()

	w.storm()

	calmed := time.Now()

	w.calm()
	w.converge()
	w.restartQuietly()
	w.check.judge(time.Now())
	w.check.validatePatches(t)
	w.failOnViolation()

	t.Logf("%s of siege, %d faults in %s of storm, then %s to rest",
		besieged.Sub(started).Round(time.Second), w.faults.total(), calmed.Sub(besieged).Round(time.Second), time.Since(calmed).Round(time.Second))
}

// tally counts by kind, from any goroutine.
type tally struct {
	counts map[string]int
	mu     sync.Mutex
}

func (t *tally) add(kind string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()

	if t.counts == nil {
		t.counts = map[string]int{}
	}

	t.counts[kind] += n
}

func (t *tally) snapshot() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()

	return maps.Clone(t.counts)
}

func (t *tally) addAll(other *tally) {
	for kind, n := range other.snapshot() {
		t.add(kind, n)
	}
}

func (t *tally) total() (total int) {
	for _, n := range t.snapshot() {
		total += n
	}

	return total
}

func (t *tally) String() string {
	var text strings.Builder

	counts := t.snapshot()

	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&text, "%7d  %s\n", counts[kind], kind)
	}

	return text.String()
}
