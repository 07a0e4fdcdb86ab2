version: "2"

run:
  build-tags: [e2e, release, netns, promtool, browser]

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

    # Imports run one way, down the layers of docs/architecture.md.
    depguard:
      rules:
        cli:
          list-mode: lax
          files: ["$all", "!${base-path}/cmd/**", "!${base-path}/internal/cli/**", "!${base-path}/hack/**", "!$test"]
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/cli, desc: only cmd imports cli}
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/snapshot, desc: the snapshot is for commands}
        commands:
          list-mode: lax
          files: ["${base-path}/internal/cli/*/**", "!$test"]
          allow:
            - github.com/omni-kubespan/omni-kubespan/internal/cli/flags
            - github.com/omni-kubespan/omni-kubespan/internal/cli/output
            - github.com/omni-kubespan/omni-kubespan/internal/cli/report
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/cli, desc: commands never import each other}
        below-controllers:
          list-mode: lax
          files: ["${base-path}/internal/**", "!${base-path}/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan/controllers, desc: the controllers call this package}
        below-chains:
          list-mode: lax
          files: ["${base-path}/internal/{allocator,move,service,patchrequest,talosconfig,tunnel,step}/**", "!$test"]
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/exposure, desc: the chains call this package}
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/apiserver, desc: the chains call this package}
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/kubespan, desc: the chains call this package}
        outside:
          list-mode: lax
          files: ["${base-path}/internal/{omni,kube,dns,filewatch,wake,throttle,telemetry,version}/**", "!$test"]
          allow:
            - github.com/omni-kubespan/omni-kubespan/internal/filewatch
            - github.com/omni-kubespan/omni-kubespan/internal/omni/
            - github.com/omni-kubespan/omni-kubespan/internal/telemetry/
            - github.com/omni-kubespan/omni-kubespan/internal/throttle
            - github.com/omni-kubespan/omni-kubespan/internal/version
            - github.com/omni-kubespan/omni-kubespan/internal/wake
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal, desc: this package knows nothing of the chains and their parts}
        formats:
          list-mode: lax
          files: ["${base-path}/{config,resources}/**", "!$test"]
          allow:
            - github.com/omni-kubespan/omni-kubespan/internal/service/loadbalancer
            - github.com/omni-kubespan/omni-kubespan/resources
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan, desc: the formats are below all else}
        kubernetes-clients:
          list-mode: lax
          files: ["$all", "!${base-path}/internal/{kube,testing}/**", "!${base-path}/{integration-test,hack}/**", "!$test"]
          deny:
            - {pkg: k8s.io/client-go/kubernetes, desc: internal/kube is the only caller of Kubernetes}
            - {pkg: k8s.io/client-go/dynamic, desc: internal/kube is the only caller of Kubernetes}
        testing:
          list-mode: lax
          files: ["$all", "!${base-path}/{internal/testing,integration-test,hack}/**", "!$test"]
          deny:
            - {pkg: github.com/omni-kubespan/omni-kubespan/internal/testing, desc: the stand-ins are never linked into the product}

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
