// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
)

const (
	pollInterval = 100 * time.Millisecond
	// A process is idle if it has used at most one clock tick of CPU in this time.
	idleWindow = time.Second
)

// product is the running binary.
type product struct {
	*process.Process

	started time.Time
	logFile string
}

// start runs the binary with nothing of the user's environment: not their Omni, their cluster or their GOGC.
func (s *site) start(binary string) (*product, error) {
	return s.startWith(s.key, binary, append([]string{"run", "--config", s.path("config.yaml"), "--namespace", namespace}, s.flags...)...)
}

func (s *site) startWith(key sandbox.Key, binary string, args ...string) (*product, error) {
	cmd := exec.Command(binary, args...) //nolint:noctx // it runs until Stop
	cmd.Env = []string{"KUBECONFIG=" + s.kube.Kubeconfig(), "OMNI_ENDPOINT=" + s.omni.Endpoint(), "OMNI_SERVICE_ACCOUNT_KEY=" + key.Encoded}

	p := &product{started: time.Now(), logFile: s.path(fmt.Sprintf("run-%d.log", time.Now().UnixNano()))}

	var err error

	p.Process, err = process.Start(cmd, p.logFile)

	return p, err
}

// await receives from a channel, unless the product ends first.
func await[T any](ctx context.Context, p *product, ch <-chan T) (value T, err error) {
	for p.Err() == nil {
		select {
		case value = <-ch:
			return value, nil
		case <-ctx.Done():
			return value, fmt.Errorf("%w; the binary's last output:\n%s", ctx.Err(), p.Tail())
		case <-time.After(pollInterval):
		}
	}

	return value, p.Err()
}

// settle waits until the product has listed everything and has nothing left to do, and returns its peak resident memory so far.
func (p *product) settle(ctx context.Context) (mebibytes, error) {
	for {
		log, err := os.ReadFile(p.logFile)
		if err != nil {
			return 0, err
		}

		if strings.Contains(string(log), `"msg":"watching","source":"omni"`) {
			break
		}

		if _, err = await(ctx, p, time.After(pollInterval)); err != nil {
			return 0, err
		}
	}

	err := awaitIdle(ctx, p.PID())
	if p.Err() != nil {
		return 0, p.Err()
	} else if err != nil {
		return 0, err
	}

	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return 0, err
	}

	// Not the rusage of the ended process, whose peak starts from that of the process that forked it.
	status, err := proc.NewStatus()

	return mebibytes(status.VmHWM) / (1 << 20), err
}

// restart starts the binary where all is done already, and returns its peak memory.
func (s *site) restart(ctx context.Context, binary string) (mebibytes, error) {
	p, err := s.start(binary)
	if err != nil {
		return 0, err
	}

	defer p.Stop()

	return p.settle(ctx)
}

func cpuTime(pid int) (time.Duration, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}

	stat, err := proc.Stat()

	return time.Duration(stat.CPUTime() * float64(time.Second)), err
}

func awaitIdle(ctx context.Context, pid int) error {
	const tickAndAHalf = 15 * time.Millisecond

	for before := -time.Hour; ; {
		now, err := cpuTime(pid)
		if err != nil || now-before < tickAndAHalf {
			return err
		}

		before = now

		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(idleWindow):
		}
	}
}
