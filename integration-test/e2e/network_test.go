// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build e2e && linux

package e2e_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// ranges has an IPv4 prefix, and an IPv6 one where the kernel has IPv6.
type ranges []netip.Prefix

func newRanges(v4, v6 string) ranges {
	if !hasIPv6 {
		return ranges{netip.MustParsePrefix(v4)}
	}

	return ranges{netip.MustParsePrefix(v4), netip.MustParsePrefix(v6)}
}

// addresses returns the nth address of each family.
func (r ranges) addresses(n int) []netip.Addr {
	var addresses []netip.Addr

	for _, prefix := range r {
		address := prefix.Addr()

		for range n {
			address = address.Next()
		}

		addresses = append(addresses, address)
	}

	return addresses
}

func (r ranges) contain(address netip.Addr) bool {
	return slices.ContainsFunc(r, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
}

func (r ranges) strings() []string {
	var texts []string

	for _, prefix := range r {
		texts = append(texts, prefix.String())
	}

	return texts
}

// lan is a bridge on the node. The node has its first address.
type lan struct {
	bridge string
	ranges ranges
	// routes are all that its hosts can reach, beside the node.
	routes ranges
}

var (
	hasIPv6 = func() bool {
		_, err := os.Stat("/proc/sys/net/ipv6")

		return err == nil
	}()

	loadBalancerRanges = newRanges("203.0.113.0/24", "2001:db8:113::/64")

	// These lie outside Talos's default subnets, so a guest can use a cluster IP.
	serviceRanges = newRanges("172.30.0.0/16", "fd00:172:30::/112")

	podLAN = lan{bridge: "pods", ranges: newRanges("10.244.0.0/24", "fd00:10:244::/64"), routes: newRanges("0.0.0.0/0", "::/0")}

	// Workers have no route to the pods, which is the problem that omni-kubespan solves.
	outsideLAN = lan{bridge: "outside", ranges: newRanges("198.51.100.0/24", "2001:db8:100::/64"), routes: loadBalancerRanges}

	// lastHost numbers the hosts. No address is used twice, so a new host's flows are new to conntrack.
	lastHost atomic.Int32
)

func setUpNode() error {
	settings := map[string]string{"ipv4/ip_forward": "1", "ipv4/conf/all/send_redirects": "0", "ipv4/conf/default/send_redirects": "0"}

	if hasIPv6 {
		settings["ipv6/conf/all/disable_ipv6"] = "0"
		settings["ipv6/conf/all/forwarding"] = "1"
		settings["ipv6/conf/default/accept_dad"] = "0"
	}

	for name, value := range settings {
		if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0o644); err != nil {
			return err
		}
	}

	commands := []string{"link set lo up"}

	for i, lan := range []lan{podLAN, outsideLAN} {
		// Without an address of its own, a bridge changes it as hosts come and go.
		commands = append(commands, fmt.Sprintf("link add %s address 02:00:00:00:00:%02x up type bridge", lan.bridge, i+1))
		commands = append(commands, lan.addressCommands(lan.bridge, 1)...)
	}

	// This stands in for MetalLB's speaker, whose job is to draw the addresses' traffic to the node.
	for _, prefix := range loadBalancerRanges {
		commands = append(commands, fmt.Sprintf("route add local %s dev lo", prefix))
	}

	return ip(exec.Command("ip"), commands...)
}

func (l lan) addressCommands(device string, n int) []string {
	var commands []string

	for i, address := range l.ranges.addresses(n) {
		command := fmt.Sprintf("address add %s/%d dev %s", address, l.ranges[i].Bits(), device)
		if address.Is6() {
			command += " nodad"
		}

		commands = append(commands, command)
	}

	return commands
}

// host is a network namespace on a lan.
type host struct {
	name      string
	number    int
	addresses []netip.Addr
}

func (l lan) addHost(t *testing.T) *host {
	t.Helper()

	number := 1 + int(lastHost.Add(1))
	h := &host{name: fmt.Sprintf("%s%d", l.bridge, number), number: number, addresses: l.ranges.addresses(number)}

	require.NoError(t, ip(exec.Command("ip"),
		"netns add "+h.name,
		fmt.Sprintf("link add %s type veth peer name eth0 netns %s", h.name, h.name),
		fmt.Sprintf("link set %s master %s up", h.name, l.bridge),
	))

	t.Cleanup(func() { assert.NoError(t, ip(exec.Command("ip"), "link delete "+h.name, "netns delete "+h.name)) })

	commands := append([]string{"link set lo up", "link set eth0 up"}, l.addressCommands("eth0", number)...)

	// Neighbours too are reached through the node. A bridged reply would miss kube-proxy's translation, unless br_netfilter is loaded.
	for i, node := range l.ranges.addresses(1) {
		commands = append(commands,
			fmt.Sprintf("route delete %s", l.ranges[i]),
			fmt.Sprintf("route add %s dev eth0", node),
			fmt.Sprintf("route add %s via %s", l.routes[i], node),
		)
	}

	h.ip(t, commands...)

	return h
}

func (h *host) command(args ...string) *exec.Cmd {
	return exec.Command("ip", append([]string{"netns", "exec", h.name}, args...)...)
}

func (h *host) ip(t *testing.T, commands ...string) {
	t.Helper()

	require.NoError(t, ip(h.command("ip"), commands...))
}

func (h *host) ping(address netip.Addr, count int) (string, error) {
	return output(h.command("ping", "-n", "-c", strconv.Itoa(count), "-W", "1", address.String()))
}

// awaitReply pings until the address answers, and returns what ping then printed.
func (h *host) awaitReply(t *testing.T, address netip.Addr) (reply string) {
	t.Helper()

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var err error

		reply, err = h.ping(address, 1)
		require.NoError(t, err)
	}, patience, interval)

	return reply
}

// closeToPods has the node drop what pods send to the ranges. The next site's node is open again.
func closeToPods(t *testing.T, closed ranges) {
	t.Helper()

	script := "add table inet e2e; add chain inet e2e closed { type filter hook prerouting priority raw; }"

	for _, prefix := range closed {
		script += fmt.Sprintf("; add rule inet e2e closed iifname %s %s daddr %s drop", podLAN.bridge, nftFamily(prefix.Addr()), prefix)
	}

	_, err := output(exec.Command("nft", script))
	require.NoError(t, err)
}

func nftFamily(address netip.Addr) string {
	if address.Is6() {
		return "ip6"
	}

	return "ip"
}

// inside calls open in the host's namespace. The sockets that it opens stay there.
func inside[T any](h *host, open func() (T, error)) (T, error) {
	var result T

	done := make(chan error)

	go func() {
		// The thread is never unlocked, so it ends with this goroutine and runs nothing else in the namespace.
		runtime.LockOSThread()

		namespace, err := os.Open("/run/netns/" + h.name)
		if err == nil {
			err = errors.Join(unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET), namespace.Close())
		}

		if err == nil {
			result, err = open()
		}

		done <- err
	}()

	err := <-done

	return result, err
}

// ip has batch, which starts the ip program, run the commands.
func ip(batch *exec.Cmd, commands ...string) error {
	batch.Args = append(batch.Args, "-batch", "-")
	batch.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")

	if _, err := output(batch); err != nil {
		return fmt.Errorf("%q: %w", commands, err)
	}

	return nil
}

func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, out)
	}

	return string(out), nil
}
