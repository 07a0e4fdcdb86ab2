// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package installation

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestObjection(t *testing.T) {
	t.Parallel()

	const (
		serves = resources.Reason("")
		waits  = resources.ReasonOtherInstallation
		wrong  = resources.ReasonOtherHost
	)

	var (
		home, unknown = Place{Host: "a", Namespace: "vms"}, Place{Namespace: "vms"}
		mistyped      = Place{Host: "a", Namespace: "mvs"}
		abroad        = Place{Host: "b", Namespace: "vms"}

		live  = []Service{{Namespace: "vms", Name: "one", Live: true}}
		idle  = []Service{{Namespace: "vms", Name: "one"}}
		found = []Service{live[0], {Namespace: "vms", Name: "two", Found: true}}
		both  = []Service{live[0], {Namespace: "mvs", Name: "two", Live: true}}
	)

	for name, test := range map[string]struct {
		stored   *Place
		here     Place
		takeOver string
		want     resources.Reason
		services []Service
		down     bool
	}{
		"a replica":                               {stored: &home, here: home, services: live, want: serves},
		"a second namespace":                      {stored: &home, here: mistyped, services: live, want: waits},
		"a second namespace, with no machine":     {stored: &home, here: mistyped, want: waits},
		"a second namespace, the first down":      {stored: &home, here: mistyped, services: live, down: true, want: serves},
		"a corrected namespace":                   {stored: &mistyped, here: home, services: live, want: serves},
		"two namespaces with machines":            {stored: &mistyped, here: home, services: both, want: waits},
		"a second without Kubernetes":             {stored: &home, services: live, want: waits},
		"another host":                            {stored: &home, here: abroad, services: idle, down: true, want: wrong},
		"another host, with no Service":           {stored: &home, here: abroad, want: waits},
		"another host, no Service, first down":    {stored: &home, here: abroad, down: true, want: serves},
		"a move that is meant":                    {stored: &home, here: abroad, services: live, takeOver: "first", want: serves},
		"a flag left from an earlier move":        {stored: &home, here: abroad, services: live, takeOver: "earlier", want: wrong},
		"an upgrade":                              {here: home, services: found, want: serves},
		"an upgrade on another host":              {here: abroad, services: live, want: wrong},
		"an upgrade with a move that is meant":    {here: abroad, services: live, takeOver: unrecorded, want: serves},
		"an upgrade with no live machine":         {here: abroad, services: idle, want: serves},
		"an upgrade with another namespace":       {here: mistyped, services: live, want: serves},
		"a host that does not tell":               {stored: &home, here: unknown, services: found, want: serves},
		"another host that does not tell":         {stored: &home, here: unknown, services: live, want: wrong},
		"a flag left from the move at an upgrade": {stored: &unknown, here: abroad, services: live, takeOver: unrecorded, want: wrong},
	} {
		seen := Observed{Now: time.Now(), Here: test.here, TakeOverFrom: test.takeOver, Services: test.services}

		if test.stored != nil {
			seen.Status = resources.NewControllerStatus(provider)
			*seen.Status.TypedSpec() = resources.ControllerStatusSpec{Installation: "first", Host: test.stored.Host, Namespace: test.stored.Namespace}
		}

		if test.down {
			seen.Now = seen.Now.Add(time.Hour)
		}

		assert.Equal(t, test.want, seen.Objection().Reason, name)
	}
}
