// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package talosconfig

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// CertSANs are the addresses and host names that a patch adds to the certificate of the Kubernetes API server.
type CertSANs []string

// HasLegacyAPIServer reports whether a config that was generated for this version has cluster.apiServer.
// From 1.14 on it has a KubeAPIServerConfig document instead, and a config with both is invalid.
// An upgrade changes nothing: Omni goes on generating a cluster's configs for the version that it was created with.
func (v Version) HasLegacyAPIServer() bool {
	return v.CanAnnounce() && !LastWithLegacyAPIServer().Before(v)
}

// LastWithLegacyAPIServer returns the last version whose generated configs have cluster.apiServer.
func LastWithLegacyAPIServer() Version {
	return Version{Major: 1, Minor: 13}
}

const apiServerKind = "KubeAPIServerConfig"

type legacyAPIServer struct {
	CertSANs CertSANs `yaml:"certSANs"`
}

// Encode returns the patch as YAML, or an error if Omni or that version of Talos might refuse it.
func (names CertSANs) Encode(version Version) ([]byte, error) {
	if !version.HasLegacyAPIServer() {
		return nil, fmt.Errorf("cluster.apiServer is not known to be safe on Talos %s", version)
	}

	if len(names) == 0 {
		return nil, errors.New("the patch is empty")
	}

	for _, name := range names {
		if !IsCertSAN(name) {
			return nil, fmt.Errorf("%q is neither an IP address nor a host name", name)
		}
	}

	return checked([]byte(names.Legacy()))
}

// IsCertSAN reports whether a certificate can have the name. Talos takes any text, and then fails to issue the certificate.
func IsCertSAN(name string) bool {
	if addr, err := netip.ParseAddr(name); err == nil {
		return addr.Zone() == ""
	}

	return len(validation.IsDNS1123Subdomain(strings.ToLower(name))) == 0
}

// Legacy returns the patch for a cluster that was created before Talos 1.14, to be shown to a person.
func (names CertSANs) Legacy() string {
	return string(encode(map[string]map[string]legacyAPIServer{"cluster": {"apiServer": {names}}}))
}

// Document returns the patch for a cluster that was created on Talos 1.14 or later, to be shown to a person.
// Our machinery does not know this document and cannot validate it, so it is never written.
func (names CertSANs) Document() string {
	return string(encode(struct {
		APIVersion string   `yaml:"apiVersion"`
		Kind       string   `yaml:"kind"`
		Names      CertSANs `yaml:"certExtraSANs"`
	}{"v1alpha1", apiServerKind, names}))
}

// Matches reports whether stored data says exactly what Encode would, in any layout.
func (names CertSANs) Matches(data []byte) bool {
	return sameMeaning([]byte(names.Legacy()), data)
}

// DecodeCertSANs reads back a patch of ours. It returns none for one that somebody has made unreadable.
func DecodeCertSANs(data []byte) CertSANs {
	found, err := read(data)
	if err != nil {
		return nil
	}

	return found.certSANs
}

// IsEmpty reports whether there is no name.
func (names CertSANs) IsEmpty() bool {
	return len(names) == 0
}
