// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package resources

import (
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
)

// KubeSpanPort is the UDP port on which every Talos machine listens for KubeSpan.
const KubeSpanPort = 51820

const (
	// LabelPrefix starts every label and annotation of ours.
	LabelPrefix = "omni-kubespan.dev/"

	// LabelMachineRequest names the machine request that a resource or a Service belongs to. On a Service its value is
	// LabelValue of the ID. Anybody may set it: it does not mean that the Service is ours.
	LabelMachineRequest = LabelPrefix + "machine-request"

	// LabelMachineSet names the machine request set.
	LabelMachineSet = LabelPrefix + "machine-set"

	// LabelPool names the pool.
	LabelPool = LabelPrefix + "pool"

	// LabelOwner marks a Kubernetes object as ours. Its value is LabelValue of the provider ID.
	LabelOwner = LabelPrefix + "owner"

	// AnnotationClaim holds a copy of the claim on its Service, as JSON, from which a claim that Omni has lost is restored.
	AnnotationClaim = LabelPrefix + "claim"

	// AnnotationClosed says since when a Service that a move is about to delete has led nowhere.
	AnnotationClosed = LabelPrefix + "closed"
)

// ExposureOwner owns every KubeSpanExposure. It is also the name of the controller that writes them.
const ExposureOwner = "omni-kubespan.KubeSpanExposureController"

// ClaimOwner returns the owner of a machine request's claims.
// COSI's Destroy checks the owner but no version, so an owner for each request keeps a late Destroy off the port's next claim.
func ClaimOwner(request resource.ID) string {
	return "omni-kubespan/" + request
}

// PatchRequestOwner returns the owner of our patch requests, which is the name of the provider SDK's controller.
// The SDK removes a machine's patch requests under that name before it deletes the VM, and any other owner stops it for ever.
func (p Provider) PatchRequestOwner() string {
	return string(p) + ".ProvisionController"
}

// PatchID returns the ID of a machine's ConfigPatchRequest, and so of its ConfigPatch.
func (p Provider) PatchID(request resource.ID) resource.ID {
	return "950-kubespan-" + string(p) + "-" + request
}

// ClaimID returns the ID of the claim on a UDP port, at every address.
func ClaimID(port uint16) resource.ID {
	return "udp-" + strconv.Itoa(int(port))
}

// AddressClaimID returns the ID of the claim on a UDP port at one address. Only External pools make these.
func AddressClaimID(endpoint netip.AddrPort) resource.ID {
	return ClaimID(endpoint.Port()) + "-" + strings.ReplaceAll(endpoint.Addr().StringExpanded(), ":", "-")
}

// ClaimedPort returns the port that a claim's ID names.
func ClaimedPort(claim resource.ID) (uint16, bool) {
	rest, isUDP := strings.CutPrefix(claim, "udp-")
	digits, _, _ := strings.Cut(rest, "-")
	port, err := strconv.ParseUint(digits, 10, 16)

	return uint16(port), isUDP && err == nil
}

const maxNameLength = 63

var (
	labelValue      = regexp.MustCompile(`^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$`)
	serviceName     = regexp.MustCompile(`^[a-z]([-a-z0-9]*[a-z0-9])?$`)
	unsafeCharacter = regexp.MustCompile(`[^a-z0-9]+`)
)

// LabelValue returns an ID as a Kubernetes label value: unchanged where it is one, else shortened with a hash.
func LabelValue(id string) string {
	if len(id) <= maxNameLength && labelValue.MatchString(id) {
		return id
	}

	return shorten(id)
}

// ServiceName returns the name of the Service that we create for a machine request.
func ServiceName(request resource.ID) string {
	return dnsLabel("kubespan-" + request)
}

func dnsLabel(name string) string {
	if len(name) <= maxNameLength && serviceName.MatchString(name) {
		return name
	}

	return shorten(name)
}

// shorten keeps the readable start of the text, and ends in a hash of all of it so that similar IDs stay apart.
func shorten(text string) string {
	sum := sha256.Sum256([]byte(text))
	hash := hex.EncodeToString(sum[:5])

	start := unsafeCharacter.ReplaceAllString(strings.ToLower(text), "-")
	start = start[:min(len(start), maxNameLength-len(hash)-1)]

	return strings.TrimLeft(strings.TrimRight(start, "-")+"-"+hash, "-")
}

// What the Operator key writes to a machine's MachineLabels. That resource has no owner, as users edit it too.
const (
	// LabelEndpoint is the first endpoint that the machine announces.
	LabelEndpoint = LabelPrefix + "endpoint"

	// LabelState is the reason of the machine's first broken link, else its exposure's phase.
	LabelState = LabelPrefix + "state"

	// AnnotationLabelledBy names the provider whose controller set the labels.
	AnnotationLabelledBy = LabelPrefix + "labelled-by"

	// AnnotationCreated says that the resource was created for our labels, so it goes with them unless a user has added to it.
	AnnotationCreated = LabelPrefix + "created"
)

// RemoveMachineLabels takes this provider's labels and annotations off a MachineLabels resource.
// It reports whether it had any, and whether the resource is now to be destroyed rather than updated.
func (p Provider) RemoveMachineLabels(md *resource.Metadata) (changed, destroy bool) {
	if provider, _ := md.Annotations().Get(AnnotationLabelledBy); provider != string(p) {
		return false, false
	}

	_, created := md.Annotations().Get(AnnotationCreated)

	md.Labels().Delete(LabelEndpoint)
	md.Labels().Delete(LabelState)
	md.Annotations().Delete(AnnotationLabelledBy)
	md.Annotations().Delete(AnnotationCreated)

	return true, created && md.Labels().Empty() && md.Annotations().Empty()
}

const clusterPatchOwnerPrefix = "omni-kubespan.ClusterPatchController/"

// ClusterPatchID returns the ID of the ConfigPatch that enables KubeSpan in a whole cluster. Its priority is low, so that users' settings win.
// It names no provider: where several serve one cluster, the first to create the patch keeps it, and two forms cannot be written at once.
func ClusterPatchID(cluster resource.ID) resource.ID {
	return "100-kubespan-" + cluster
}

// ClusterPatchOwner returns the owner of this provider's cluster patches. They also have LabelOwner, by which they can be listed.
// Only the owner makes a patch ours: a copy in a template, or one that `cleanup` has left, is a user's.
func (p Provider) ClusterPatchOwner() string {
	return clusterPatchOwnerPrefix + string(p)
}

// IsClusterPatchOwner reports whether an owner is the ClusterPatchOwner of any provider.
func IsClusterPatchOwner(owner string) bool {
	return strings.HasPrefix(owner, clusterPatchOwnerPrefix)
}

// PoolSharingKey returns the sharing key of a pool that has no shareKey.
func (p Provider) PoolSharingKey(pool string) string {
	return ServiceName(string(p) + "-pool-" + pool)
}
