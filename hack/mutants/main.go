// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Command mutants plants each fault of its tables in the product, and requires the test named there to fail.
//
// The sources stay as they are: the compiler reads the edited files through an overlay.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"time"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	pattern := flag.String("run", "", "try only the mutants whose name matches this `regexp`")
	count := flag.Int("count", 1, "how often each mutant must be caught")

	flag.Parse()

	wanted, err := regexp.Compile(*pattern)
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}

	if *count < 1 {
		return errors.New("-count must be at least 1")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	var tried, failed int

	for _, m := range table {
		if !wanted.MatchString(m.name) {
			continue
		}

		tried++

		started := time.Now()

		if err = m.try(ctx, *count); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			failed++

			fmt.Printf("FAIL    %s: %v\n", m.name, err)

			continue
		}

		fmt.Printf("caught  %s, by %s, %d of %d times (%s)\n", m.name, m.test, *count, *count, time.Since(started).Round(time.Second))
	}

	switch {
	case tried == 0:
		return fmt.Errorf("no mutant's name matches %q", *pattern)
	case failed > 0:
		return fmt.Errorf("%d of %d mutants were not caught", failed, tried)
	}

	return nil
}
