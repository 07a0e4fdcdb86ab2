// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build e2e && linux

// Package e2e_test sends real packets through the endpoints that the built binary announces.
//
// The test process moves into a network namespace of its own, which plays the host cluster's only node:
//
//	worker ── 198.51.100.0/24 ── node ── 10.244.0.0/24 ── VM
//	                              │
//	          kube-proxy, MetalLB (203.0.113.0/24), kube-apiserver (172.30.0.0/16), the Omni stand-in, omni-kubespan
//
// Each worker and each VM is a further namespace. Nothing leads out of them to the machine that runs the tests.
package e2e_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
)

const (
	patience = harness.Timeout
	interval = 200 * time.Millisecond

	// isolatedEnv is set in the process that has its own namespaces.
	isolatedEnv = "OMNI_KUBESPAN_E2E_ISOLATED"
)

func TestMain(m *testing.M) {
	if os.Getenv(isolatedEnv) == "" {
		code, err := restartInNewNamespaces()
		exitOn(err)
		os.Exit(code)
	}

	exitOn(prepareNamespaces())
	harness.Main(m)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		os.Exit(1)
	}
}

func prepareNamespaces() error {
	// The tests flush the firewall, so the variable alone is not trusted.
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}

	if slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 }) {
		return fmt.Errorf("this network namespace is in use: unset %s", isolatedEnv)
	}

	// Namespaces' names and wireguard-go's sockets are files. These mounts keep them private, and vanish with the process.
	for _, dir := range []string{"/run/netns", "/run/wireguard"} {
		if err = errors.Join(os.MkdirAll(dir, 0o755), syscall.Mount("tmpfs", dir, "tmpfs", 0, "")); err != nil {
			return fmt.Errorf("mount %s: %w", dir, err)
		}
	}

	return setUpNode()
}

func restartInNewNamespaces() (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New(`network namespaces need root: run 'sudo --preserve-env env "PATH=$PATH" make e2e'`)
	}

	for _, program := range []string{"ip", "nft", "conntrack", "wireguard-go", "wg", "ping"} {
		if _, err := exec.LookPath(program); err != nil {
			return 0, fmt.Errorf("%w: on Debian, install iproute2 nftables conntrack wireguard-go wireguard-tools iputils-ping", err)
		}
	}

	self, err := os.Executable()
	if err != nil {
		return 0, err
	}

	// The parent-death signal follows the thread that started the child.
	runtime.LockOSThread()

	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), isolatedEnv+"=1")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}

	if err = cmd.Run(); cmd.ProcessState == nil {
		return 0, fmt.Errorf("enter new namespaces: %w", err)
	}

	return cmd.ProcessState.ExitCode(), nil
}
