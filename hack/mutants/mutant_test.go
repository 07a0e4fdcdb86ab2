// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyTheExpectedFailureCounts(t *testing.T) {
	m, exit := mutant{test: "TestPort", says: "moved"}, errors.New("exit status 1")

	assert.NoError(t, m.judge("--- FAIL: TestPort (1s)\n the port moved", exit))
	assert.ErrorContains(t, m.judge("ok", nil), "passes")
	assert.ErrorContains(t, m.judge("moved.go:1: syntax error\nFAIL [build failed]", exit), "did not run")
	assert.ErrorContains(t, m.judge("--- FAIL: TestPort (1s)\n etcd is not installed", exit), "without saying")
}
