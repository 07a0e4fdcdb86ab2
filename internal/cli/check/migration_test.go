// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package check

import (
	"testing"

	"github.com/siderolabs/gen/xslices"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/internal/service"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

func TestAMigratingVMHidesNoOtherVM(t *testing.T) {
	t.Parallel()

	pods := xslices.Map([]string{"virt-launcher-a-bbbbb", "virt-launcher-a-ccccc", "virt-launcher-b-bbbbb"}, func(name string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}}
	})

	_, problem := service.Backends(&corev1.Service{}, slicesOf(pods, nil))

	assert.Equal(t, resources.ReasonMultipleBackends, problem.Reason)
}
