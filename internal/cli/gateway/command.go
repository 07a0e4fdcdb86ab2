// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package gateway is the command that serves Omni's API with our resource types added.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/gateway"
)

type command struct {
	context  flags.Context
	log      flags.Log
	certFile string
	keyFile  string
	ids      []string
	options  gateway.Options
}

// Command returns `gateway`.
func Command() *cobra.Command {
	var c command

	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Serve Omni's API with our resource types added, for an omnictl context",
		Long: `Serve Omni's API with our resource types added, so that an omnictl context that points here knows them.

The gateway holds no key. Each call reaches Omni under its caller's signature, and Omni decides what it may do.`,
		Example: `  omni-kubespan gateway --omni-api-endpoint https://omni.example.com
  OMNI_ENDPOINT=grpc://127.0.0.1:8070 omnictl get kubespanexposures`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}

	set := cmd.Flags()

	set.StringVar(&c.options.Omni.Endpoint, "omni-api-endpoint", "", "Omni's `URL` (default $"+flags.EnvEndpoint+", else that of the omnictl context)")
	set.BoolVar(&c.options.Omni.InsecureSkipVerify, "insecure-skip-verify", false, "do not verify Omni's TLS certificate")
	set.StringSliceVar(&c.ids, "id", nil, "infra provider `ID`, repeatable (default: those that each caller can see)")
	set.StringVar(&c.options.Listen, "listen", "127.0.0.1:8070", "`host:port` to serve on; off loopback it needs TLS")
	set.StringVar(&c.certFile, "tls-cert-file", "", "PEM `file` with the gateway's certificate")
	set.StringVar(&c.keyFile, "tls-key-file", "", "PEM `file` with the certificate's key")
	c.context.Register(set)
	c.log.Register(set)

	return cmd
}

func (c *command) run(ctx context.Context) error {
	logger, err := c.log.Logger(ctx)
	if err != nil {
		return err
	}

	options := c.options
	options.Providers, options.Logger = flags.Providers(c.ids), logger

	if options.TLS, err = c.tlsConfig(); err != nil {
		return err
	}

	if options.Omni.Endpoint = cmp.Or(options.Omni.Endpoint, flags.EndpointFromEnv()); options.Omni.Endpoint == "" {
		omnictl, err := c.context.Load()
		if err != nil {
			return fmt.Errorf("no Omni endpoint: give --omni-api-endpoint, or set %s, or set up omnictl (%w)", flags.EnvEndpoint, err)
		}

		options.Omni.Endpoint = omnictl.URL
	}

	gw, err := gateway.Listen(ctx, options)
	if err != nil {
		return err
	}

	logger.Info("listening", zap.String("url", gw.URL()), zap.String("omni", options.Omni.Endpoint))

	return gw.Serve(ctx)
}

func (c *command) tlsConfig() (*tls.Config, error) {
	if c.certFile == "" && c.keyFile == "" {
		return nil, nil //nolint:nilnil // plain text
	}

	if c.certFile == "" || c.keyFile == "" {
		return nil, errors.New("--tls-cert-file and --tls-key-file go together: give both")
	}

	load := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		certificate, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
		if err != nil {
			return nil, fmt.Errorf("failed to load --tls-cert-file and --tls-key-file: %w", err)
		}

		return &certificate, nil
	}

	// Read now to fail early, and again for each connection so that a renewed certificate needs no restart.
	_, err := load(nil)

	return &tls.Config{GetCertificate: load, MinVersion: tls.VersionTLS12}, err
}
