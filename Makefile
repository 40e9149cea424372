# One set of build flags for every target, so that they share the build cache.
export CGO_ENABLED := 0
export GOFLAGS := $(sort -trimpath $(shell go env GOFLAGS))

MODULE := github.com/tropopause/tropopause
VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo "v0.0.0-$$(commit=$$(git describe --always --dirty 2>/dev/null) && echo "g$$commit" || echo dev)")
# Tests wait on API servers for much of their time, so more packages than cores run at once.
TEST_JOBS ?= $(shell echo $$((2 * $$(nproc))))
GO_TEST = go test -vet=off -p $(TEST_JOBS) -timeout 20m
AWS := pkg/cloudprovider/providers/aws
AZURE := pkg/cloudprovider/providers/azure
E2E_PACKAGES := test/e2e test/differential test/chaos test/chart test/dist test/suite test/example \
	$(AWS)/internal/balancer $(AWS) $(AZURE) $(addprefix $(AZURE)/internal/,balancer disks machines routes)
ROOT_PACKAGES = $(sort $(dir $(shell grep -rl --include='*_test.go' '^//go:build.*realnodes' cmd internal pkg test)))
# These need programs of the distribution. The longest comes first, so that the others run beside it.
SYSTEM_PACKAGES = test/realnodes $(filter-out test/realnodes/,$(ROOT_PACKAGES)) test/chart/alerts
# All but the packaging tests: a release is linked statically, which the race detector cannot be.
RACE_PACKAGES ?= $$(go list ./... | grep -v -e /test/dist -e /test/chart)
packages-with = $(addprefix ./,$(sort $(dir $(shell grep -rl --include='*_test.go' '^func $(1)' cmd internal pkg test))))
FUZZ_PACKAGES ?= $(call packages-with,Fuzz)
FUZZ_TIME ?= 30s
OLDEST_KUBERNETES = $(shell sed -n 's/^\tOldestKubernetes = "\(.*\)"/\1/p' internal/programs/catalog.go)
# A module of its own, which ./... does not reach.
EXAMPLE := examples/provider
# A second run of a checker, for the example, would analyse every dependency again.
WITH_EXAMPLE := GOWORK='$(CURDIR)/examples/go.work'
AWS_REFERENCE := ./$(AWS)/internal/reference
AZURE_REFERENCE := ./$(AZURE)/internal/reference
SPEC_API := ./internal/clusterspec
# The go command passes over a file with this suffix.
FRESH := .fresh
generate-api = go tool deepcopy-gen --output-file zz_generated.deepcopy.go$(1) $(addprefix $(SPEC_API),/ /v1alpha1 /v1alpha2) && \
	go tool conversion-gen --output-file zz_generated.conversion.go$(1) $(SPEC_API)/v1alpha2
# The linter's cache holds absolute paths, so one that checkouts share reports the files of another.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/.cache/golangci-lint
GOLANGCI_LINT ?= $(shell CGO_ENABLED=0 go run ./hack/fetch golangci-lint)

.PHONY: help build image dist run test test-e2e e2e test-official test-race fuzz bench verify verify-format verify-vet verify-page verify-lint verify-imports verify-generated generate baseline clean

help: ## List the targets.
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the programs into bin/.
	go build -ldflags '-X $(MODULE)/internal/version.release=$(VERSION)' -o bin/ ./cmd/...

image: ## Build the images into dist/images/. IMAGE_FLAGS='-push REGISTRY/PREFIX' pushes them.
	go run ./hack/image -version $(VERSION) -out dist/images $(IMAGE_FLAGS)

dist: ## Build the archives, their checksums and the packaged chart into dist/.
	go run ./hack/dist -version $(VERSION) -out dist $(DIST_FLAGS)

run: build ## Start a local cluster and walk through what the managers do.
	bin/local-cluster up --walk

test: ## Run the unit, loop and provider tests. Needs no root.
	go run ./hack/fetch kube-apiserver kube-controller-manager kubectl helm moto_server
	$(GO_TEST) $$(go list ./... | grep -vxF $(addprefix -e $(MODULE)/,$(E2E_PACKAGES) test/chart/alerts))
	cd $(EXAMPLE) && $(GO_TEST) ./...

test-e2e: ## Run the end-to-end, differential, chaos and packaging tests, and the providers' longer ones. Needs no root.
	go run ./hack/fetch kube-apiserver kube-scheduler kube-controller-manager kubectl helm moto_server
	TROPOPAUSE_KUBERNETES_VERSION=$(OLDEST_KUBERNETES) $(GO_TEST) -skip '^TestSpec' ./test/e2e & oldest=$$!; \
	$(GO_TEST) $(addprefix ./,$(E2E_PACKAGES)); status=$$?; wait $$oldest && exit $$status

e2e: ## Run the tests on real kubelets, routes and disks. Needs root.
	go run ./hack/fetch kube-apiserver kubelet kubectl helm
	go test -vet=off -count=1 -p 2 -timeout 30m -tags realnodes $(addprefix ./,$(SYSTEM_PACKAGES))

# These tests time nothing, so the official programs are built the quickest way.
test-official: ## Swap ours for the official AWS and Azure managers and back, and count the calls of each. Needs user namespaces.
	go run ./hack/fetch kube-apiserver moto_server
	go build -C test/official/programs -gcflags='all=-N -l -dwarf=false' -o '$(CURDIR)/bin/official/' tool
	TROPOPAUSE_OFFICIAL_DIR='$(CURDIR)/bin/official' $(GO_TEST) -timeout 40m -count=1 -v -tags official -run '^TestOfficial' \
		-exec '$(CURDIR)/test/official/offline.sh' ./$(AWS) ./$(AZURE)

# The programs that tests build get -race from GOFLAGS. Those are killed, and cannot report by their exit code.
test-race: ## Run the tests, and the programs that they start, under the race detector. Needs a C compiler.
	@reports=$$(mktemp -d) && trap 'rm -rf "$$reports"' EXIT && \
	CGO_ENABLED=1 GOFLAGS='$(GOFLAGS) -race' GORACE="log_path=$$reports/race atexit_sleep_ms=0" \
		$(GO_TEST) -timeout 60m $(RACE_PACKAGES); status=$$?; \
	! grep -rh '' "$$reports" && exit $$status

# go test -fuzz would compile every library again with counters, and then spend its time in reading those.
fuzz: ## Fuzz each parser for FUZZ_TIME. make test runs only their seeds.
	@set -e; for dir in $(FUZZ_PACKAGES); do \
		go test -vet=off -c -gcflags='$(MODULE)/...=-d=libfuzzer' -o .cache/fuzz.test $$dir; \
		(cd $$dir; for target in $$('$(CURDIR)/.cache/fuzz.test' -test.list '^Fuzz'); do echo "$$dir $$target"; \
			'$(CURDIR)/.cache/fuzz.test' -test.run '^$$' -test.fuzz "^$$target\$$" -test.fuzztime $(FUZZ_TIME) \
				-test.fuzzminimizetime 2s -test.fuzzcachedir '$(CURDIR)/.cache/fuzz/'$$dir; \
		done); \
	done

bench: ## Compare our loops with the stock ones. BENCH_FLAGS=-short is quicker.
	go run ./test/bench $(BENCH_FLAGS)

verify: verify-format verify-vet verify-page verify-lint verify-imports verify-generated ## Check format, types, lint, import rules and generated files.

verify-format:
	@echo 'gofmt -l .'; unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }

verify-vet:
	$(WITH_EXAMPLE) go vet -tags realnodes,official ./... ./$(EXAMPLE)/...

verify-page:
	@command -v tsc >/dev/null || { echo 'tsc: not installed; on Debian or Ubuntu, run: apt-get install node-typescript'; exit 1; }
	tsc --project internal/dashboard/page

verify-lint:
	$(WITH_EXAMPLE) $(or $(GOLANGCI_LINT),$(error golangci-lint could not be found or fetched)) run ./... ./$(EXAMPLE)/...

verify-imports:
	go test -count=1 ./test/imports

verify-generated:
	go mod tidy -diff
	go mod tidy -C $(EXAMPLE) -diff
	go run ./hack/reference -check docs/reference
	go run $(AWS_REFERENCE) -check docs/reference
	go run $(AZURE_REFERENCE) -check docs/reference
	go run ./hack/manifests -check deploy
	$(call generate-api,$(FRESH))
	@status=0; for fresh in $$(find $(SPEC_API) -name '*$(FRESH)'); do \
		cmp "$$fresh" "$${fresh%$(FRESH)}" || { echo 'run: make generate'; status=1; }; rm "$$fresh"; \
	done; exit $$status

generate: ## Rewrite the generated code, reference, RBAC and manifests, and the example's go.mod.
	$(call generate-api)
	go mod tidy -C $(EXAMPLE)
	go run ./hack/reference docs/reference
	go run $(AWS_REFERENCE) docs/reference
	go run $(AZURE_REFERENCE) docs/reference
	go run ./hack/manifests deploy

baseline: ## Add new exports, flags, metrics and fields to the promises in api/. It never drops one.
	TROPOPAUSE_RECORD_BASELINE=true $(GO_TEST) -count=1 -run '^TestBaseline' $(call packages-with,TestBaseline)

clean: ## Remove bin/, dist/ and the caches of the linter and the fuzzers.
	rm -rf bin dist .cache
