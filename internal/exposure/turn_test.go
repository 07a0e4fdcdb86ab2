// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package exposure

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestOnlyAnEndpointThatMayLeadNowhereIsDown(t *testing.T) {
	t.Parallel()

	for reason, down := range map[resources.Reason]bool{
		resources.ReasonNoBackend: true, resources.ReasonWaitingForAddress: true, resources.ReasonAddressMismatch: false, resources.ReasonHostNotResolved: false,
	} {
		status := resources.KubeSpanExposureSpec{Links: []resources.Link{{State: resources.LinkBroken, Condition: resources.Condition{Reason: reason}}}}
		assert.False(t, IsDown(status), "nobody looks for it")

		status.Endpoints = endpoints("203.0.113.1:52000")
		assert.Equal(t, down, IsDown(status), reason)
	}
}
