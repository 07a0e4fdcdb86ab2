version: "2"

run:
  build-tags: [e2e, release, netns, promtool]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocritic
    - goheader
    - lll
    - makezero
    - misspell
    - nilerr
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - predeclared
    - reassign
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign

  settings:
    errcheck:
      check-type-assertions: true
      check-blank: true
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    exhaustive:
      default-signifies-exhaustive: true
    goheader:
      template: |-
        This Source Code Form is subject to the terms of the Mozilla Public
        License, v. 2.0. If a copy of the MPL was not distributed with this
        file, You can obtain one at http://mozilla.org/MPL/2.0/.
    govet:
      enable-all: true
      disable: [fieldalignment, shadow]
    lll:
      line-length: 160
    misspell:
      mode: restricted
    nolintlint:
      require-specific: true
      allow-unused: true
    testifylint:
      disable: [require-error, float-compare]

    # Imports point one way: cmd > cli > controllers > kube, decide, talospatch > config, resources.
    depguard:
      rules:
        resources:
          list-mode: lax
          files: ["${base-path}/resources/**", "!$test"]
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan, desc: resources imports nothing of ours}
        config:
          list-mode: lax
          files: ["${base-path}/config/**", "!$test"]
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan/controllers, desc: config is below the controllers}
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/kube, desc: config is below kube}
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/decide, desc: config is below decide}
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/talosconfig, desc: config is below talospatch}
        pure:
          list-mode: lax
          files: ["${base-path}/internal/decide/**", "${base-path}/internal/talosconfig/**", "!$test"]
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan/controllers, desc: the controllers call the pure packages}
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/kube, desc: a pure package does no I/O}
            - {pkg: github.com/cosi-project/runtime/pkg/state, desc: a pure package does no I/O}
        kube:
          list-mode: lax
          files: ["${base-path}/internal/kube/**", "!$test"]
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan/controllers, desc: the controllers call kube}
        cli:
          list-mode: lax
          files: ["$all", "!${base-path}/cmd/**", "!${base-path}/internal/cli/**", "!${base-path}/hack/**", "!$test"]
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/cli, desc: only cmd imports cli}
        kubernetes-clients:
          list-mode: lax
          files:
            - $all
            - "!${base-path}/internal/kube/**"
            - "!${base-path}/internal/testing/sandbox/**"
            - "!${base-path}/integration-test/**"
            - "!${base-path}/hack/**"
            - "!$test"
          deny:
            - {pkg: k8s.io/client-go/kubernetes, desc: internal/kube is the only caller of Kubernetes}
            - {pkg: k8s.io/client-go/dynamic, desc: internal/kube is the only caller of Kubernetes}
        sandbox:
          list-mode: lax
          files: ["$all", "!${base-path}/internal/testing/sandbox/**", "!${base-path}/integration-test/**", "!${base-path}/hack/**", "!$test"]
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/testing/sandbox, desc: the stand-ins are never linked into the product}

  exclusions:
    rules:
      # A test may hold long literals.
      - {path: _test\.go, linters: [lll]}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gci, gofumpt]
  settings:
    gci:
      sections: [standard, default, localmodule]
