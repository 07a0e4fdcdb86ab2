// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"testing"
	"time"

	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestWhenAPatchCanBeInTheFirstConfig(t *testing.T) {
	t.Parallel()

	for name, test := range map[string]struct {
		uuid               string
		requested, written time.Duration
		seenUnjoined, want bool
	}{
		"it has not joined":                  {requested: time.Hour, written: time.Hour, want: true},
		"it has just joined":                 {uuid: "u", requested: time.Minute, written: time.Second, want: true},
		"it was slow to join":                {uuid: "u", requested: time.Hour, written: time.Second, seenUnjoined: true, want: true},
		"it joined while we were down":       {uuid: "u", requested: 2 * time.Minute, written: time.Minute, seenUnjoined: true},
		"an old status was written just now": {uuid: "u", requested: time.Hour, written: time.Second},
	} {
		seen := observed{request: infra.NewMachineRequest("a"), requestStatus: infra.NewMachineRequestStatus("a")}
		seen.requestStatus.TypedSpec().Value.Id = test.uuid
		seen.requestStatus.Metadata().SetCreated(time.Now().Add(-test.requested))
		seen.requestStatus.Metadata().SetUpdated(time.Now().Add(-test.written))

		if test.seenUnjoined {
			seen.exposure = resources.NewKubeSpanExposure(provider, "a")
		}

		assert.Equal(t, test.want, isUnconfigured(seen), name)
	}
}
