// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package kubeconfig reads a kubeconfig as kubectl does, and says what is wrong with one that cannot work.
package kubeconfig

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"slices"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubectl's auth providers, such as oidc
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// maxSize has room for thousands of clusters.
const maxSize = 16 << 20

// Load returns the way to the cluster of a context, or of the current one if the name is empty.
func Load(rules *clientcmd.ClientConfigLoadingRules, contextName string) (*rest.Config, error) {
	files := rules.GetLoadingPrecedence()

	loaded, access, err := read(rules)
	if err != nil {
		return nil, fmt.Errorf("failed to read the kubeconfig: %w", err)
	}

	name, contexts := cmp.Or(contextName, loaded.CurrentContext), slices.Sorted(maps.Keys(loaded.Contexts))

	switch {
	case len(contexts) == 0:
		return nil, fmt.Errorf("the kubeconfig %s is missing or has no current context: check --kubeconfig-file and KUBECONFIG", files)
	case name == "":
		return nil, fmt.Errorf("the kubeconfig %s has no current context: give --kube-context one of %q", files, contexts)
	case loaded.Contexts[name] == nil:
		return nil, fmt.Errorf("the kubeconfig %s has no context %q: give --kube-context one of %q", files, name, contexts)
	}

	config, err := clientcmd.NewNonInteractiveClientConfig(*loaded, name, &clientcmd.ConfigOverrides{}, access).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("the context %q of the kubeconfig %s names no cluster that has a server: correct it, or give --kube-context another", name, files)
	}

	if err != nil {
		return nil, fmt.Errorf("the context %q of the kubeconfig %s cannot be used: %w", name, files, err)
	}

	if plugin := config.ExecProvider; plugin != nil {
		if _, err = exec.LookPath(plugin.Command); err != nil {
			return nil, fmt.Errorf("the kubeconfig gets its credentials from a plugin that cannot be run: %w. %s", err,
				cmp.Or(plugin.InstallHint, "Install it, or use a kubeconfig with a token or a certificate."))
		}
	}

	config.AuthConfigPersister = bestEffort{config.AuthConfigPersister}

	return config, nil
}

// read returns the merged files, and the way to write to them if there is one.
func read(rules *clientcmd.ClientConfigLoadingRules) (*api.Config, clientcmd.ConfigAccess, error) {
	files := rules.GetLoadingPrecedence()

	if info, err := os.Stat(files[0]); err == nil && len(files) == 1 && info.Mode()&fs.ModeNamedPipe != 0 {
		loaded, err := readPipe(files[0])

		return loaded, nil, err
	}

	for _, path := range files {
		if err := CheckSize(path); err != nil {
			return nil, nil, err
		}
	}

	loaded, err := rules.Load()

	return loaded, rules, err
}

func readPipe(path string) (*api.Config, error) {
	pipe, err := os.Open(path)
	if err != nil {
		return nil, err
	}

	defer pipe.Close() //nolint:errcheck // it was only read

	data, err := io.ReadAll(io.LimitReader(pipe, maxSize+1))
	if err != nil {
		return nil, err
	}

	if len(data) > maxSize {
		return nil, tooLarge(path)
	}

	return clientcmd.Load(data)
}

// CheckSize refuses a file that would fill the memory of a library that reads it whole. Other faults are left to that library.
func CheckSize(path string) error {
	if info, err := os.Stat(path); err == nil && (info.Size() > maxSize || info.Mode()&fs.ModeDevice != 0 && path != os.DevNull) {
		return tooLarge(path)
	}

	return nil
}

func tooLarge(path string) error {
	return fmt.Errorf("%s is a device, or larger than the limit of %d MiB: check that it is the right file", path, maxSize>>20)
}

// bestEffort saves refreshed tokens where it can. Those of a pipe or a mounted Secret live in memory only.
type bestEffort struct {
	file rest.AuthProviderConfigPersister
}

func (b bestEffort) Persist(tokens map[string]string) error {
	if b.file != nil {
		b.file.Persist(tokens) //nolint:errcheck // client-go would throw the new tokens away
	}

	return nil
}
