# This file is written by hand: .kres.yaml keeps kres from replacing it.

MODULE   := github.com/omni-kubespan/omni-kubespan
BINARY   := _out/omni-kubespan
TAG      ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
CHART    := deploy/helm/omni-kubespan/Chart.yaml
LDFLAGS  := -X $(MODULE)/internal/version.Tag=$(TAG)

# Every build tag in the repository, so that lint sees all code.
BUILD_TAGS := e2e,release,netns,promtool,browser

TEST_TOOLS := etcd kube-apiserver kube-controller-manager omnictl helm
E2E_TOOLS  := etcd kube-apiserver kube-controller-manager kube-proxy metallb-controller metallb-crds
DEMO_TOOLS := etcd kube-apiserver omnictl

# make test PACKAGES=./config/... TESTFLAGS='-run TestParse -v'
PACKAGES  ?= ./...
TESTFLAGS ?=

export PATH := $(PATH):$(CURDIR)/.tools/bin

.DEFAULT_GOAL := help

.PHONY: help
help: ## List the targets.
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# Omni's client imports kustomize, whose Go plugins would stop the linker from dropping unused code. Releases have no cgo, and so no plugins.
.PHONY: build
build: ## Build _out/omni-kubespan.
	go build -tags kustomize_disable_go_plugin_support -ldflags '$(LDFLAGS)' -o $(BINARY) ./cmd/omni-kubespan

# -count=1, because Go's test cache does not know that the integration tests depend on the binary that they build.
# -parallel, because most tests wait for a server, and by default only one would run for each core. Vet is part of lint.
GO_TEST := go test -race -vet=off -count=1 -parallel 8 -timeout 40m

.PHONY: test
test: ## Run the unit, property and integration tests with the race detector.
	@hack/tools.sh $(TEST_TOOLS)
	$(GO_TEST) $(TESTFLAGS) $(PACKAGES)

.PHONY: test-probes
test-probes: ## Test the probes of the API servers in a network namespace (Linux; root, or leave to make a user namespace).
	@hack/tools.sh etcd kube-apiserver kube-controller-manager
	$(GO_TEST) -tags netns -run '^TestAPIServerProbes$$' $(TESTFLAGS) ./controllers

.PHONY: test-monitoring
test-monitoring: ## Run the alerts and the dashboard's queries through Prometheus's engine (needs promtool).
	@hack/tools.sh promtool etcd kube-apiserver kube-controller-manager
	$(GO_TEST) -tags promtool -run '^TestMonitoring' $(TESTFLAGS) ./integration-test

# make test-ui TESTFLAGS='-screenshots /tmp/shots'
.PHONY: test-ui
test-ui: build ## Drive the pages of `ui` in Chromium (needs chromium or google-chrome on the PATH).
	@hack/tools.sh etcd kube-apiserver kube-controller-manager
	OMNI_KUBESPAN_TEST_BINARY='$(abspath $(BINARY))' go test -tags browser -count=1 -parallel 4 ./integration-test/browser $(TESTFLAGS)

# Through env, because the make of macOS looks for a simple command on the PATH that it started with.
.PHONY: lint
lint: ## Run go vet and golangci-lint on all code, and actionlint on the workflows.
	@hack/tools.sh golangci-lint actionlint
	env actionlint
	go vet -tags '$(BUILD_TAGS)' ./...
	env golangci-lint run --build-tags '$(BUILD_TAGS)' ./...

# No vet for Windows: it covers the tests, which freeze processes with signals that Windows lacks.
.PHONY: cross
cross: ## Compile all code for Windows and macOS, and run go vet for macOS. Slow from a cold cache.
	CGO_ENABLED=0 GOOS=windows go build ./...
	CGO_ENABLED=0 GOOS=darwin go build ./...
	CGO_ENABLED=0 GOOS=darwin go vet ./...

.PHONY: fmt
fmt: ## Format the code.
	@hack/tools.sh golangci-lint
	env golangci-lint fmt

.PHONY: e2e
e2e: build ## Send WireGuard packets through the announced endpoints, in network namespaces (Linux, root).
	@hack/tools.sh $(E2E_TOOLS)
	OMNI_KUBESPAN_TEST_BINARY='$(abspath $(BINARY))' go test -tags e2e -count=1 -timeout 20m -v $(TESTFLAGS) ./integration-test/e2e

.PHONY: demo
demo: build ## Show the whole flow on this machine. KEEP=1 leaves it running, and serves `ui`.
	@hack/tools.sh $(DEMO_TOOLS)
	@go build -o _out/demo ./hack/demo
	@_out/demo -binary $(BINARY) $(if $(filter-out 0,$(KEEP)),-keep)

SEED   ?= $(shell date +%s)
FAULTS ?= 10000
LANES  ?= 3

.PHONY: soak
soak: ## Run the fault suite until 10,000 faults have fired. SEED, FAULTS and LANES change it.
	@hack/tools.sh etcd kube-apiserver
	go test -count=1 -timeout 0 -v -run '^TestFaults$$' ./integration-test/faults -seed $(SEED) -faults $(FAULTS) -lanes $(LANES)

# make mutants MUTANTS='-run faults/ -count 3'
.PHONY: mutants
mutants: ## Plant each fault of hack/mutants in the product, and require its test to fail.
	@hack/tools.sh $(TEST_TOOLS)
	go run ./hack/mutants $(MUTANTS)

# make bench BENCH='-rows time,memory -sizes 1000 -runs 1'
# It measures the binary as a release builds it.
.PHONY: bench
bench: ## Measure time and memory against the targets (Linux). WRITE=1 puts the figures in the docs.
	@hack/tools.sh etcd kube-apiserver
	CGO_ENABLED=0 go build -trimpath -gcflags=all=-dwarf=false -ldflags '-s -w $(LDFLAGS)' -o $(BINARY)-release ./cmd/omni-kubespan
	@go build -o _out/bench ./hack/bench
	_out/bench -binary $(BINARY)-release $(if $(filter-out 0,$(WRITE)),-write docs/performance.md) $(BENCH)

.PHONY: docs
docs: ## Write docs/commands.md from the commands' own help.
	go test -count=1 -run '^TestReferenceIsCurrent$$' ./internal/cli -update

# make release RELEASEFLAGS='--parallelism 1'
GORELEASER = env TAG='$(TAG)' goreleaser release --clean --timeout 2h $(RELEASEFLAGS)

.PHONY: release
release: ## Build the archives for Linux, macOS and Windows into dist. Publishes nothing.
	@hack/tools.sh goreleaser
	$(GORELEASER) --snapshot

.PHONY: chart-version
chart-version: ## Fail unless the chart's version and appVersion match TAG.
	@grep -qxF 'version: $(TAG:v%=%)' '$(CHART)' && grep -qxF 'appVersion: $(TAG)' '$(CHART)' || \
		{ echo "The chart does not match the tag $(TAG): set 'version: $(TAG:v%=%)' and 'appVersion: $(TAG)' in $(CHART), commit, and tag that commit." >&2; exit 1; }

.PHONY: release-publish
release-publish: chart-version ## Build the archives of the checked-out tag, and draft its release on GitHub. Needs GITHUB_TOKEN.
	@hack/tools.sh goreleaser
	$(GORELEASER)

.PHONY: release-image
release-image: ## Build the multi-arch image without Docker, and push it to the repository IMAGE.
	$(if $(IMAGE),,$(error IMAGE is not set: name the repository to push to, as in IMAGE=registry.example.com/omni-kubespan))
	@hack/tools.sh ko
	env TAG='$(TAG)' KO_DOCKER_REPO='$(IMAGE)' ko build --bare --tags '$(TAG)' --image-user 65532:65532 ./cmd/omni-kubespan

.PHONY: release-check
release-check: ## Build this platform's archive and image, install them and the git URL, and run each.
	@hack/tools.sh goreleaser ko etcd kube-apiserver
	go mod download
	go test -tags release -count=1 -timeout 2h -v $(TESTFLAGS) ./integration-test/release $(RELEASE_TEST_ARGS)

.PHONY: release-test
release-test: ## The same with all six archives and both architectures of the image. Slow from a cold cache.
	$(MAKE) release-check RELEASE_TEST_ARGS=-all-platforms
