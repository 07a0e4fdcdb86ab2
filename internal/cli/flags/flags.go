// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package flags holds what the commands share: their common flags, the connections that those describe, and exit codes.
package flags

import "fmt"

// ExitCodeError ends the process with that code, after the command has said all that it has to say.
type ExitCodeError int

func (c ExitCodeError) Error() string {
	return fmt.Sprintf("exit code %d", int(c))
}
