// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package service_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestTheReasonOfAFailedCall(t *testing.T) {
	t.Parallel()

	services := corev1.Resource("services")

	for _, test := range []struct {
		err    error
		reason resources.Reason
	}{
		{nil, ""},
		{errors.New("connection refused"), resources.ReasonKubernetesUnavailable},
		{apierrors.NewUnauthorized("expired"), resources.ReasonKubernetesUnavailable},
		{apierrors.NewTooManyRequests("busy", 1), resources.ReasonKubernetesUnavailable},
		{apierrors.NewServiceUnavailable("starting"), resources.ReasonKubernetesUnavailable},
		{apierrors.NewForbidden(services, "a", errors.New("quota")), resources.ReasonServiceRejected},
	} {
		result := service.Failure(test.err)

		assert.Equal(t, test.reason, result.Problem.Reason, test.err)
		assert.False(t, result.Stop, "%v: what needs only Omni goes on", test.err)
	}

	assert.True(t, service.Failure(apierrors.NewAlreadyExists(services, "a")).Stop)
}

func TestAServiceThatIsBeingDeletedIsLookedAtAgain(t *testing.T) {
	t.Parallel()

	// Without the machine's label, no watch of ours sees it go.
	result := service.Unwritable("kubevirt", &corev1.Service{ObjectMeta: metav1.ObjectMeta{
		Labels: map[string]string{resources.LabelOwner: "kubevirt"}, DeletionTimestamp: new(metav1.Now()),
	}})

	assert.Equal(t, resources.ReasonServiceTerminating, result.Problem.Reason)
	assert.Positive(t, result.Recheck)
}
