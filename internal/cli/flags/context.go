// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package flags

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/siderolabs/omni/client/pkg/omnictl/config"
	"github.com/spf13/pflag"

	"github.com/omni-kubespan/omni-kubespan/internal/kube/kubeconfig"
)

// Context chooses a context of omnictl's config, as omnictl's flags of the same names do.
type Context struct {
	path string
	name string
}

// Register adds the flags to a command.
func (f *Context) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.path, "omniconfig", "", "omnictl's config `file` (default $"+config.OmniConfigEnvVar+", else ~/.talos/omni/config)")
	flags.StringVar(&f.name, "context", "", "`name` of the omnictl context (default: the current one)")
}

// OmnictlContext is a context of omnictl's config.
type OmnictlContext struct {
	name     string
	URL      string
	identity string
}

// Load returns the context. As in omnictl, OMNI_ENDPOINT takes the place of its URL.
func (f *Context) Load() (OmnictlContext, error) {
	if err := kubeconfig.CheckSize(cmp.Or(f.path, os.Getenv(config.OmniConfigEnvVar))); err != nil {
		return OmnictlContext{}, err
	}

	conf, err := config.Init(f.path, false)
	if err != nil {
		return OmnictlContext{}, fmt.Errorf("failed to read omnictl's config: %w", err)
	}

	name := cmp.Or(f.name, conf.Context)

	chosen := conf.Contexts[name]
	if chosen == nil {
		return OmnictlContext{}, fmt.Errorf("%s has no context %q", conf.Path, name)
	}

	if chosen.URL == config.PlaceholderURL {
		return OmnictlContext{}, fmt.Errorf("the context %q of %s has no URL yet", name, conf.Path)
	}

	return OmnictlContext{name: name, URL: cmp.Or(EndpointFromEnv(), chosen.URL), identity: chosen.Auth.SideroV1.Identity}, nil
}

// EndpointFromEnv returns the URL of Omni that the environment names, if any.
func EndpointFromEnv() string {
	return strings.TrimSpace(os.Getenv(EnvEndpoint))
}
