// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package sandbox

import (
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/siderolabs/omni/client/pkg/omni/resources"
	"github.com/siderolabs/omni/client/pkg/omni/resources/auth"
	"github.com/siderolabs/omni/client/pkg/omni/resources/infra"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/siderolabs/omni/client/pkg/omni/resources/siderolink"
	"github.com/siderolabs/omni/client/pkg/omni/resources/system"
	"github.com/siderolabs/omni/client/pkg/omni/resources/virtual"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// rule names the weakest role that may read a type, and the weakest that may write it, if any.
type rule struct {
	read, write Role
}

var (
	anyKeyReads    = rule{read: RoleInfraProvider}
	readerReads    = rule{read: RoleReader}
	operatorWrites = rule{read: RoleReader, write: RoleOperator}
)

// rules covers the types outside the providers' namespaces that this project or omnictl touches. The rest are refused.
var rules = map[resource.Type]rule{
	auth.AuthConfigType:             anyKeyReads,
	meta.NamespaceType:              anyKeyReads,
	meta.ResourceDefinitionType:     anyKeyReads,
	omni.FeaturesConfigType:         anyKeyReads,
	omni.MachineType:                anyKeyReads,
	omni.NotificationType:           anyKeyReads,
	omni.TalosVersionType:           anyKeyReads,
	siderolink.APIConfigType:        anyKeyReads,
	siderolink.ConnectionParamsType: anyKeyReads,
	system.SysVersionType:           anyKeyReads,
	virtual.CurrentUserType:         anyKeyReads,

	omni.ClusterConfigVersionType:         readerReads,
	omni.ClusterMachineConfigPatchesType:  readerReads,
	omni.ClusterMachineConfigStatusType:   readerReads,
	omni.ClusterMachineIdentityType:       readerReads,
	omni.ClusterMachineStatusType:         readerReads,
	omni.ClusterMachineType:               readerReads,
	omni.ClusterStatusType:                readerReads,
	omni.MachinePendingUpdatesType:        readerReads,
	omni.MachineSetStatusType:             readerReads,
	omni.MachineStatusType:                readerReads,
	omni.RedactedClusterMachineConfigType: readerReads,

	omni.ClusterType:                 operatorWrites,
	omni.ConfigPatchType:             operatorWrites,
	omni.ExtensionsConfigurationType: operatorWrites,
	omni.KernelArgsType:              operatorWrites,
	omni.MachineClassType:            operatorWrites,
	omni.MachineLabelsType:           operatorWrites,
	omni.MachineRequestSetType:       operatorWrites,
	omni.MachineSetNodeType:          operatorWrites,
	omni.MachineSetType:              operatorWrites,

	// Omni v1.6.6 lacks this type, which the template commands of our omnictl list.
	omni.KubernetesManifestGroupType: operatorWrites,
}

// sharedTypes are those of the namespaces that all providers share, and whether a provider may write more than their finalizers.
var sharedTypes = map[resource.Type]bool{
	infra.ConfigPatchRequestType:        true,
	infra.InfraMachineStatusType:        true,
	infra.InfraProviderHealthStatusType: true,
	infra.InfraProviderStatusType:       true,
	infra.MachineRequestStatusType:      true,

	infra.InfraMachineType:            false,
	infra.MachineRegistrationType:     false,
	infra.MachineRequestType:          false,
	infra.ProviderType:                false,
	siderolink.ProviderJoinConfigType: false,
}

func (r Role) atLeast(other Role) bool {
	order := []Role{RoleInfraProvider, RoleReader, RoleOperator, RoleAdmin}

	return other != "" && slices.Index(order, r) >= slices.Index(order, other)
}

// scope narrows an allowed call.
type scope struct {
	// provider, if set, is the ID that resources must be labeled with to exist for the caller, and that its writes are stamped with.
	provider       string
	finalizersOnly bool
}

func (s scope) sees(labels map[string]string) bool {
	return s.provider == "" || labels[omni.LabelInfraProviderID] == s.provider
}

func authorize(caller Key, call Call) (scope, error) {
	_, shared := sharedTypes[call.Type]
	ofProviders := shared || strings.HasPrefix(call.Namespace, resources.InfraProviderSpecificNamespacePrefix)

	if ofProviders && caller.Role == RoleInfraProvider {
		return authorizeProvider(caller, call)
	}

	needs := rules[call.Type]
	if ofProviders {
		needs = readerReads
	}

	weakest := needs.read
	if call.IsWrite() {
		weakest = needs.write
	}

	if !caller.Role.atLeast(weakest) {
		return scope{}, denied(caller, call)
	}

	return scope{}, nil
}

func authorizeProvider(caller Key, call Call) (scope, error) {
	id := caller.ProviderID()

	switch call.Namespace {
	case resources.InfraProviderSpecificNamespacePrefix + id:
		if suffix := "." + id + ".infraprovider.sidero.dev"; !strings.HasSuffix(call.Type, suffix) {
			return scope{}, status.Errorf(codes.InvalidArgument, "type %q does not end in %q", call.Type, suffix)
		}

		return scope{}, nil
	case resources.InfraProviderNamespace, resources.InfraProviderEphemeralNamespace:
		if (call.Verb == Get || call.Verb == List) && slices.Contains(cachedTypes, call.Type) {
			return scope{}, nil
		}

		writable := sharedTypes[call.Type]
		if !writable && call.IsWrite() && call.Verb != Update {
			return scope{}, denied(caller, call)
		}

		if onePerProvider := call.Type == infra.InfraProviderStatusType || call.Type == infra.InfraProviderHealthStatusType; onePerProvider &&
			call.Verb == Create && call.ID != id {
			return scope{}, status.Errorf(codes.InvalidArgument, "the ID of a provider's %s is its own, %q", call.Type, id)
		}

		return scope{provider: id, finalizersOnly: !writable}, nil
	default:
		return scope{}, denied(caller, call)
	}
}

func denied(caller Key, call Call) error {
	return status.Errorf(codes.PermissionDenied, "role %s may not %s %s in %q", caller.Role, strings.ToLower(string(call.Verb)), call.Type, call.Namespace)
}
