// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/omni/client/pkg/omni/resources/system"

	"github.com/omni-kubespan/omni-kubespan/internal/testing/guests"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/kubeserver/process"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const (
	provider resources.Provider = "kubevirt"

	configFile      = "config.yaml"
	providerKeyFile = "provider.key"
	operatorKeyFile = "operator.key"
	logFile         = "omni-kubespan.log"
)

// stage is all that runs during the demo.
type stage struct {
	kube       *kubeserver.Server
	omni       *sandbox.Omni
	controller *process.Process
	talos      *guests.Guests

	dir, binary, omnictl string
	operatorKey          sandbox.Key

	closers []func() error
}

func (s *stage) start(ctx context.Context, binary string) (err error) {
	if s.binary, err = filepath.Abs(binary); err != nil {
		return err
	}

	if s.omnictl, err = process.Find("omnictl"); err != nil {
		return err
	}

	if s.dir, err = os.MkdirTemp("", "omni-kubespan-demo-"); err != nil {
		return err
	}

	s.closers = append(s.closers, func() error { return os.RemoveAll(s.dir) })

	// Clear of the guest's subnets, as the pods' addresses are.
	if s.kube, err = kubeserver.Start(ctx, kubeserver.Options{ServiceRanges: []netip.Prefix{netip.MustParsePrefix("10.43.0.0/16")}}); err != nil {
		return err
	}

	s.closers = append(s.closers, s.kube.Stop)
	s.onClose(playHostCluster(ctx, s.kube.Client()))

	providerKey, err := s.startOmni(ctx)
	if err != nil {
		return err
	}

	for name, content := range map[string]string{configFile: config, providerKeyFile: providerKey.Encoded, operatorKeyFile: s.operatorKey.Encoded} {
		if err = os.WriteFile(s.path(name), []byte(content), 0o600); err != nil {
			return err
		}
	}

	if s.controller, err = process.Start(s.command(context.WithoutCancel(ctx), providerKey, "run", "--config", configFile), s.path(logFile)); err != nil {
		return err
	}

	s.onClose(s.controller.Stop)

	return nil
}

// startOmni starts the stand-in and its VM provider, and returns the provider's key.
func (s *stage) startOmni(ctx context.Context) (key sandbox.Key, err error) {
	if err = provider.Register(); err != nil {
		return key, err
	}

	if s.omni, err = sandbox.Start(ctx, sandbox.Options{}); err != nil {
		return key, err
	}

	s.onClose(s.omni.Close)

	// omnictl warns if the server's version is not its own.
	if _, err = safe.StateUpdateWithConflicts(ctx, s.omni.State(), system.NewSysVersion(system.SysVersionID).Metadata(), func(version *system.SysVersion) error {
		version.TypedSpec().Value.BackendVersion = "v1.8.0"

		return nil
	}); err != nil {
		return key, err
	}

	if s.operatorKey, err = s.omni.NewKey(ctx, "you", sandbox.RoleOperator, 0); err != nil {
		return key, err
	}

	if key, err = s.omni.NewKey(ctx, string(provider), sandbox.RoleInfraProvider, 0); err != nil {
		return key, err
	}

	vms, err := sandbox.StartProvider(ctx, s.omni.Endpoint(), key, nil)
	if err != nil {
		return key, err
	}

	s.onClose(vms.Close)

	return key, nil
}

// command runs the binary with nothing of the user's environment, so that it cannot find their own Omni or cluster.
func (s *stage) command(ctx context.Context, key sandbox.Key, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.binary, args...)
	cmd.Dir = s.dir
	cmd.Env = []string{
		"HOME=" + s.dir,
		"PATH=" + filepath.Dir(s.omnictl),
		"KUBECONFIG=" + s.kube.Kubeconfig(),
		"OMNI_ENDPOINT=" + s.omni.Endpoint(),
		"OMNI_SERVICE_ACCOUNT_KEY=" + key.Encoded,
	}

	return cmd
}

func (s *stage) path(name string) string { return filepath.Join(s.dir, name) }

func (s *stage) onClose(stop func()) {
	s.closers = append(s.closers, func() error {
		stop()

		return nil
	})
}

func (s *stage) close() (err error) {
	for _, stop := range slices.Backward(s.closers) {
		err = errors.Join(err, stop())
	}

	return err
}

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
