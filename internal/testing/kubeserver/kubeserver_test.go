// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package kubeserver_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
)

func TestFailedStartQuotesTheServer(t *testing.T) {
	_, err := kubeserver.Start(t.Context(), kubeserver.Options{APIServerArgs: []string{"--no-such-flag"}})
	require.ErrorContains(t, err, "unknown flag: --no-such-flag")
}

func TestMissingBinaryNamesTheCure(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Chdir(t.TempDir())

	_, err := kubeserver.Start(t.Context(), kubeserver.Options{})
	require.ErrorContains(t, err, "hack/tools.sh etcd")
}
