# PROFILE=dev leaves the agent and the controller unoptimized, which saves most of the build.
PROFILE ?= release
# Runs only the scenarios, or the benchmarks, whose names contain one of these words.
ONLY ?=
# Most scenarios wait, so many run at once; the harness bounds their load.
THREADS ?= 16
TRIPLE ?= $(shell rustc --print host-tuple)
# The image that the files of `make dist` name.
IMAGE ?= idlefirst
HOOK_MAX_BYTES := 3000000
OLDEST_KUBERNETES := 1.31.4
# What runs on other kinds of cluster.
MAIN_SCENARIOS := drain:: a_scale_down_takes stock_kubernetes job_protection:: a_pod_that_ignores_term agent_api:: \
	a_job_that_is_a_sleeping_child a_silent_connection a_worker_behind_a_shell the_last_message the_label_alone \
	an_eviction_with_too_little_grace an_agent_may_change
# These boot a virtual machine each, and two at once starve each other.
OWN_VM := with_the_agent_away protection_lasts a_node_whose_clock the_local_cluster_starts

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:
export CARGO_TARGET_DIR := $(CURDIR)/target

CLUSTER := tests/cluster/cluster
ROOT := target/image/root
PROGRAMS := $(ROOT)/idlefirst-agent $(ROOT)/idlefirst-controller $(ROOT)/drain-hook
DAEMONS := -p idlefirst-agent -p idlefirst-controller
STATIC := -C target-feature=+crt-static
# The explicit target keeps the static flag away from procedural macros.
STATIC_BUILD = RUSTFLAGS='$(STATIC)' cargo build --locked --target $(TRIPLE)
PACK := cargo run -q --locked -p idlefirst-image --
# Selects the features that `cargo test --workspace` does, so the dependencies are built once.
BUILD_WITH_TESTS := cargo build -q --locked --workspace --test scenarios
IMAGE_FILES := $(ROOT)/idlefirst-agent+cap_kill $(ROOT)/idlefirst-controller $(ROOT)/drain-hook
SCENARIOS := cargo test --locked --workspace --test scenarios --
# These make a cgroup. With a cluster of your own, the tests do not ask for root.
ROOT_UNIT_TESTS := $(if $(IDLEFIRST_TEST_KUBECONFIG),@echo 'NOT RUN: the unit tests that need root',\
	cargo test --locked --workspace --test readers -- --ignored)
VERSION = $(shell deploy/dist.sh version)
PLATFORM = linux_$(subst x86_64,amd64,$(subst aarch64,arm64,$(shell uname -m)))
sources = $(shell find . \( -name target -o -name .git \) -prune -o -type f \( $(1) \) -print)

# Copies only a changed file, so that an unchanged image is not packed again.
stage = mkdir -p $(dir $(2)) && { cmp -s $(1) $(2) || cp --remove-destination $(1) $(2); }
stage_release = $(foreach dir,$(ROOT) target/release,$(call stage,target/$(TRIPLE)/$(1)/$(2),$(dir)/$(2));)
# The flags reach the last crate alone, so only the dependencies whose features differ are built again.
static_dev = cargo rustc -q --locked -p $(1) --bin $(2) -- $(STATIC) -C strip=symbols && $(call stage,target/debug/$(2),$(3)/$(2))
# A cluster is removed after its owner has ended; each holds this lock until it is gone.
with_clusters = status=0; $(1) || status=$$?; flock target/clusters.lock true; exit $$status

.PHONY: help image programs programs-dev programs-release hook test test-unit lint check-hook scenarios soak bench demo \
	dist test-dist test-vm test-variants cluster-down can-run-cluster test-images bare-watcher-dev bare-watcher-release FORCE

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

image: target/image/idlefirst.tar ## Build target/image/idlefirst.tar and the programs in target/release
ifeq ($(PROFILE),release)
	cargo build --locked --release -p idlefirst-cli
else
	@cargo build -q --locked -p idlefirst-cli
endif

programs: programs-$(PROFILE) hook

# Built alone, to inherit no features.
hook:
	$(STATIC_BUILD) --profile hook -p idlefirst-drain-hook
	@$(call stage_release,hook,drain-hook)

programs-release:
	$(STATIC_BUILD) --release $(DAEMONS)
	@$(call stage_release,release,idlefirst-agent)
	@$(call stage_release,release,idlefirst-controller)

programs-dev:
	@$(call static_dev,idlefirst-agent,idlefirst-agent,$(ROOT))
	@$(call static_dev,idlefirst-controller,idlefirst-controller,$(ROOT))

$(PROGRAMS): programs ;

target/image/idlefirst.tar: $(PROGRAMS) $(wildcard deploy/image/src/*)
	$(PACK) $@ idlefirst:dev $(IMAGE_FILES)

target/image/worker: FORCE
	@$(call static_dev,idlefirst-test-worker,worker,target/image)

target/image/worker.tar: target/image/worker
	$(PACK) $@ idlefirst-worker:test $<

can-run-cluster:
ifndef IDLEFIRST_TEST_KUBECONFIG
	@[[ $$EUID == 0 ]] || { echo "The test cluster needs root; 'make test-unit' does not." >&2; exit 1; }
endif
	@$(CLUSTER) tools >/dev/null

test-images: can-run-cluster target/image/idlefirst.tar target/image/worker.tar
	@$(BUILD_WITH_TESTS) --bin kubectl-idlefirst

# The hook builds beside the checks, since each often leaves a core idle.
test: PROFILE = dev
test: can-run-cluster ## Lint, unit tests, then the scenarios on a local cluster
	@mkdir -p target; status=0; $(MAKE) check-hook >target/hook-build.log 2>&1 & \
	  $(MAKE) lint test-unit || status=$$?; wait $$! || status=$$?; cat target/hook-build.log; exit $$status
	$(ROOT_UNIT_TESTS)
	@$(MAKE) scenarios PROFILE=$(PROFILE)

test-unit: ## The tests that need only cargo
	cargo test --locked --workspace

lint: ## Format, clippy, shellcheck, actionlint, helm lint, ruff and mypy
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --test scenarios -- -D warnings
	"$$($(CLUSTER) tools lint)/shellcheck" -x -a .ci/run $(CLUSTER) $(filter-out ./tests/cluster/%,$(call sources,-name '*.sh'))
	PATH=$$($(CLUSTER) tools lint):$$PATH actionlint .github/workflows/*
	helm=$$($(CLUSTER) tools)/helm; for values in deploy/chart/ci/*.yaml; do $$helm lint --quiet --strict deploy/chart -f $$values; done
	@for file in $(call sources,-name '*.py'); do \
	  bin=$$($(CLUSTER) tools python); echo "ruff, mypy: $$file"; \
	  $$bin/ruff check -q $$file; $$bin/mypy --no-error-summary --ignore-missing-imports $$file; \
	done

check-hook: hook
	@size=$$(stat -c %s $(ROOT)/drain-hook); echo "drain-hook: $$size bytes, of $(HOOK_MAX_BYTES) at most"; ((size <= $(HOOK_MAX_BYTES)))
	@crates=$$(cargo tree --locked -p idlefirst-drain-hook -e normal --prefix none); \
	if grep -E '^(kube|k8s-openapi|rustls|ring|openssl|native-tls|aws-lc)' <<<"$$crates"; then \
	  echo "drain-hook must link neither Kubernetes nor TLS crates" >&2; exit 1; \
	fi

scenarios: test-images ## The scenarios alone; try PROFILE=dev ONLY=name
	@$(call with_clusters,$(SCENARIOS) --test-threads $(THREADS) $(ONLY))

test-variants: test-images ## The main scenarios on the oldest Kubernetes, and on IPv6
	@$(call with_clusters,CLUSTER_KUBERNETES=$(OLDEST_KUBERNETES) $(SCENARIOS) --test-threads $(THREADS) $(MAIN_SCENARIOS))
	@$(call with_clusters,CLUSTER_IP_FAMILY=6 $(SCENARIOS) --test-threads $(THREADS) $(MAIN_SCENARIOS))

test-vm: export CLUSTER_VM := 1
test-vm: export IDLEFIRST_TEST_NODES := 1
test-vm: test-images ## The main scenarios on a node with cgroup v2 and systemd, in QEMU
	@$(CLUSTER) tools vm >/dev/null
	@$(call with_clusters,$(SCENARIOS) --test-threads 2 --include-ignored $(MAIN_SCENARIOS) vm:: $(OWN_VM:%=--skip %))
	@$(call with_clusters,$(SCENARIOS) --test-threads 1 --include-ignored $(OWN_VM))

dist: image ## The files of a release, in target/dist
	rm -rf target/dist
	PATH=$$($(CLUSTER) tools):$$PATH deploy/dist.sh chart $(IMAGE)
	$(PACK) target/dist/idlefirst-image_v$(VERSION)_$(PLATFORM).tar $(IMAGE):$(VERSION) $(IMAGE_FILES)
	deploy/dist.sh plugin target/$(subst dev,debug,$(PROFILE))/kubectl-idlefirst $(PLATFORM)
	deploy/dist.sh checksums

test-dist: dist test-images ## Install from the files of a release, and from a clone; lint the Dockerfile
	PATH=$$($(CLUSTER) tools dockerfile):$$PATH dockerfile-utils lint deploy/Dockerfile
	@$(call with_clusters,$(SCENARIOS) --ignored $(or $(ONLY),release::))

soak: export IDLEFIRST_TEST_SOAK := 1
soak: scenarios ## The scenarios with large counts
	cargo test --locked --workspace --test processes -- --nocapture $(or $(ONLY),race::)

# Built as the agent is, to be its baseline.
bare-watcher-release:
	$(STATIC_BUILD) --release $(DAEMONS) -p idlefirst-bare-watcher
	@$(call stage,target/$(TRIPLE)/release/bare-watcher,target/image/bare-watcher)

bare-watcher-dev:
	@$(call static_dev,idlefirst-bare-watcher,bare-watcher,target/image)

bench: test-images image bare-watcher-$(PROFILE) ## Each figure beside its target and baseline; fails on a missed target
	@$(call stage,target/$(subst dev,debug,$(PROFILE))/kubectl-idlefirst,target/image/kubectl-idlefirst)
	@$(BUILD_WITH_TESTS) --bin bench
	@$(call with_clusters,target/debug/bench $(ONLY))

demo: test-images ## Scale busy workers down, without and with idlefirst
	@$(BUILD_WITH_TESTS) --bin demo
	@$(call with_clusters,target/debug/demo $(ONLY))

cluster-down: ## Remove the cluster that IDLEFIRST_TEST_KEEP=1 left
	CLUSTER_DIR=$${TMPDIR:-/tmp}/idlefirst-$(notdir $(CURDIR))-kept $(CLUSTER) down
