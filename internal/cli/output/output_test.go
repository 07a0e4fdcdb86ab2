// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package output_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
)

func TestTextFromOutsideCannotDriveATerminal(t *testing.T) {
	t.Parallel()

	const text, want = "be\x1b[2Jfore\r\n\u009b\u202e\x07%safter", "be[2Jfore  %safter"

	var out strings.Builder

	progress := output.Progress{Out: &out}

	output.Line(&out, "%s", text)
	output.Line(&out, "%v", errors.New(text))
	progress.Show("%s", text)
	progress.Show("%s", text)
	progress.Clear()

	assert.Equal(t, strings.Repeat(want+"\n", 3), out.String(), "and a log gets no line twice")
}
