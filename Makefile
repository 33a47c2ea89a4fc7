# make              build bin/postern
# make demo         a real call in an offline lab
# make test         unit tests, then integration tests; RUN=Regexp picks some
# make test-vm      integration tests on Debian's kernel and cgroup v2, in qemu
# make bench        start-up and memory, beside other sandboxes
# make dist         a tarball, a .deb and their checksums, in dist/
# make lint         static checks
#
# Each installs the Debian packages that it lacks, and uses sudo only for that
# and for creating namespaces.

BUILD_PACKAGES := gcc libc6-dev
LAB_PACKAGES   := ca-certificates curl git iproute2 nftables
TEST_PACKAGES  := $(LAB_PACKAGES) bind9-dnsutils chromium python3 default-jdk-headless iputils-ping musl-tools nodejs postgresql-client
TEST_PACKAGES  += openssh-client openssh-server postgresql tinyproxy-bin
# Other builds of Node bring their own npm, and conflict with Debian's.
TEST_PACKAGES  += $(if $(wildcard /usr/bin/npm),,npm)
TEST_PACKAGES  += binutils groff-base sudo
VM_PACKAGES    := $(TEST_PACKAGES) busybox-static cpio dbus dbus-user-session e2fsprogs kmod libpam-systemd qemu-system-x86
BENCH_PACKAGES := $(LAB_PACKAGES) bubblewrap runc

RUN ?= .
ISOLATE := $(CURDIR)/scripts/isolate
ROOT_TESTS = $(sort $(dir $(shell grep -rlE '^//go:build.* integration' --include '*_test.go' .)))

export POSTERN := $(CURDIR)/bin/postern
# Go turns cgo off by itself when it finds no compiler, which hides the cause.
export CGO_ENABLED := 1
# Tests that build do so as root and offline, from the modules that the caller has.
export GOMODCACHE := $(shell go env GOMODCACHE)

.PHONY: build compiler demo test test-vm unit integration bench dist lint clean
.NOTPARALLEL:

build: compiler
	go build -trimpath -ldflags "-s -w -X main.version=$$(scripts/version)" -o bin/postern ./cmd/postern

compiler:
	@scripts/need $(BUILD_PACKAGES)

demo: build
	@scripts/need $(LAB_PACKAGES)
	@go run -exec "'$(ISOLATE)' --root" ./integration/cmd/demo

test: unit integration

unit: build
	@scripts/need $(TEST_PACKAGES)
	go test -exec "'$(ISOLATE)'" -run '$(RUN)' ./...

integration: build
	@scripts/need $(TEST_PACKAGES)
	go test -exec "'$(ISOLATE)' --root" -tags integration -count 1 -p 1 -timeout 20m -run '$(RUN)' $(ROOT_TESTS)

test-vm: build
	@scripts/need $(VM_PACKAGES)
	@RUN='$(RUN)' scripts/vm/run $(ROOT_TESTS)

bench: build
	@scripts/need $(BENCH_PACKAGES)
	@go run -exec "'$(ISOLATE)' --root" ./integration/cmd/bench -run '$(RUN)'

dist: build
	@scripts/need binutils
	packaging/dist

lint: compiler
	@scripts/need shellcheck
	scripts/lint

clean:
	rm -rf bin dist
