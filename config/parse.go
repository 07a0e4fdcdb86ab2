// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

// Load reads a configuration file as Parse does. Each line of its error starts with file:line.
func Load(path string) (Config, error) {
	return load(path, false)
}

// Reload is Load for a process that has a configuration already. It refuses a file that says nothing, which is how one looks while it is written.
func Reload(path string) (Config, error) {
	// A pipe has been read to its end, or would block.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return Config{}, fmt.Errorf("%s: is not a regular file, so it cannot be read again; name one, and restart", path)
	}

	return load(path, true)
}

func load(path string, refuseEmpty bool) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("reading the config file: %w", err)
	}

	defer file.Close() //nolint:errcheck // it was only read

	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return Config{}, fmt.Errorf("reading the config file: %w", err)
	}

	return parse(path, data, refuseEmpty)
}

// Parse decodes a configuration, fills in its defaults and validates it. The error has a line for each problem, with its cause and cure.
func Parse(data []byte) (Config, error) {
	return parse("", data, false)
}

func parse(file string, data []byte, refuseEmpty bool) (Config, error) {
	var config Config

	d := newDecoder(file)

	if root := d.document(data); root != nil {
		d.decode(root, "", reflect.ValueOf(&config).Elem())
	} else if refuseEmpty && d.err() == nil {
		d.addAt(0, "", "is empty, as if it were still being written; if you mean the defaults, write {}")
	}

	for name, pool := range config.Pools {
		pool.LoadBalancer = spelledAs(pool.LoadBalancer, loadbalancer.Names())
		config.Pools[name] = pool
	}

	if at := kubeSpanField.key("hideLocalEndpoints"); d.lines[at] != 0 && !d.isUnreadable(at) && !config.KubeSpan.HideLocalEndpoints {
		if config.KubeSpan.Endpoints = cmp.Or(config.KubeSpan.Endpoints, resources.EndpointsAll); config.KubeSpan.Endpoints == resources.EndpointsStable {
			d.contradictsEndpoints(config.KubeSpan)
		}
	}

	config = config.WithDefaults()
	d.checkConfig(config)

	if err := d.err(); err != nil {
		return Config{}, err
	}

	return config, nil
}

// ParseProviderData reads the `kubespan` key of a machine request's provider data. The other keys are the provider's, and are ignored.
func ParseProviderData(data string) (ProviderData, error) {
	const key = "kubespan"

	var parsed ProviderData

	if !strings.Contains(strings.ToLower(data), key) {
		return parsed, nil
	}

	d := newDecoder("")
	d.fromForm = true

	if root := d.document([]byte(data)); root != nil {
		ours := func(name string) (string, bool) { return key, strings.EqualFold(name, key) }

		for _, entry := range d.entries(root, "", ours) {
			if entry.value.Kind == yaml.ScalarNode && !isNull(entry.value) {
				d.refuse(entry.value, key, "must have fields; write kubespan: {expose: true} or kubespan: {expose: false}")

				continue
			}

			d.decode(entry.value, key, reflect.ValueOf(&parsed).Elem())
		}
	}

	if err := d.err(); err != nil {
		return ProviderData{}, err
	}

	if parsed.Expose == nil && (parsed.Pool != "" || !parsed.Ports.IsZero()) {
		parsed.Expose = new(true)
	}

	return parsed, nil
}
