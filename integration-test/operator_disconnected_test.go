// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

var opOnlyAnnounces = opShape{warning: resources.ReasonKubeSpanNotEnabled}

// opShutState starts no watch until open is closed. Meanwhile it refuses them, or hangs.
type opShutState struct {
	state.CoreState

	open  <-chan struct{}
	hangs bool
}

func (s opShutState) WatchKind(ctx context.Context, kind resource.Kind, ch chan<- state.Event, opts ...state.WatchKindOption) error {
	if s.hangs {
		select {
		case <-s.open:
		case <-ctx.Done():
		}
	}

	select {
	case <-s.open:
		return s.CoreState.WatchKind(ctx, kind, ch, opts...)
	default:
		return errors.New("the key is refused")
	}
}

// opRunningCluster was created with the old Talos, and has not met the controller yet.
func opRunningCluster(t *testing.T) (*opCluster, *opTalos) {
	c := opNewCluster(t, harness.NewStandInOmni(t), opOldTalos, 2)
	talos := opWatchTalos(c)

	c.addWorker(opWorker, opOldTalos)
	talos.boot(opWorker, c.workers, opOldTalos)
	talos.boot(c.uuid(0), c.controlPlanes, opOldTalos)
	talos.boot(c.uuid(1), c.controlPlanes, opOldTalos)

	return c, talos
}

func TestNoFormIsGuessedWhileTheOperatorKeyShowsNothing(t *testing.T) {
	t.Parallel()

	for name, test := range map[string]struct {
		enable          string
		want            resources.Form
		hangs, upgraded bool
	}{
		"the key is refused":      {enable: "auto", upgraded: true, want: resources.FormDocument},
		"the list is late":        {enable: "auto", upgraded: true, hangs: true, want: resources.FormDocument},
		"the config names a form": {enable: "legacy", upgraded: true, want: resources.FormDocument},
		"Talos is still the old":  {enable: "auto", want: resources.FormLegacy},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()

			c, talos := opRunningCluster(t)

			if test.upgraded {
				opUpgrade(c, talos)
				c.setPatch("500", opDocumentOn)
			}

			open := make(chan struct{})
			operator := state.WrapCore(opShutState{CoreState: c.StateAs(c.OperatorKey), open: open, hangs: test.hangs})

			// A Static port that is not pinned would wait for the key.
			pinned := fmt.Sprintf("expose:\n  - {machine: %s, ports: 52000}\n  - {machine: %s, ports: 52001}\n", c.machines[0], c.machines[1])

			opLive(t, c.Provider, c.StateAs(c.ProviderKey), operator, strings.Replace(opConfigAll(test.enable), "expose:\n", pinned, 1), false)
			c.waitShape(opOnlyAnnounces)

			close(open)
			c.waitShape(opShape{cluster: opHandedOver(test.want).cluster})
			assert.True(t, talos.guest(c.uuid(0)).kubeSpan)
		})
	}
}
