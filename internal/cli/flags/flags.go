// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package flags holds what the commands share: their common flags, the connections that those describe, and exit codes.
package flags

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/omni-kubespan/omni-kubespan/config"
)

// ExitCodeError ends the process with that code, after the command has said all that it has to say.
type ExitCodeError int

func (c ExitCodeError) Error() string {
	return fmt.Sprintf("exit code %d", int(c))
}

// Config says which machines are exposed, and how.
type Config struct {
	File   string
	expose []string
}

// Register adds the flags to a command.
func (f *Config) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.File, "config", "", "config `file`")
	flags.StringArrayVar(&f.expose, "expose", nil, "expose the machine sets that match the `glob`, after the config file's rules (repeatable)")
}

// Load returns the config file, with the rules of --expose after its own.
func (f *Config) Load() (config.Config, error) {
	return f.load(config.Load)
}

// Reload is Load with the checks of config.Reload.
func (f *Config) Reload() (config.Config, error) {
	return f.load(config.Reload)
}

func (f *Config) load(read func(string) (config.Config, error)) (config.Config, error) {
	cfg := config.Default()

	if f.File != "" {
		var err error

		if cfg, err = read(f.File); err != nil {
			return config.Config{}, err
		}
	}

	for _, glob := range f.expose {
		cfg.Expose = append(cfg.Expose, config.Rule{MachineSet: glob})
		cfg = cfg.WithDefaults()

		if err := cfg.Validate(); err != nil {
			return config.Config{}, fmt.Errorf("--expose %q: %w", glob, err)
		}
	}

	return cfg, nil
}
