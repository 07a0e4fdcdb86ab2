// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package status

// Printable makes text from outside one line that is safe on a terminal, for the other commands that print it.
func Printable(text string) string {
	return printable(text)
}
