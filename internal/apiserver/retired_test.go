// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package apiserver

import (
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/omni-kubespan/omni-kubespan/config"
	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnistate"
	"github.com/omni-kubespan/omni-kubespan/internal/patchrequest"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestPatchesKeepRetiredNames(t *testing.T) {
	t.Parallel()

	// Each letter is a name. A pass gives those that are needed, and what the patch has after it.
	for name, test := range map[string]struct {
		passes          string
		cfg             config.KubeSpan
		losesStatus     bool
		retiredAtTheEnd string
	}{
		"a flap":                         {passes: "a:a b:ba a:ba b:ba a:ba", retiredAtTheEnd: "b"},
		"the oldest goes for a new one":  {passes: "a:a b:ba c:cba d:dcba e:edcba f:fedcb", retiredAtTheEnd: "edcb"},
		"also without the status":        {passes: "f:f e:ef d:def c:cdef b:bcdef a:abcde", retiredAtTheEnd: "bcde", losesStatus: true},
		"one that came back is not old":  {passes: "a:a b:ba c:cba d:dcba e:edcba a:edcba f:faedc", retiredAtTheEnd: "aedc"},
		"none goes for its age alone":    {passes: "abcdef:abcdef a:abcdef a:abcdef", retiredAtTheEnd: "bcdef"},
		"no name is known":               {passes: "a:a b:ba :ba", retiredAtTheEnd: "a"},
		"none is kept where that is off": {passes: "a:a b:b ab:ab a:a", cfg: config.KubeSpan{KeepRetired: new(false)}},
	} {
		st := state.WrapCore(namespaced.NewState(inmem.Build))
		seen := observedSet("prod-control-planes", "v1.12.0")

		var done certificates

		patch := func(needed []string) string {
			done = patchCertificates(t.Context(), test.cfg, seen, patchrequest.NewKeeper(st, provider), Addresses{Hosts: needed, Names: needed}, nil)
			last := &seen.members[len(seen.members)-1]

			var err error

			last.patch, err = omnistate.Find(t.Context(), st, infra.NewConfigPatchRequest(provider.APIServerPatchID(last.RequestID)))
			require.NoError(t, err)

			if !test.losesStatus {
				seen = seen.withStatus(resources.APIServerEndpointSpec{CertificateNames: needed, RetiredNames: done.retired})
			}

			return strings.Join(patchedNames(seen, *last), "")
		}

		var needed, want string

		for pass := range strings.FieldsSeq(test.passes) {
			needed, want, _ = strings.Cut(pass, ":")

			assert.Equal(t, want, patch(strings.Split(needed, "")), "%s: %s", name, pass)
		}

		assert.Equal(t, test.retiredAtTheEnd, strings.Join(done.retired, ""), name)

		if needed != "" {
			added := observedSet(seen.set, "v1.12.0").members[0]
			added.RequestID = "b"
			seen.members = append(seen.members, added)

			assert.ElementsMatch(t, []byte(want), []byte(patch(strings.Split(needed, ""))), "%s: a new machine", name)
		}
	}
}
