// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package flags

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/siderolabs/go-api-signature/pkg/serviceaccount"
	"github.com/siderolabs/omni/client/pkg/client"
	"github.com/siderolabs/omni/client/pkg/omnictl/config"
	"github.com/spf13/pflag"

	"github.com/omni-kubespan/omni-kubespan/internal/kube/kubeconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/resources"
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

// Connect returns a client with the service account key, else with the user's omnictl context, and the provider if one is named.
func (f *Omni) Connect(ctx context.Context, user Context) (*client.Client, resources.Provider, error) {
	provider := resources.Provider(f.id)

	// omnictl knows a second variable for the key.
	if variable, key := serviceaccount.GetFromEnv(); variable != EnvKey && f.key == "" && f.KeyFile == "" {
		f.key = key
	}

	key, err := f.LoadKey()
	if errors.Is(err, errNoKey) {
		omni, err := f.connectAsUser(ctx, user)

		return omni, provider, err
	}

	if err != nil {
		return nil, "", err
	}

	if user.name != "" {
		return nil, "", fmt.Errorf("--context and the service account key of %s are both given: leave one out, or unset %s", key.Name, EnvKey)
	}

	if _, isProviderKey := key.ProviderID(); isProviderKey {
		if provider, err = f.Provider(key); err != nil {
			return nil, "", err
		}
	}

	options, err := f.Options()
	if err != nil {
		return nil, "", err
	}

	conn, err := omniconn.Dial(options, key)
	if err != nil {
		return nil, "", err
	}

	return conn.Client, provider, nil
}

func (f *Omni) connectAsUser(ctx context.Context, user Context) (*client.Client, error) {
	omnictl, err := user.Load()
	if err == nil && omnictl.identity == "" {
		err = fmt.Errorf("the context %q has no identity", omnictl.name)
	}

	if err != nil {
		return nil, fmt.Errorf("%w, or set up omnictl (%w)", errNoKey, err)
	}

	options := omniconn.Options{Endpoint: strings.TrimSpace(cmp.Or(f.endpoint, omnictl.URL)), InsecureSkipVerify: f.insecureSkipVerify}

	return omniconn.Login(ctx, options, omnictl.name, omnictl.identity)
}
