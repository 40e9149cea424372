version: "2"
run:
  tests: true
  build-tags: [realnodes]
  timeout: 30m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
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
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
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
