name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # Ubuntu's Chromium is a snap, which cannot start in a sandbox, so the tests run on Debian.
    container:
      image: golang:1.26-trixie
      # The tests create namespaces and cgroups, and idmap folders in /tmp, which an overlay does not allow.
      options: --privileged --cgroupns host --init
      volumes:
        - /tmp
        - /var/tmp
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Trust the checkout, which the runner's user owns
        run: git config --system --add safe.directory "$PWD"
      - name: Let tests without root create user namespaces
        run: echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: .ci/run
        env:
          GOTOOLCHAIN: auto
