// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package move

import (
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/step"
	"github.com/omni-kubespan/omni-kubespan/internal/throttle"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestALateWriteNeverGivesTwoMachinesTheTurn(t *testing.T) {
	t.Parallel()

	ctx, omni := t.Context(), state.WrapCore(namespaced.NewState(inmem.Build))
	turnOf := func(request string) Turn {
		return Turn{Omni: omni, Limiter: throttle.New(throttle.StatusBurst), Provider: "test", MachineSet: "cp", Request: request}
	}
	raced := func(err error) bool { return step.FromOmni(err).Raced() }
	first, second := resources.MoveSpec{StartedAt: time.Unix(1, 0)}, resources.MoveSpec{StartedAt: time.Unix(2, 0)}

	a, b := turnOf("a"), turnOf("b")
	require.NoError(t, a.Save(ctx, first))
	assert.True(t, raced(b.Save(ctx, second)))

	// Another instance has read the move, and finds it over just as this one turns it elsewhere.
	late := a
	first.Change = "elsewhere"
	require.NoError(t, a.Save(ctx, first))
	assert.True(t, raced(late.End(ctx)))

	late = a
	require.NoError(t, a.End(ctx))
	require.NoError(t, a.Save(ctx, second))
	require.NoError(t, a.Save(ctx, resources.MoveSpec{Change: "the version that the late one has"}))

	assert.True(t, raced(late.End(ctx)), "it is the machine's next move")
	assert.True(t, raced(b.Save(ctx, second)))
}
