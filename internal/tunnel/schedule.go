// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package tunnel

import (
	"hash/crc32"
	"math"
	"time"

	"github.com/omni-kubespan/omni-kubespan/config"
)

const (
	defaultInterval = time.Minute
	// callSpacing bounds the rate of calls, as each is a line in Omni's audit log.
	callSpacing = 500 * time.Millisecond
	// graceIntervals outlast a first contact, which may take a minute and shows half a minute late.
	graceIntervals = 3
)

// Schedule says when machines are looked at.
type Schedule config.Interval

func (s Schedule) interval() time.Duration {
	if s <= 0 {
		return defaultInterval
	}

	return time.Duration(s)
}

// Grace is how long a fault must last to count.
func (s Schedule) Grace() time.Duration {
	return graceIntervals * s.interval()
}

// Next returns the next turn of one of so many machines. Turns are spread by the UUID and follow the clock, so a restart causes no burst.
func (s Schedule) Next(uuid string, machines int, now time.Time, justHadOne bool) time.Time {
	interval := max(s.interval(), time.Duration(machines)*callSpacing)
	offset := time.Duration(float64(interval) * float64(crc32.ChecksumIEEE([]byte(uuid))) / math.MaxUint32)

	// The clock may have been set back a little.
	if justHadOne {
		now = now.Add(interval / 2)
	}

	return now.Add(interval - time.Duration(now.Add(offset).UnixNano())%interval)
}
