// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package flags

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnikey"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// The variables that omnictl and the infra providers read, and the provider that is meant where none is named.
const (
	EnvEndpoint = "OMNI_ENDPOINT"
	EnvKey      = "OMNI_SERVICE_ACCOUNT_KEY"

	DefaultProvider resources.Provider = "kubevirt"
)

var errNoKey = errors.New("no Omni key: give --omni-service-account-key-file, or set " + EnvKey)

// Omni says how to reach Omni. The environment is read late, as a flag's default would show the key in --help.
type Omni struct {
	endpoint           string
	key                string
	KeyFile            string
	OperatorKeyFile    string
	id                 string
	insecureSkipVerify bool
}

// Register adds the flags to a command.
func (f *Omni) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.endpoint, "omni-api-endpoint", "", "Omni's `URL` (default $"+EnvEndpoint+")")
	flags.StringVar(&f.key, "omni-service-account-key", "", "service account `key` (default $"+EnvKey+")")
	flags.StringVar(&f.KeyFile, "omni-service-account-key-file", "", "`file` that holds the service account key")
	flags.StringVar(&f.id, "id", "", "infra provider `ID` (default: from the key's name, else "+string(DefaultProvider)+")")
	flags.BoolVar(&f.insecureSkipVerify, "insecure-skip-verify", false, "do not verify Omni's TLS certificate")
}

// RegisterOperator adds the flag for the operator key.
func (f *Omni) RegisterOperator(flags *pflag.FlagSet) {
	flags.StringVar(&f.OperatorKeyFile, "omni-operator-key-file", "",
		"`file` that holds a second key, with the Operator role, for the cluster-wide patch, labels in the Omni UI and tunnel metrics")
}

// Options returns where Omni is.
func (f *Omni) Options() (omniconn.Options, error) {
	endpoint := strings.TrimSpace(cmp.Or(f.endpoint, os.Getenv(EnvEndpoint)))
	if endpoint == "" {
		return omniconn.Options{}, errors.New("no Omni endpoint: give --omni-api-endpoint, or set " + EnvEndpoint)
	}

	return omniconn.Options{Endpoint: endpoint, InsecureSkipVerify: f.insecureSkipVerify}, omniconn.CheckEndpoint(endpoint)
}

// LoadKey returns errNoKey if none is given.
func (f *Omni) LoadKey() (omnikey.Key, error) {
	text, from := f.key, "--omni-service-account-key"

	switch {
	case f.key != "" && f.KeyFile != "":
		return omnikey.Key{}, errors.New("--omni-service-account-key and --omni-service-account-key-file are both given: leave one out")
	case f.KeyFile != "":
		return omnikey.Load(f.KeyFile)
	case f.key == "":
		text, from = os.Getenv(EnvKey), EnvKey
	}

	if text == "" {
		return omnikey.Key{}, errNoKey
	}

	key, err := omnikey.Parse([]byte(text))
	if err != nil {
		return omnikey.Key{}, fmt.Errorf("%s: %w", from, err)
	}

	return key, nil
}

// Provider returns the provider that --id or the key names, or else the default one.
func (f *Omni) Provider(key omnikey.Key) (resources.Provider, error) {
	keyID, isProviderKey := key.ProviderID()
	if isProviderKey && f.id != "" && f.id != keyID {
		return "", fmt.Errorf("--id is %q, but the key is that of the provider %q: leave --id out, or use the other provider's key", f.id, keyID)
	}

	return cmp.Or(resources.Provider(f.id), resources.Provider(keyID), DefaultProvider), nil
}

// Dial connects with the service account key.
func (f *Omni) Dial() (*omniconn.Conn, error) {
	opts, err := f.Options()
	if err != nil {
		return nil, err
	}

	key, err := f.LoadKey()
	if err != nil {
		return nil, err
	}

	return omniconn.Dial(opts, key)
}

// DialOperator returns nil if no operator key is given.
func (f *Omni) DialOperator() (*omniconn.Conn, error) {
	if f.OperatorKeyFile == "" {
		return nil, nil //nolint:nilnil // the key is optional
	}

	opts, err := f.Options()
	if err != nil {
		return nil, err
	}

	key, err := omnikey.Load(f.OperatorKeyFile)
	if err != nil {
		return nil, err
	}

	if _, isProviderKey := key.ProviderID(); isProviderKey {
		return nil, fmt.Errorf("%s holds the provider key %s: "+
			"make an operator key with `omnictl serviceaccount create --use-user-role=false --role=Operator omni-kubespan`",
			f.OperatorKeyFile, key.Name)
	}

	return omniconn.Dial(opts, key)
}

// Providers returns the providers that the values of a repeatable --id name.
func Providers(ids []string) []resources.Provider {
	var providers []resources.Provider

	for id := range strings.SplitSeq(strings.Join(ids, ","), ",") {
		if provider := resources.Provider(strings.TrimSpace(id)); provider != "" && !slices.Contains(providers, provider) {
			providers = append(providers, provider)
		}
	}

	return providers
}
