// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

//go:build browser

package browser_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/siderolabs/omni/client/pkg/omni/resources/omni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/omni-kubespan/omni-kubespan/integration-test/harness"
	"github.com/omni-kubespan/omni-kubespan/internal/talosconfig"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/guests"
	"github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox"
	"github.com/omni-kubespan/omni-kubespan/resources"
)

const config = `
pools: {public: {ports: 52000-52009}}
expose: [{machineSet: "*-control-planes", apiServer: {sourceRanges: [192.0.2.0/24]}}]`

// site has a controller, and a tab on a `ui` with a Reader's key.
type site struct {
	*harness.Env
	*tab

	controller *harness.Process
	guests     *guests.Guests
	key        sandbox.Key
	pods       int
}

func newSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()

	s := &site{Env: harness.NewStandIn(t)}
	s.controller, s.key = s.Run(config), s.NewKey(sandbox.RoleReader, 0)
	s.tab = newTab(t, s.Env, s.StartUI(s.key))

	var err error

	s.guests, err = guests.Start(t.Context(), s.StandIn)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.guests.Close()) })

	return s
}

func guest(cluster, name string) guests.Machine {
	return guests.Machine{UUID: sandbox.MachineUUID(name), Hostname: name, Cluster: cluster}
}

func (s *site) join(machines ...guests.Machine) {
	s.t.Helper()

	require.NoError(s.t, s.guests.Set(s.t.Context(), machines...))
}

// cluster returns the control planes, which run with their patches. Its workers have KubeSpan only after enable.
func (s *site) cluster(name string, controlPlanes int, workers ...guests.Machine) []string {
	s.t.Helper()

	ids := s.RequestMachines(name+"-control-planes", controlPlanes)
	slices.Sort(ids)

	for _, id := range ids {
		s.pods++
		s.AddVMPod(id, fmt.Sprintf("10.42.0.%d", s.pods))
		s.SetIngress(id, "203.0.113.10")
		s.WaitPatch(id, func(patch string) bool { return strings.Contains(patch, "203.0.113.10") })

		workers = append(workers, guest(name, id))
	}

	s.join(workers...)

	return ids
}

func (s *site) enable(cluster, text string) {
	s.t.Helper()

	patch := omni.NewConfigPatch("400-" + cluster)
	patch.Metadata().Labels().Set(omni.LabelCluster, cluster)

	require.NoError(s.t, patch.TypedSpec().Value.SetUncompressedData([]byte(text)))
	require.NoError(s.t, s.State.Create(s.t.Context(), patch))
}

var enablingPatch = talosconfig.EnablingPatch(resources.FormLegacy)

// The keyboard alone leads from the overview to the cure, and the patch that it copies works.
func TestFromOverviewToCureByKeyboard(t *testing.T) {
	s := newSite(t)
	s.enable("alpha", enablingPatch)
	s.cluster("alpha", 2)

	id := s.cluster("prod", 1, guest("prod", "worker-1"))[0]

	s.open("")
	s.is(shown("#sets td:not(.set-column)"), "prod|broken|0/1|PeersWithoutKubeSpan|alpha|ready|2/2|")
	s.sees("#pools", "3 of 10 ports")
	s.sees("#controller-kubevirt", "Heartbeat", "from now infra-provider:kubevirt")
	s.screenshot("overview")

	assert.NotContains(t, evaluate[string](s.tab, "location.href"), "token")
	assert.Empty(t, evaluate[string](s.tab, "document.cookie"))

	s.tabTo("#sets .reason-column a")
	s.press("\r")
	s.sees("#first-link", "First broken link: PeersUp (PeersWithoutKubeSpan)", "KubeSpan is off on worker-1", "cluster patch")
	s.is(shown("#chain .ok b"), "Selected|PortClaimed|Service|Address|Backend|PatchWritten|PatchApplied")
	s.screenshot("machine")

	omniUI, uuid := strings.Replace(s.Endpoint, "grpc:", "http:", 1), sandbox.MachineUUID(id)
	assert.Equal(t, []string{
		omniUI + "/clusters/prod/machine/" + uuid, omniUI + "/clusters/prod", omniUI + "/machines/" + uuid + "/patches/" + s.Provider.PatchID(id),
	}, evaluate[[]string](s.tab, `[...document.querySelectorAll("#in-omni a")].map(a => a.href)`))

	s.tabTo("[data-copy]")
	s.press("\r")
	s.sees("#toast", "Copied")

	_, err := chromedp.CallBrowser(s.ctx, browser.SetPermission,
		browser.SetPermissionParams{Permission: &browser.PermissionDescriptor{Name: "clipboard-read"}, Setting: browser.PermissionSettingGranted})
	require.NoError(t, err)

	s.enable("prod", evaluate[string](s.tab, "navigator.clipboard.readText()"))
	s.is(shown("h1 .state, #first-link"), "ready")
	s.sees("#peers h2", "1 of 1 peers are up", "asked")

	s.SetIngress(id, "203.0.113.11")
	s.sees("#endpoints", "Current203.0.113.11:", "Retired203.0.113.10:")

	s.controller.Reload(strings.NewReplacer("52000-52009", "53000-53009", "apiServer:", "running: follow, apiServer:").Replace(config))
	s.open("")
	s.sees("#moves", "alpha-control-planes Moving", "1 waiting")

	s.controller.Stop()
	s.sees("#banners", "ControllerDown")
}

func TestTablesKeepTheirStateInTheURLAndUpdateUnderTheUser(t *testing.T) {
	s := newSite(t)
	s.enable("prod", enablingPatch)

	ids := s.cluster("prod", 2)
	s.RequestMachines("prod-workers", 50)

	s.open("exposures")
	s.sees("#paging", "1–50 of 52")
	s.do(chromedp.Click(chromedp.CSS("#next")))
	s.sees("#paging", "51–52 of 52")
	s.is("location.search", "?page=2")

	s.press("/CONTROL")
	s.is(shown(".machine-column"), ids[0]+"|"+ids[1])
	s.tabTo("#filter-state")
	s.is(shown(".state-column"), "ready|ready")
	s.press(kb.ArrowDown)
	s.tabTo("#sort-machine")
	s.press("\r")
	s.is(shown(`[aria-sort="ascending"]`), "Machine")
	s.press("\r")
	s.is("location.search", "?q=CONTROL&sort=-machine&state=ready")

	s.do(chromedp.Reload())
	s.is(shown(".machine-column"), ids[1]+"|"+ids[0])
	s.is(`search.value + " " + document.getElementById("filter-state").value`, "CONTROL ready")

	// A row that changes its place takes the focus with it.
	s.open("exposures?q=control")
	s.tabTo(`.machine-column a[href$="` + ids[1] + `"]`)
	s.screenshot("exposures")

	s.EditServiceStatus(resources.ServiceName(ids[1]), func(service *corev1.Service) { service.Status.LoadBalancer.Ingress = nil })
	s.WaitReason(ids[1], resources.ReasonWaitingForAddress)

	recorded := time.Now()

	s.is(shown(".machine-column, .state-column"), ids[1]+"|broken|"+ids[0]+"|ready")
	assert.Less(t, time.Since(recorded), 2*time.Second)
	s.is("document.activeElement.textContent", ids[1])

	s.press("/ nothing")
	s.sees("#empty", "None of the 52 matches")

	for page, want := range map[string]string{"exposures?state=ready": "phase: Announced", "endpoints": "port: 52000", "apiservers": "machineSet: prod-control-planes"} {
		s.open(page)
		s.do(chromedp.Click(chromedp.CSS("tbody tr:first-child td:last-child a")))
		s.sees("#yaml pre", "namespace: "+s.Provider.Namespace(), want)
	}
}

func TestPictureOfTunnelsInEachSchemeAndWidth(t *testing.T) {
	s := newSite(t)
	s.enable("prod", enablingPatch)

	worker := guest("prod", "worker-1")
	ids := s.cluster("prod", 2, worker)

	const lines = `[...document.querySelectorAll("svg path")].map(p => p.classList)`

	s.open("cluster?id=prod&from=worker-1")
	s.is(lines, "inside,outside,outside")
	s.is(shown(".to-column, .through-column"), ids[0]+"|outside|"+ids[1]+"|outside")
	s.sees("#tunnels", "203.0.113.10:52000", "203.0.113.10:52001")
	s.screenshot("cluster")

	worker.Firewalled, worker.Disconnected = true, true
	s.join(worker)
	s.is(lines, "inside,down,down")
	s.sees("#silent", "worker-1")

	// The contrast of text on its card, as WCAG defines it.
	const contrast = `(() => {
		const light = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4).reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
		const card = light(getComputedStyle(document.querySelector("section")).backgroundColor);
		return Math.min(...[...document.querySelectorAll("section :is(a, p, h2, small, dt, .state)")].map((e) => light(getComputedStyle(e).color)).map((text) => Math.max(text / card, card / text)));
	})()`

	backgrounds := map[string]bool{}

	for scheme, width := range map[string]int64{"dark": 1360, "light": 380} {
		s.prefer(scheme)
		s.do(chromedp.EmulateViewport(width, 800))

		for _, page := range []string{"", "exposures", "machine?id=" + ids[0], "cluster?id=prod"} {
			s.open(page)
			s.is("document.documentElement.scrollWidth <= innerWidth", "true")
			assert.GreaterOrEqual(t, evaluate[float64](s.tab, contrast), 4.5, "%s in %s", page, scheme)

			name, _, _ := strings.Cut(page, "?")
			s.screenshot(scheme + "-" + name)
		}

		backgrounds[evaluate[string](s.tab, "getComputedStyle(document.body).backgroundColor")] = true
	}

	assert.Len(t, backgrounds, 2)
}

func TestEachStateWithoutAReportIsHonest(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	key := env.NewKey(sandbox.RoleReader, 0)

	// Omni keeps its connections, and answers nothing.
	silence := func() (end func()) {
		ended := make(chan struct{})
		remove := env.StandIn.AddHook(func(ctx context.Context, call sandbox.Call, next func() error) error {
			if call.By(key) {
				select {
				case <-ended:
				case <-ctx.Done():
				}
			}

			return next()
		})

		return func() {
			remove()
			close(ended)
		}
	}

	answer := silence()
	ui := env.StartUI(key)
	b := newTab(t, env, ui)
	live := func() { b.is(shown("#connection, .banner"), "live") }

	b.open("")
	b.sees("#loading", "Reading from")
	answer()
	b.sees("#empty", "No machine requests")

	id := env.RequestMachines("prod-control-planes", 1)[0]
	b.sees("#count-unexposed", "1")
	b.sees("#controller-kubevirt", "No heartbeat yet")

	env.StandIn.Stop()
	b.sees("#lost", "Lost Omni", "This is how things stood at")
	b.sees(".stale #sets", "prod-control-planes")
	b.screenshot("lost")
	env.StandIn.Resume()
	live()

	answer = silence()

	b.sees("#lost", "Lost Omni")
	answer()
	live()

	require.NoError(t, ui.Signal(syscall.SIGSTOP))
	b.sees("#gone", "Lost omni-kubespan ui")
	require.NoError(t, ui.Signal(syscall.SIGCONT))
	live()

	b.open("machine?id=" + id + "x")
	b.sees("#missing", "none of that name")

	env.StandIn.RevokeKey(key)
	b.sees("#refused", "Omni does not take this key")

	ui.Stop()
	b.sees("#gone", "Lost omni-kubespan ui")
	b.is(shown("#connection"), "not live")
}

func TestAProviderKeyIsToldWhatItMayNotSee(t *testing.T) {
	t.Parallel()

	env := harness.NewStandIn(t)
	env.Run("pools: {public: {type: Static, advertise: [203.0.113.10], ports: 52000-52009}}\nexpose: [{machineSet: '*'}]")

	id := env.RequestMachines("prod-control-planes", 1)[0]
	b := newTab(t, env, env.StartUI(env.ProviderKey))

	b.open("machine?id=" + id)
	b.sees("#denied", "This key may not see")
	b.sees("#link-PatchApplied.unknown, #link-PeersUp.unknown", "PatchApplied unknown AccessDenied|PeersUp unknown AccessDenied")
	b.screenshot("denied")
}

func TestOthersTextStaysTextAndNoKeyIsSent(t *testing.T) {
	const markup = `"><img/src=x/onerror=alert(1)></title></pre><script>alert(1)</script>`

	s := newSite(t)
	s.enable("prod", enablingPatch)

	peer := guest("prod", markup)
	peer.Firewalled = true

	joined := s.cluster("prod", 1, peer)[0]
	pending := s.RequestMachines("new-control-planes", 1)[0]
	invalid := s.RequestMachines("tenant", 1, harness.ProviderData("kubespan: {pool: '"+markup+"'}"))[0]
	service := s.WaitService(pending)

	_, err := s.Kube.CoreV1().Events(s.Namespace).Create(t.Context(), &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "failed"}, Type: corev1.EventTypeWarning,
		Source: corev1.EventSource{Component: "metallb-controller"}, Reason: "AllocationFailed", Message: markup,
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: s.Namespace, Name: service.Name, UID: service.UID},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	for _, page := range []string{
		"machine?id=" + pending, "machine?id=" + invalid, "machine?id=" + joined, "", "cluster?id=prod",
		"resource?kind=exposures&provider=kubevirt&id=" + pending, "machine?id=" + markup, "exposures?q=" + markup + "&pool=" + markup,
	} {
		s.open(page)
		s.sees("main", "<script>alert(1)</script>")
		s.is(`document.querySelectorAll("main :is(img, script)").length`, "0")

		for _, key := range []sandbox.Key{s.key, s.ProviderKey} {
			assert.NotContains(t, s.ui.Page(page), key.Encoded[100:140])
		}
	}

	assert.Contains(t, s.ui.FirstLink(pending).Condition.Message, markup)
}
