# make              build bin/postern
# make demo         real calls in an offline lab
# make unit         unit tests, with no root and no package but a C compiler
# make test         unit tests, then integration tests; GROUP=NAME and RUN=Regexp pick some
# make test-served  the part of `make test` that repeats some tests through the server; SERVED=all repeats whole groups
# make test-vm      integration tests on Debian's kernel and cgroup v2, in qemu
# make test-stdlib  Go's and Python's own tests, outside a sandbox and inside one
# make soak         the random and the repeated tests at full size; GROUP and RUN pick some, SEED=N varies them
# make fuzz         each fuzzer for FUZZTIME (1m)
# make mutants      removes each safeguard in turn, and expects a test to fail
# make bench        speed and memory, beside other sandboxes; CHART=FILE also draws them
# make dist         a tarball, a .deb, the Python client's wheel and their checksums, in dist/
# make lint         static checks
#
# Each installs the Debian packages that it lacks, and uses sudo only for that
# and for creating namespaces.

# A group of integration tests is a folder, whose packages.txt names what it needs besides LAB_PACKAGES.
# The group "library" is the Go packages outside integration/ that have tests which need root.
ALL_GROUPS    := library network requests sandbox files toolchains faults cli platform images server together clients release
GROUPS        := $(or $(GROUP),$(ALL_GROUPS))
GROUP_TESTS   := $(addprefix ./integration/,$(filter-out library,$(GROUPS)))
LIBRARY_TESTS := $(if $(filter library,$(GROUPS)),$(sort $(dir \
	$(shell grep -rlE '^//go:build.* integration' --include '*_test.go' --exclude-dir integration .))))
$(if $(filter-out $(ALL_GROUPS),$(GROUPS)),$(error GROUP is one or more of: $(ALL_GROUPS)))

# These files test what a prepared sandbox gets late or could have kept: its ruleset, resolver, mounts, user, limits and variables.
SERVED_FILES  := network/callers_network network/grants network/guard network/protocols network/resolver network/ruleset network/search \
	requests/credentials requests/names \
	sandbox/files sandbox/limits sandbox/next_run sandbox/privilege sandbox/process \
	files/host files/paths files/syscalls
SERVED_GROUPS := $(filter network requests sandbox files,$(GROUPS))
SERVED_SOURCE := $(SERVED_FILES:%=integration/%_test.go)
SERVED_NAMES   = ^($(shell sed -n 's/^func \(Test[[:alnum:]_]*\).*/\1/p' $(SERVED_SOURCE) | paste -sd '|'))$$
$(if $(filter-out all,$(SERVED)),$(error SERVED is all, or not set))

packages_of     = $(sort $(LAB_PACKAGES) $(foreach folder,$(1),$(shell cut -d ' ' -f 1 $(folder)/packages.txt)))
BUILD_PACKAGES := gcc libc6-dev
LAB_PACKAGES   := ca-certificates curl git iproute2 nftables
TEST_PACKAGES   = $(call packages_of,$(GROUP_TESTS)) $(if $(LIBRARY_TESTS),iputils-ping postgresql)
BENCH_PACKAGES := $(LAB_PACKAGES) bubblewrap busybox-static docker-registry mawk mitmproxy nodejs npm passt podman postgresql \
	python3-pip python3-pytest ripgrep runc socat time

SRT_VERSION := 0.0.78
SRT_HOME    := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/postern/sandbox-runtime-$(SRT_VERSION)
SRT         := $(SRT_HOME)/node_modules/.bin/srt

# The modules of this example are installed outside the checkout, and before the lab starts.
MCP_EXAMPLE := examples/mcp-filesystem
export MCP_HOME := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/postern/mcp-filesystem

RUN ?= .
JOBS ?= 2
SEED ?= 1
EVERY ?= 1
FUZZTIME ?= 1m
ROUNDS ?= 60
# A run executes postern three times, and static linking shortens each. The tags keep Go from needing the C library's modules.
BUILD_TAGS := netgo,osusergo
BUILD_FLAGS = -trimpath -ldflags "-s -w -extldflags=-static -X main.version=$$(scripts/version)"
ISOLATE := $(CURDIR)/scripts/isolate
AS_ROOT := -exec "'$(ISOLATE)' --root" -count 1

export POSTERN := $(CURDIR)/bin/postern
# Go turns cgo off by itself when it finds no compiler, which hides the cause.
export CGO_ENABLED := 1
# Tests that build do so as root and offline, from the modules that the caller has.
export GOMODCACHE := $(shell go env GOMODCACHE)

.PHONY: build compiler test-packages demo test test-served test-vm test-stdlib unit integration soak fuzz mutants bench dist lint clean
.NOTPARALLEL:

build: compiler
	go build $(BUILD_FLAGS) -tags $(BUILD_TAGS) -o bin/postern ./cmd/postern

compiler:
	@scripts/need $(BUILD_PACKAGES)

demo: build
	@scripts/need $(LAB_PACKAGES)
	@go run -exec "'$(ISOLATE)' --root" ./integration/cmd/demo

test-packages:
	@scripts/need $(sort $(TEST_PACKAGES))
ifneq ($(filter platform,$(GROUPS)),)
	@cmp -s $(MCP_EXAMPLE)/package-lock.json '$(MCP_HOME)/installed' || { \
		mkdir -p '$(MCP_HOME)' && cp $(MCP_EXAMPLE)/package*.json '$(MCP_HOME)' && cd '$(MCP_HOME)' && rm -f installed && \
		npm ci --ignore-scripts --no-audit --no-fund && cp package-lock.json installed; }
endif

# This target needs root anyway, so its unit tests also run with no link out.
test: UNIT_FLAGS = -exec "'$(ISOLATE)'"
test: test-packages $(if $(GROUP),,unit) integration test-served

unit: compiler
	go test $(UNIT_FLAGS) -race -timeout 30m -run '$(RUN)' ./...

# Each group has a lab of its own, so JOBS of them run at once.
integration: build test-packages
	$(if $(LIBRARY_TESTS),go test $(AS_ROOT) -tags integration -race -p $(JOBS) -timeout 30m -run '$(RUN)' $(LIBRARY_TESTS))
	$(if $(GROUP_TESTS),go test $(AS_ROOT) -tags integration -p $(JOBS) -timeout 45m -run '$(RUN)' $(GROUP_TESTS))

# RUN takes the place of the usual choice of tests.
test-served: build test-packages $(SERVED_SOURCE)
	$(if $(SERVED_GROUPS),go test $(AS_ROOT) -tags integration -p $(JOBS) -timeout 45m \
		-run '$(if $(SERVED)$(filter-out .,$(RUN)),$(RUN),$(SERVED_NAMES))' $(SERVED_GROUPS:%=./integration/%) -served)

soak: RUN = FeaturesTogether|OneVerdict|AnySystemCall|KilledAtAnyMoment|RunsAtOnce|RunsInARow|StaysFlat|DoesNotGrow|IdleForTenMinutes
soak: SOAK_TESTS = $(addprefix ./integration/,$(or $(GROUP),network faults files images server together))
soak: build
	@scripts/need $(call packages_of,$(SOAK_TESTS))
	go test $(AS_ROOT) -trimpath -tags integration,soak -p 1 -timeout 8h -v -run '$(RUN)' $(SOAK_TESTS) -soak -seed $(SEED) -every $(EVERY)

fuzz: compiler
	@scripts/need iproute2
	@scripts/fuzz '$(RUN)' '$(FUZZTIME)'

mutants: compiler test-packages
	go test $(AS_ROOT) -tags mutants -parallel $(JOBS) -timeout 3h -v -run 'Without/($(RUN))' ./integration/mutants

test-vm: build test-packages
	@scripts/need $(call packages_of,./integration/vm)
	@RUN='$(RUN)' scripts/vm/run ./integration/vm $(LIBRARY_TESTS) $(GROUP_TESTS)

test-stdlib: build
	@scripts/need $(call packages_of,./integration/stdlib)
	go test $(AS_ROOT) -tags integration -timeout 2h -v -run '$(RUN)' ./integration/stdlib

bench: build
	@scripts/need $(BENCH_PACKAGES)
	@[ -x '$(SRT)' ] || npm install --prefix '$(SRT_HOME)' --ignore-scripts --no-audit --no-fund @anthropic-ai/sandbox-runtime@$(SRT_VERSION)
	go build $(BUILD_FLAGS) -tags $(BUILD_TAGS),timeline -o bin/postern-timeline ./cmd/postern
	@go run -exec "'$(ISOLATE)' --root" ./integration/cmd/bench -run '$(RUN)' -rounds $(ROUNDS) -srt '$(SRT)' -timeline bin/postern-timeline -chart '$(CHART)'

dist: build
	@scripts/need python3-pip python3-setuptools python3-wheel
	packaging/dist

lint: compiler
	@scripts/need shellcheck
	scripts/lint

clean:
	rm -rf bin dist
