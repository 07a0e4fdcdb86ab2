// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package omnictl is the command that runs omnictl so that it knows our resource types.
package omnictl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/siderolabs/go-api-signature/pkg/serviceaccount"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/gateway"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Command returns `omnictl`.
func Command() *cobra.Command {
	return &cobra.Command{
		Use:   "omnictl [--id ID] ARGS...",
		Short: "Run omnictl so that it knows our resource types",
		Long: `Run the omnictl on PATH with these arguments, its own config and its own credentials.

A call about kubespanexposures, allocatedendpoints or apiserverendpoints goes through a gateway that lasts as long as it does.
Any other call is omnictl's alone. --id, which must come first, names one infra provider; without it, get lists those of all.`,
		Example: `  omni-kubespan omnictl get kubespanexposures
  omni-kubespan omnictl --context prod get allocatedendpoints -o yaml`,
		DisableFlagParsing:    true,
		DisableFlagsInUseLine: true,
		RunE:                  func(cmd *cobra.Command, args []string) error { return runOmnictl(cmd.Context(), args) },
	}
}

func runOmnictl(ctx context.Context, args []string) error {
	providers, args, err := cutProviderFlags(args)
	if err != nil {
		return err
	}

	path, err := exec.LookPath("omnictl")
	if err != nil {
		return fmt.Errorf("%w; download omnictl from your Omni's home page, and put it on PATH", err)
	}

	upstream, needed := omnictlUpstream(args)
	if !needed {
		if runtime.GOOS == "windows" {
			return runChild(exec.Command(path, args...))
		}

		// omnictl takes this process's place, and so its signals and its exit code.
		return fmt.Errorf("failed to run %s: %w", path, syscall.Exec(path, append([]string{path}, args...), os.Environ()))
	}

	// A signal is for omnictl to act on, and the gateway must outlast it.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()

	gw, err := gateway.Listen(ctx, gateway.Options{Listen: "127.0.0.1:0", Omni: upstream, Providers: providers})
	if err != nil {
		return err
	}

	go gw.Serve(ctx) //nolint:errcheck // omnictl reports a gateway that does not answer

	child := exec.Command(path, args...)
	child.Env = append(os.Environ(), flags.EnvEndpoint+"="+gw.URL())

	return runChild(child)
}

// cutProviderFlags takes our own flag off the front of omnictl's arguments.
func cutProviderFlags(args []string) ([]resources.Provider, []string, error) {
	var ids []string

	for len(args) > 0 {
		id, inline := strings.CutPrefix(args[0], "--id=")

		switch {
		case inline:
			ids, args = append(ids, id), args[1:]
		case args[0] != "--id":
			return flags.Providers(ids), args, nil
		case len(args) == 1:
			return nil, nil, errors.New("--id needs an infra provider's ID")
		default:
			ids, args = append(ids, args[1]), args[2:]
		}
	}

	return flags.Providers(ids), args, nil
}

// omnictlUpstream returns the Omni that omnictl would call with these arguments, if that call needs a gateway.
// Where the way to Omni is unclear it needs none, so that omnictl says what is wrong in its own words.
func omnictlUpstream(args []string) (omniconn.Options, bool) {
	var (
		upstream = omniconn.Options{Endpoint: flags.EndpointFromEnv()}
		chosen   flags.Context
	)

	set := pflag.NewFlagSet("omnictl", pflag.ContinueOnError)
	set.SetOutput(io.Discard)

	// An unknown flag takes the next word as its value, so only the flags without one must be known.
	set.ParseErrorsAllowlist.UnknownFlags = true

	chosen.Register(set)
	set.BoolVar(&upstream.InsecureSkipVerify, "insecure-skip-tls-verify", false, "")
	set.BoolP("watch", "w", false, "")
	set.BoolP("verbose", "v", false, "")
	set.Bool("all", false, "")
	set.Bool("dry-run", false, "")
	set.StringP("output", "o", "", "")
	set.StringP("selector", "l", "", "")
	set.StringP("namespace", "n", "", "")

	if set.Parse(args) != nil || !slices.Contains([]string{"get", "g", "delete", "d", "edit"}, set.Arg(0)) || !gateway.Needed(set.Arg(1)) {
		return upstream, false
	}

	// With a service account key, omnictl reads no context.
	if variable, _ := serviceaccount.GetFromEnv(); variable == "" {
		omnictl, err := chosen.Load()
		if err != nil {
			return upstream, upstream.Endpoint != ""
		}

		upstream.Endpoint = omnictl.URL
	}

	return upstream, upstream.Endpoint != ""
}

// runChild runs a command on our terminal, passes signals on to it, and returns its exit code as a shell would.
func runChild(child *exec.Cmd) error {
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)

	defer signal.Stop(signals)

	if err := child.Start(); err != nil {
		return err
	}

	ended := make(chan error, 1)

	go func() { ended <- child.Wait() }()

	for {
		select {
		case received := <-signals:
			child.Process.Signal(received) //nolint:errcheck // it has ended, or on Windows has had the signal from the console
		case err := <-ended:
			exit, ok := errors.AsType[*exec.ExitError](err)
			if !ok {
				return err
			}

			if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return flags.ExitCodeError(128 + int(status.Signal()))
			}

			return flags.ExitCodeError(exit.ExitCode())
		}
	}
}
