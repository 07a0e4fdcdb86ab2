// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omniconn"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnikey"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	envEndpoint = "OMNI_ENDPOINT"
	envKey      = "OMNI_SERVICE_ACCOUNT_KEY"

	defaultProvider resources.Provider = "kubevirt"
)

var errNoKey = errors.New("no Omni key: give --omni-service-account-key-file, or set " + envKey)

// omniFlags say how to reach Omni. The environment is read late, as a flag's default would show the key in --help.
type omniFlags struct {
	endpoint           string
	key                string
	keyFile            string
	operatorKeyFile    string
	id                 string
	insecureSkipVerify bool
}

func (f *omniFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.endpoint, "omni-api-endpoint", "", "Omni's `URL` (default $"+envEndpoint+")")
	flags.StringVar(&f.key, "omni-service-account-key", "", "service account `key` (default $"+envKey+")")
	flags.StringVar(&f.keyFile, "omni-service-account-key-file", "", "`file` that holds the service account key")
	flags.StringVar(&f.id, "id", "", "infra provider `ID` (default: from the key's name, else "+string(defaultProvider)+")")
	flags.BoolVar(&f.insecureSkipVerify, "insecure-skip-verify", false, "do not verify Omni's TLS certificate")
}

func (f *omniFlags) registerOperator(flags *pflag.FlagSet) {
	flags.StringVar(&f.operatorKeyFile, "omni-operator-key-file", "",
		"`file` that holds a second key, with the Operator role, for the cluster-wide patch and the labels in the Omni UI")
}

func (f *omniFlags) options() (omniconn.Options, error) {
	endpoint := strings.TrimSpace(cmp.Or(f.endpoint, os.Getenv(envEndpoint)))
	if endpoint == "" {
		return omniconn.Options{}, errors.New("no Omni endpoint: give --omni-api-endpoint, or set " + envEndpoint)
	}

	return omniconn.Options{Endpoint: endpoint, InsecureSkipVerify: f.insecureSkipVerify}, omniconn.CheckEndpoint(endpoint)
}

// loadKey returns errNoKey if none is given.
func (f *omniFlags) loadKey() (omnikey.Key, error) {
	text, from := f.key, "--omni-service-account-key"

	switch {
	case f.key != "" && f.keyFile != "":
		return omnikey.Key{}, errors.New("--omni-service-account-key and --omni-service-account-key-file are both given: leave one out")
	case f.keyFile != "":
		return omnikey.Load(f.keyFile)
	case f.key == "":
		text, from = os.Getenv(envKey), envKey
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

// provider returns the provider that --id or the key names, or else the default one.
func (f *omniFlags) provider(key omnikey.Key) (resources.Provider, error) {
	keyID, isProviderKey := key.ProviderID()
	if isProviderKey && f.id != "" && f.id != keyID {
		return "", fmt.Errorf("--id is %q, but the key is that of the provider %q: leave --id out, or use the other provider's key", f.id, keyID)
	}

	return cmp.Or(resources.Provider(f.id), resources.Provider(keyID), defaultProvider), nil
}

func (f *omniFlags) dial() (*omniconn.Conn, error) {
	opts, err := f.options()
	if err != nil {
		return nil, err
	}

	key, err := f.loadKey()
	if err != nil {
		return nil, err
	}

	return omniconn.Dial(opts, key)
}

// dialOperator returns nil if no operator key is given.
func (f *omniFlags) dialOperator() (*omniconn.Conn, error) {
	if f.operatorKeyFile == "" {
		return nil, nil //nolint:nilnil // the key is optional
	}

	opts, err := f.options()
	if err != nil {
		return nil, err
	}

	key, err := omnikey.Load(f.operatorKeyFile)
	if err != nil {
		return nil, err
	}

	if _, isProviderKey := key.ProviderID(); isProviderKey {
		return nil, fmt.Errorf("%s holds the provider key %s: "+
			"make an operator key with `omnictl serviceaccount create --use-user-role=false --role=Operator omni-kubespan`",
			f.operatorKeyFile, key.Name)
	}

	return omniconn.Dial(opts, key)
}
