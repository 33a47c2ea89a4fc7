# make              build bin/postern
# make demo         a real call in an offline lab
# make test         unit tests, then integration tests; RUN=Regexp picks some
# make test-vm      integration tests on Debian's kernel and cgroup v2, in qemu
# make soak         the random and the repeated tests at full size; SEED=N varies them
# make fuzz         each fuzzer for FUZZTIME (1m)
# make mutants      removes each safeguard in turn, and expects a test to fail
# make bench        speed and memory, beside other sandboxes; CHART=FILE also draws them
# make dist         a tarball, a .deb and their checksums, in dist/
# make lint         static checks
#
# Each installs the Debian packages that it lacks, and uses sudo only for that
# and for creating namespaces.

# Other builds of Node bring their own npm, and conflict with Debian's.
NPM            := $(if $(wildcard /usr/bin/npm),,npm)
BUILD_PACKAGES := gcc libc6-dev
LAB_PACKAGES   := ca-certificates curl git iproute2 nftables
TEST_PACKAGES  := $(LAB_PACKAGES) bind9-dnsutils chromium python3 default-jdk-headless iputils-ping musl-tools nodejs postgresql-client
TEST_PACKAGES  += openssh-client openssh-server postgresql tinyproxy-bin
TEST_PACKAGES  += binutils groff-base jq runc sudo $(NPM)
VM_PACKAGES    := $(TEST_PACKAGES) busybox-static cpio dbus dbus-user-session e2fsprogs kmod libpam-systemd qemu-system-x86
BENCH_PACKAGES := $(LAB_PACKAGES) bubblewrap nodejs passt ripgrep runc socat $(NPM)

SRT_VERSION := 0.0.78
SRT_HOME    := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/postern/sandbox-runtime-$(SRT_VERSION)
SRT         := $(SRT_HOME)/node_modules/.bin/srt

RUN ?= .
SEED ?= 1
FUZZTIME ?= 1m
BUILD_FLAGS = -trimpath -ldflags "-s -w -X main.version=$$(scripts/version)"
ISOLATE := $(CURDIR)/scripts/isolate
ROOT_TESTS = $(sort $(dir $(shell grep -rlE '^//go:build.* integration' --include '*_test.go' .)))

export POSTERN := $(CURDIR)/bin/postern
# Go turns cgo off by itself when it finds no compiler, which hides the cause.
export CGO_ENABLED := 1
# Tests that build do so as root and offline, from the modules that the caller has.
export GOMODCACHE := $(shell go env GOMODCACHE)

.PHONY: build compiler demo test test-vm unit integration soak fuzz mutants bench dist lint clean
.NOTPARALLEL:

build: compiler
	go build $(BUILD_FLAGS) -o bin/postern ./cmd/postern

compiler:
	@scripts/need $(BUILD_PACKAGES)

demo: build
	@scripts/need $(LAB_PACKAGES)
	@go run -exec "'$(ISOLATE)' --root" ./integration/cmd/demo

test: unit integration

unit: build
	@scripts/need $(TEST_PACKAGES)
	go test -exec "'$(ISOLATE)'" -race -run '$(RUN)' ./...

integration: build
	@scripts/need $(TEST_PACKAGES)
	go test -exec "'$(ISOLATE)' --root" -tags integration -count 1 -p 1 -timeout 20m -run '$(RUN)' $(ROOT_TESTS)

soak: RUN = OneVerdict|AnySystemCall|KilledAtAnyMoment|TwoHundredRuns|RunsInARow|StaysFlat|IdleForTenMinutes
soak: build
	@scripts/need $(TEST_PACKAGES)
	go test -exec "'$(ISOLATE)' --root" -tags integration,soak -count 1 -p 1 -timeout 3h -v -run '$(RUN)' ./integration/network ./integration/faults -soak -seed $(SEED)

fuzz: compiler
	@scripts/fuzz '$(RUN)' '$(FUZZTIME)'

mutants: compiler
	@scripts/need $(TEST_PACKAGES)
	go test -exec "'$(ISOLATE)' --root" -tags mutants -count 1 -timeout 1h -v -run 'Without/$(RUN)' ./integration/mutants

test-vm: build
	@scripts/need $(VM_PACKAGES)
	@RUN='$(RUN)' scripts/vm/run $(ROOT_TESTS)

bench: build
	@scripts/need $(BENCH_PACKAGES)
	@[ -x '$(SRT)' ] || npm install --prefix '$(SRT_HOME)' --ignore-scripts --no-audit --no-fund @anthropic-ai/sandbox-runtime@$(SRT_VERSION)
	go build $(BUILD_FLAGS) -tags timeline -o bin/postern-timeline ./cmd/postern
	@go run -exec "'$(ISOLATE)' --root" ./integration/cmd/bench -run '$(RUN)' -srt '$(SRT)' -timeline bin/postern-timeline -chart '$(CHART)'

dist: build
	@scripts/need binutils
	packaging/dist

lint: compiler
	@scripts/need shellcheck
	scripts/lint

clean:
	rm -rf bin dist
