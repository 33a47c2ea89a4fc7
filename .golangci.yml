version: "2"

run:
  build-tags: [integration, mutants, soak, timeline, vm, vm_noipv6]
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - misspell
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
        - syscall.Close
    gocritic:
      disabled-checks: [ifElseChain]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    # std-error-handling: Close, Flush, Remove and printing need no check.
    presets: [std-error-handling]
    rules:
      # Only names outside internal/ are promises that must be documented.
      - path: (^|/)internal/
        linters: [revive]
        text: "^exported:"
      # These tests close each body in a clean-up, or have bodies in memory.
      - path: internal/network/(httpproxy|credential)/.*_test\.go
        linters: [bodyclose]
      # The pure packages may not import net/http.
      - path: internal/network/verdict/
        linters: [usestdlibvars]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
