VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PREFIX ?= /usr/local
TARGETS ?= linux/amd64 linux/arm64 windows/amd64
BIN = bin
GO_STATIC = CGO_ENABLED=0 go
GUEST = hack/testbed/guest.sh
PRIVATE = TASKLET_TEST_BIN=$(CURDIR)/bin TASKLET_TEST_TOOLS=$$(hack/testbed/tools.sh cri) hack/testbed/private-run.sh
CONTAINER_TESTS = tests/containers.test -test.v -test.timeout 2h -test.run '$(RUN)'
API_BASELINE = api/baseline.binpb
SOURCES = go.mod go.sum $(shell find api cmd platform_* runtime server -type f)

.PHONY: build install uninstall dist e2e-readme e2e-deb e2e-images e2e-debian-images e2e-kind e2e-conformance
.PHONY: test demo lint generate bench bench-kind e2e-systemd e2e-cri e2e-cri-vm e2e-extras-vm e2e-kube e2e-kube-vm e2e-mesos e2e-services e2e-upgrade e2e-windows e2e-vm test-programs windows-programs clean
.PHONY: api-baseline cover fuzz race chaos chaos-vm chaos-vm-short chaos-short chaos-walk chaos-planted chaos-programs e2e-limits

build:
	$(GO_STATIC) build -trimpath -ldflags '$(LINK_FLAGS) -X tasklet/cmd/internal/version.Version=$(VERSION)' -o '$(BIN)/' ./cmd/...

# Built only if it is out of date, so that `sudo make install` after `make` needs no Go.
bin/taskletd: $(SOURCES)
	$(MAKE) build

install: bin/taskletd
	hack/package/install.sh bin '$(PREFIX)' '$(DESTDIR)'

uninstall:
	hack/package/uninstall.sh '$(PREFIX)' '$(DESTDIR)'

dist: build
	hack/package/dist.sh dist '$(VERSION)' $(TARGETS)

test: build
	TASKLET_TEST_BIN=$(CURDIR)/bin go test -count=1 -parallel 4 ./...

demo: build
	@hack/demo.sh

# Needs golangci-lint, buf, shellcheck and actionlint.
# A cache that checkouts share replays another's paths, and misses its nolint comments once that is gone.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.cache/lint
lint:
	go vet ./...
	GOOS=windows go vet ./...
	golangci-lint run
	GOOS=windows golangci-lint run
	buf lint
	buf breaking --against $(API_BASELINE)
	buf format --diff --exit-code
	shellcheck -x .ci/run hack/*.sh hack/*/*.sh hack/kind/*/*.sh hack/kind/local/bin/* hack/kind/local/guarded-entrypoint hack/kind/node/usr/local/*/*
	actionlint

generate: build
	buf generate
	hack/commands-page.sh $(BIN) >docs/reference/commands.md

# At a release: from then on, what it has added to the API may not be broken either.
api-baseline:
	buf breaking --against $(API_BASELINE)
	buf build --exclude-source-info -o $(API_BASELINE)

fuzz:
	hack/fuzz.sh $(FUZZTIME)

# The rest need root, and what docs/internals/testing.md lists.
bench: test-programs
	@hack/bench/run.sh $(CHART)

bench-kind: build
	ONLY=bench hack/kind/run.sh '$(VERSION)'

cover:
	hack/cover.sh

e2e-systemd: test-programs
	$(GUEST) ns env RUN='$(RUN)' ./suite.sh systemd

# crun refuses a hybrid host, so it gets only the v1 half of one.
e2e-cri: test-programs
	TASKLET_TEST_REGISTRY=$$(hack/testbed/registry.sh) $(PRIVATE) .cache/$(CONTAINER_TESTS)
	TASKLET_TEST_REGISTRY=$$(hack/testbed/registry.sh) LAB_CGROUP=v1 TASKLET_TEST_OCI=crun $(PRIVATE) .cache/$(CONTAINER_TESTS) -test.skip Critest
	TOOLS=cri $(GUEST) ns env TASKLET_TEST_DRIVER=systemd $(CONTAINER_TESTS) -test.skip Critest

e2e-cri-vm: test-programs
	LAB_TIMEOUT=7200 LAB_MEMORY=4096 TOOLS=cri $(GUEST) vm env TASKLET_TEST_VM=1 TASKLET_TEST_DRIVER=$(or $(DRIVER),systemd) \
		TASKLET_TEST_OCI=$(if $(filter 13,$(DEBIAN)),/usr/bin/crun) TASKLET_TEST_FOCUS='$(FOCUS)' $(CONTAINER_TESTS)

e2e-extras-vm: test-programs
	$(foreach oci,$(or $(OCI),crun runc),LAB_TIMEOUT=1800 LAB_MEMORY=4096 DEBIAN=13 EXTRAS=1 TOOLS=cri $(GUEST) vm env TASKLET_TEST_VM=1 \
		TASKLET_TEST_DRIVER=systemd TASKLET_TEST_OCI=/usr/bin/$(oci) $(CONTAINER_TESTS) -test.run '$(or $(RUN),SELinux|Checkpoint)' &&) :

e2e-kube: test-programs
	$(foreach driver,$(or $(DRIVERS),cgroupfs systemd),TOOLS=kube $(GUEST) ns ./kube.sh $(driver) &&) :

e2e-kube-vm: test-programs
	LAB_TIMEOUT=3600 LAB_MEMORY=4096 DEBIAN=13 TOOLS=kube $(GUEST) vm ./kube.sh systemd

e2e-mesos: test-programs
	$(GO_STATIC) build -trimpath -o .cache/examples/ ./examples/mesos-volume
	TASKLET_TEST_NPM=$$(hack/testbed/npm.sh) TASKLET_TEST_MESOS_GO=$$(hack/testbed/mesos-go.sh) TASKLET_TEST_MESOS_VOLUME=$(CURDIR)/.cache/examples/mesos-volume \
		$(PRIVATE) .cache/tests/mesos.test -test.v -test.parallel 4 -test.run '$(RUN)'

e2e-services: test-programs
	TASKLET_TEST_SERVICES=$$(hack/testbed/services.sh) $(PRIVATE) .cache/tests/services.test -test.v -test.run '$(RUN)'

e2e-debian-images: test-programs
	images=$$(hack/testbed/debian-images.sh) && export TASKLET_TEST_DEBIAN_IMAGES=$$images && \
		$(PRIVATE) .cache/tests/containers.test -test.v -test.run Buildah && \
		LAB_CGROUP=v1 TASKLET_TEST_OCI=crun $(PRIVATE) .cache/tests/containers.test -test.v -test.run Buildah

e2e-upgrade: test-programs
	TASKLET_TEST_RELEASE=$$(hack/testbed/release.sh) $(PRIVATE) .cache/tests/containers.test -test.v -test.run FromTheRelease

e2e-readme e2e-deb: test-programs
	hack/testbed/$(@:e2e-%=%).sh

e2e-images: build
	hack/testbed/images.sh

e2e-kind: build
	hack/kind/run.sh '$(VERSION)' $(ENGINE)

e2e-conformance: build
	suite=$$(hack/kind/conformance/fetch.sh) && TASKLET_TEST_SUITE=$$suite TASKLET_TEST_REGISTRY=$$(hack/testbed/registry.sh) \
		ONLY=conformance LAB_TIMEOUT=7200 hack/kind/run.sh '$(VERSION)'

e2e-windows: windows-programs
	hack/testbed/wine-run.sh .cache/windows windows.test.exe -test.v -test.parallel 3 -test.run '$(RUN)'
	$(foreach library,files fetcher,hack/testbed/wine-run.sh .cache/windows $(library).test.exe -test.run '$(RUN)' &&) :

windows-programs:
	GOOS=windows $(GO_STATIC) build -trimpath -o .cache/windows/ ./cmd/...
	GOOS=windows $(GO_STATIC) test -c -trimpath -o .cache/windows/ ./e2e/windows ./platform_windows/kernel/files ./runtime/fetcher

e2e-vm: test-programs
	LAB_TIMEOUT=7200 LAB_MEMORY=4096 $(GUEST) vm env TASKLET_TEST_VM=1 RUN='$(RUN)' ./suite.sh $(or $(DRIVERS),cgroupfs systemd)

# docs/internals/reliability.md describes these.
CHAOS_FLAGS = -test.v -test.timeout 0
CHAOS_OCI = $(if $(filter crun,$(OCI)),LAB_CGROUP=v1 TASKLET_TEST_OCI=crun)
CHAOS_cgroupfs = LAB_TIMEOUT=7200 $(CHAOS_OCI) $(PRIVATE) env TASKLET_TEST_BIN=$(CURDIR)/.cache/tests/crashpoints \
	.cache/tests/chaos.test $(CHAOS_FLAGS) -evidence $(CURDIR)/.cache/chaos
CHAOS_systemd = LAB_TIMEOUT=7200 LAB_KEEP=.cache/chaos TOOLS=cri $(GUEST) ns env TASKLET_TEST_DRIVER=systemd TASKLET_TEST_BIN=/opt/tests/crashpoints \
	tests/chaos.test $(CHAOS_FLAGS) -evidence /lab/keep
# Under emulation systemd takes seconds for each unit. With the usual 16 clients, a start would wait longer than a daemon lives.
CHAOS_vm = LAB_TIMEOUT=7200 LAB_MEMORY=4096 LAB_KEEP=.cache/chaos DEBIAN=13 TOOLS=cri $(GUEST) vm env TASKLET_TEST_OCI=/usr/bin/crun \
	TASKLET_TEST_DRIVER=$(or $(DRIVER),systemd) TASKLET_TEST_BIN=/opt/tests/crashpoints tests/chaos.test $(CHAOS_FLAGS) -evidence /lab/keep -clients 4

chaos: chaos-programs
	$(CHAOS_$(or $(DRIVER),cgroupfs)) -test.run Campaign \
		-seed $(or $(SEED),0) -kills $(or $(KILLS),1000) -units $(or $(UNITS),20000) -calm $(or $(CALM),5000)

chaos-vm: chaos-programs
	$(CHAOS_vm) -test.run Campaign -seed $(or $(SEED),0) -kills $(or $(KILLS),200) -units $(or $(UNITS),300)

chaos-vm-short: chaos-programs
	$(CHAOS_vm) -test.run Campaign -kills 12 -units 60

chaos-short: chaos-programs
	$(CHAOS_cgroupfs) -test.skip 'Walk|Planted|Limit'

chaos-walk: chaos-programs
	$(foreach driver,$(or $(DRIVERS),cgroupfs systemd),$(CHAOS_$(driver)) -test.run 'Walk/$(RUN)' &&) :

chaos-planted: chaos-programs
	$(CHAOS_cgroupfs) -test.run Planted

e2e-limits: chaos-programs
	$(CHAOS_cgroupfs) -test.run Limit

chaos-programs: build
	$(GO_STATIC) build -trimpath -tags crashpoints -o .cache/tests/crashpoints/ ./cmd/taskletd ./cmd/tasklet-keeper
	$(GO_STATIC) test -c -trimpath -o .cache/tests/ ./e2e/chaos

# The tests, and then the daemon and the keeper themselves in a short campaign. Needs a C compiler.
race: chaos-programs
	CGO_ENABLED=1 TASKLET_TEST_BIN=$(CURDIR)/bin go test -race -trimpath -count=1 -parallel 4 -timeout 1h ./...
	CGO_ENABLED=1 go build -race -trimpath -tags crashpoints -o .cache/race/ ./cmd/taskletd ./cmd/tasklet-keeper
	$(subst .cache/tests/crashpoints,.cache/race,$(CHAOS_cgroupfs)) -test.run Campaign

test-programs: build
	$(GO_STATIC) test -c -trimpath -o .cache/tests/ ./e2e ./e2e/containers ./e2e/mesos ./e2e/services ./platform_linux/backend ./hack/bench

clean:
	rm -rf bin dist .cache
