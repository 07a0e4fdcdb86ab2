// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import "path"

// wildcards are the characters that make a name a glob.
const wildcards = `*?[\`

func matches(glob, name string) bool {
	matched, err := path.Match(glob, name)

	return err == nil && matched
}
