version: "2"
run:
  tests: true
  build-tags: [realnodes, official]
  timeout: 30m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
  settings:
    forbidigo:
      forbid:
        - pattern: ^apierrors\.IsNotFound$
          msg: use live.Gone, which does not believe a proxy's 404
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      # Tests, and the tools that only look at a cluster or run a local one.
      - linters: [forbidigo]
        path: _test\.go$|test/|examples/|internal/(live|controlplane|dashboard|e2esuite|inspect|localcluster|simnode)/
      # The Endpoints API is deprecated, and still needs its loop.
      - linters: [staticcheck]
        text: 'SA1019: (core)?v1\.Endpoint'
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/tropopause/tropopause
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
