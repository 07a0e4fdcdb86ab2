// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Command demo shows omni-kubespan at work on loopback. Run it with `make demo`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// storyTimeout is far more than the few seconds that the story takes on an idle machine.
const storyTimeout = 5 * time.Minute

func main() {
	binary := flag.String("binary", "_out/omni-kubespan", "the binary to show")
	keep := flag.Bool("keep", false, "keep running afterwards, until Ctrl-C")

	flag.Parse()

	if err := run(*binary, *keep); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(binary string, keep bool) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	storyCtx, cancel := context.WithTimeout(ctx, storyTimeout)
	defer cancel()

	var s stage

	defer func() { err = errors.Join(err, s.close()) }()

	introduce()

	if err = s.start(ctx, binary); err != nil {
		return err
	}

	if err = s.tell(storyCtx); err != nil {
		return fmt.Errorf("%w\nthe controller's last output:\n%s", err, s.controller.Tail())
	}

	if !keep {
		fmt.Println("Done. `make demo KEEP=1` leaves all this running, and serves it to your browser.")

		return nil
	}

	if err = s.serveUI(storyCtx); err != nil {
		return err
	}

	s.showEnvironment()
	<-ctx.Done()

	return nil
}
