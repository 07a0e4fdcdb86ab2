// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/siderolabs/gen/xslices"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

// enums holds the values of each type that has a fixed set of them.
var enums = map[reflect.Type][]string{
	reflect.TypeFor[resources.PoolType]():      words(resources.PoolLoadBalancer, resources.PoolNodePort, resources.PoolStatic, resources.PoolExternal),
	reflect.TypeFor[resources.Share]():         words(resources.ShareNone, resources.SharePool, resources.ShareMachineSet),
	reflect.TypeFor[resources.TrafficPolicy](): words(resources.TrafficPolicyCluster, resources.TrafficPolicyLocal),
	reflect.TypeFor[resources.IPFamily]():      words(resources.IPv4, resources.IPv6),
	reflect.TypeFor[resources.EndpointsMode](): words(resources.EndpointsStable, resources.EndpointsAll),
	reflect.TypeFor[Enable]():                  words(EnableAuto, EnableLegacy, EnableDocument, EnableNever),
	reflect.TypeFor[Running]():                 words(RunningKeep, RunningFollow),
}

func words[T ~string](values ...T) []string {
	return xslices.Map(values, func(value T) string { return string(value) })
}

// parser turns text into a value that converts to the field's type.
type parser func(text string) (any, error)

func untyped[T any](parse func(string) (T, error)) parser {
	return func(text string) (any, error) { return parse(text) }
}

// parsers has the types that are written as a single value, other than plain strings.
var parsers = map[reflect.Type]parser{
	reflect.TypeFor[PortRange]():     untyped(parsePortRange),
	reflect.TypeFor[netip.Addr]():    untyped(parseAddr),
	reflect.TypeFor[netip.Prefix]():  untyped(parsePrefix),
	reflect.TypeFor[uint16]():        untyped(parseNumber),
	reflect.TypeFor[uint32]():        untyped(parseNumber),
	reflect.TypeFor[time.Duration](): untyped(parsePause),
	reflect.TypeFor[Interval]():      untyped(parseInterval),
	reflect.TypeFor[bool]():          untyped(parseBool),
	reflect.TypeFor[Host]():          func(text string) (any, error) { return canonicalHost(text), nil },
}

// A word processor turns the hyphen into a dash.
var portRange = regexp.MustCompile(`^(\d+)(?:\s*[-\x{2010}-\x{2014}\x{2212}]\s*(\d+))?$`)

func parsePortRange(text string) (PortRange, error) {
	match := portRange.FindStringSubmatch(text)
	if match == nil {
		return PortRange{}, fmt.Errorf("%s is neither a port nor a range; write it as in 52000 or 52000-52999", quote(text))
	}

	first, firstErr := parseNumber(match[1])
	last, lastErr := parseNumber(cmp.Or(match[2], match[1]))

	if firstErr != nil || lastErr != nil {
		return PortRange{}, fmt.Errorf("%s is out of range; use ports from 1 to 65535", quote(text))
	}

	ports := PortRange{First: first, Last: last}

	return ports, ports.check()
}

func (r PortRange) check() error {
	switch {
	case r.IsZero():
		return nil
	case r.First == 0 || r.Last == 0:
		return errors.New("there is no port 0; use ports from 1 to 65535")
	case r.First > r.Last:
		return fmt.Errorf("%s runs backwards; write %d-%d", r, r.Last, r.First)
	default:
		return nil
	}
}

// parseNumber reads a port or an MTU. Zero is refused, since it would read as a field left out.
func parseNumber(text string) (uint16, error) {
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number == 0 {
		return 0, fmt.Errorf("%s is not a whole number from 1 to 65535; write one, or leave the field out", quote(text))
	}

	return uint16(number), nil
}

func parseInterval(text string) (Interval, error) {
	if text == "never" {
		return Never, nil
	}

	interval, err := time.ParseDuration(text)
	if err != nil || interval <= 0 {
		return 0, fmt.Errorf("%s is not an interval; write one such as 30s or 5m, or never", quote(text))
	}

	return Interval(interval), nil
}

// parsePause refuses zero, which would read as a field left out.
func parsePause(text string) (time.Duration, error) {
	pause, err := time.ParseDuration(text)

	switch {
	case err != nil:
		return 0, fmt.Errorf("%s is not a duration; write a number with the unit s, m or h, as in 90s, 6m or 1h30m", quote(text))
	case pause <= 0:
		return 0, fmt.Errorf("%s is no wait at all; write one such as 6m, or leave this out to wait as long as peers may need", quote(text))
	default:
		return pause, nil
	}
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	default:
		return false, fmt.Errorf("%s is not a truth value; write true or false", quote(text))
	}
}

func parseAddr(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if err != nil {
		return addr, fmt.Errorf("%s is not an IP address; write one with no port or mask, several as [a, b], and a host name under advertise", quote(text))
	}

	return addr, nil
}

func parsePrefix(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}

	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, fmt.Errorf("%s is not a network; write it as in 192.0.2.0/24, and several as [a, b]", quote(text))
	}

	return prefix, nil
}
