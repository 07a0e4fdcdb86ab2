// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/omni-kubespan/omni-kubespan/internal/cli/flags"
	"github.com/omni-kubespan/omni-kubespan/internal/cli/gateway"
)

type gatewayFlags struct {
	context  flags.Context
	log      flags.Log
	listen   string
	certFile string
	keyFile  string
	ids      []string
	omni     gateway.Upstream
}

func newGatewayCommand() *cobra.Command {
	var f gatewayFlags

	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Serve Omni's API with our resource types added, for an omnictl context",
		Long: `Serve Omni's API with our resource types added, so that an omnictl context that points here knows them.

The gateway holds no key. Each call reaches Omni under its caller's signature, and Omni decides what it may do.`,
		Example: `  omni-kubespan gateway --omni-api-endpoint https://omni.example.com
  OMNI_ENDPOINT=grpc://127.0.0.1:8070 omnictl get kubespanexposures`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context()) },
	}

	set := cmd.Flags()

	set.StringVar(&f.omni.URL, "omni-api-endpoint", "", "Omni's `URL` (default $"+flags.EnvEndpoint+", else that of the omnictl context)")
	set.BoolVar(&f.omni.InsecureSkipVerify, "insecure-skip-verify", false, "do not verify Omni's TLS certificate")
	set.StringSliceVar(&f.ids, "id", nil, "infra provider `ID`, repeatable (default: those that each caller can see)")
	set.StringVar(&f.listen, "listen", "127.0.0.1:8070", "`host:port` to serve on; off loopback it needs TLS")
	set.StringVar(&f.certFile, "tls-cert-file", "", "PEM `file` with the gateway's certificate")
	set.StringVar(&f.keyFile, "tls-key-file", "", "PEM `file` with the certificate's key")
	f.context.Register(set)
	f.log.Register(set)

	return cmd
}

func (f *gatewayFlags) run(ctx context.Context) error {
	logger, err := f.log.Logger()
	if err != nil {
		return err
	}

	options := gateway.Options{Listen: f.listen, Omni: f.omni, Providers: providersOf(f.ids), Logger: logger}

	if options.TLS, err = f.tlsConfig(); err != nil {
		return err
	}

	if options.Omni.URL = cmp.Or(f.omni.URL, flags.EndpointFromEnv()); options.Omni.URL == "" {
		omnictl, err := f.context.Load()
		if err != nil {
			return fmt.Errorf("no Omni endpoint: give --omni-api-endpoint, or set %s, or set up omnictl (%w)", flags.EnvEndpoint, err)
		}

		options.Omni.URL = omnictl.URL
	}

	gw, err := gateway.Listen(ctx, options)
	if err != nil {
		return err
	}

	logger.Info("listening", zap.String("url", gw.URL()), zap.String("omni", options.Omni.URL))

	return gw.Serve(ctx)
}

func (f *gatewayFlags) tlsConfig() (*tls.Config, error) {
	if f.certFile == "" && f.keyFile == "" {
		return nil, nil //nolint:nilnil // plain text
	}

	if f.certFile == "" || f.keyFile == "" {
		return nil, errors.New("--tls-cert-file and --tls-key-file go together: give both")
	}

	load := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		certificate, err := tls.LoadX509KeyPair(f.certFile, f.keyFile)
		if err != nil {
			return nil, fmt.Errorf("failed to load --tls-cert-file and --tls-key-file: %w", err)
		}

		return &certificate, nil
	}

	// Read now to fail early, and again for each connection so that a renewed certificate needs no restart.
	_, err := load(nil)

	return &tls.Config{GetCertificate: load, MinVersion: tls.VersionTLS12}, err
}
