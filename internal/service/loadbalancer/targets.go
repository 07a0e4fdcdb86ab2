// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package loadbalancer

// Targets says where a load balancer outside the cluster sends a Service's traffic.
type Targets int

// The kinds of target.
const (
	// TargetsUnknown is the answer for all load balancers but AWS's.
	TargetsUnknown Targets = iota
	// TargetsNodePorts means that traffic goes to the Service's node port.
	TargetsNodePorts
	// TargetsPods means that traffic goes straight to pods. An endpoint that names no pod gets none.
	TargetsPods
)

// TargetTypeAnnotation chooses AWS's targets: "instance" for node ports, or "ip" for pods.
const TargetTypeAnnotation = "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type"

const (
	aws               = "aws"
	awsTypeAnnotation = "service.beta.kubernetes.io/aws-load-balancer-type"
	// awsAutoModeClass is that of EKS Auto Mode, whose default is pods.
	awsAutoModeClass = "eks.amazonaws.com/nlb"
)

// Targets returns the targets of a Service with this class and these annotations. AWS's own words count without its preset too.
func (p Preset) Targets(class string, annotations map[string]string) Targets {
	switch targetType := annotations[TargetTypeAnnotation]; {
	case p.Name != aws && p.Name != generic.Name:
		return TargetsUnknown
	case targetType == "ip", annotations[awsTypeAnnotation] == "nlb-ip", targetType == "" && class == awsAutoModeClass:
		return TargetsPods
	case targetType == "instance", p.Name == aws:
		return TargetsNodePorts
	default:
		return TargetsUnknown
	}
}
