// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package cli holds the commands.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/check"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/cleanup"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/gateway"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/omnictl"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/output"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/plan"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/run"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/status"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/ui"
	"github.com/omni-kubespan/omni-kubespan/internal/version"
)

// Execute runs the command line, and returns the exit code.
func Execute() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	err := newRootCommand().ExecuteContext(ctx)
	if err == nil {
		return 0
	}

	if code, ok := errors.AsType[flags.ExitCodeError](err); ok {
		return int(code)
	}

	// An error may quote a file or a server.
	output.Indent(os.Stderr, 0, "Error: "+err.Error())

	return 1
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "omni-kubespan",
		Short:         "Give the machines of an Omni infra provider KubeSpan endpoints that outside peers can reach",
		SilenceUsage:  true,
		SilenceErrors: true,
	}

	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})

	root.AddCommand(run.Command(), check.Command(), plan.Command(), status.Command(), ui.Command(), cleanup.Command())
	root.AddCommand(omnictl.Command(), gateway.Command(), newVersionCommand())

	addCompletion(root)

	return root
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "omni-kubespan %s (%s, %s/%s)\n", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH)

			return err
		},
	}
}

// flagChoices are the values of the flags that have only a few, in whichever command has the flag.
var flagChoices = map[string][]string{
	"output":     {"table", "json", "yaml"},
	"log-level":  {"debug", "info", "warn", "error"},
	"log-format": {"json", "text"},
}

// addCompletion adds `completion`, and has the shell offer file names only where a file is meant. Call it after all commands are added.
func addCompletion(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		if cmd.ValidArgsFunction == nil && !cmd.DisableFlagParsing {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}

		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if kind, _ := pflag.UnquoteUsage(flag); !strings.EqualFold(kind, "file") {
				complete := cobra.FixedCompletions(flagChoices[flag.Name], cobra.ShellCompDirectiveNoFileComp)

				cmd.RegisterFlagCompletionFunc(flag.Name, complete) //nolint:errcheck // it fails if the command has one of its own, which stays
			}
		})
	}

	root.AddCommand(newCompletionCommand())
}

// newCompletionCommand takes the place of cobra's, which answers an unknown shell with help text for that shell to source.
func newCompletionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish|powershell",
		Short: "Print the completion script for a shell",
		Example: `  source <(omni-kubespan completion bash)
  omni-kubespan completion zsh > "${fpath[1]}/_omni-kubespan"
  omni-kubespan completion fish > ~/.config/fish/completions/omni-kubespan.fish`,
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out, shell := cmd.Root(), cmd.OutOrStdout(), strings.Join(args, " "); strings.ToLower(shell) {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(out)
			default:
				return fmt.Errorf("there is no completion for the shell %q: name bash, zsh, fish or powershell", shell)
			}
		},
	}
}
