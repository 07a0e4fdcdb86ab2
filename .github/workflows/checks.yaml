name: checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [lint, cross, test, test-probes, test-monitoring, test-ui, e2e, demo, release-check]
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      # With it, hack/tools.sh takes its tools from conda-forge and need not compile them.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install promtool
        if: matrix.target == 'test-monitoring'
        run: sudo apt-get update && sudo apt-get install --yes prometheus
      # The runner has Chrome, whose sandbox needs this too.
      - name: Let the tests make namespaces without root
        if: matrix.target == 'test-probes' || matrix.target == 'test-ui'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install the network tools
        if: matrix.target == 'e2e'
        run: sudo apt-get update && sudo apt-get install --yes iproute2 nftables conntrack wireguard-go wireguard-tools iputils-ping
      - if: matrix.target != 'e2e'
        run: make "$TARGET"
      - if: matrix.target == 'e2e'
        run: sudo --preserve-env env "PATH=$PATH" make e2e
