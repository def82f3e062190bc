# PROFILE=dev leaves the agent and the controller unoptimized, which saves most of the build.
PROFILE ?= release
# Runs only the scenarios, or the benchmarks, whose names contain one of these words.
ONLY ?=
# Every scenario gets a thread at once; the harness decides when each starts.
THREADS ?= 200
FUZZ_SECONDS ?= 300
TRIPLE ?= $(shell rustc --print host-tuple)
# The image that the files of `make dist` name.
IMAGE ?= idlefirst
HOOK_MAX_BYTES := 3000000
OLDEST_KUBERNETES := 1.31.4
# The commit of each release. A scenario upgrades from each, and tests/src/settings.rs lists them too.
RELEASED := f93d993 e6a46d0
# What runs on other kinds of cluster.
MAIN_SCENARIOS := with_the_agent_away protection_lasts \
	drain:: a_scale_down_takes stock_kubernetes job_protection:: a_pod_that_ignores_term agent_api:: \
	a_job_that_is_a_sleeping_child a_silent_connection a_worker_behind_a_shell the_last_message the_label_alone \
	an_eviction_with_too_little_grace an_agent_may_change
# The main scenarios that need the local cluster: a node's insides or name, a route to pods, or a cluster to themselves.
LOCAL_ONLY := with_the_agent_away protection_lasts agent_api:: a_silent_connection real_programs:: an_agent_may_change
# Costly even in their short forms, so `make test` leaves them to `make scenarios` and `make soak`.
LONG_SCENARIOS := faults::chaos scale:: no_burst_node a_hot_service batch_workers_follow \
	from_0_1 has_lost_stays so_does_ a_soft_eviction with_a_backlog exit_is_put_off a_preset_of_the_chart \
	busy_nodes no_scale_down_is_stalled random_workloads three_home_made_workers operator::report:: \
	no_fault_of_the_agent no_job_is_cut_by_a_node_drain a_loaded_service a_burst_that_cannot_happen the_metrics_api_gives \
	the_certificate_rotates cluster_autoscaler_model a_run_loop a_gauge_that_hangs a_spread_rule the_rendered_chart \
	a_pause_outlasts celery_behind_a_shell celery_with_beat a_flood_of an_injected_twin a_meshs_proxy \
	$(addsuffix _is_seen_and_drained,dramatiq rq sidekiq nginx php_fpm puma) gunicorn_fails_no a_cluster_that_cannot_resize
# These boot a virtual machine each, and two at once starve each other.
OWN_VM := with_the_agent_away protection_lasts a_node_whose_clock the_local_cluster_starts
# These mount the real workers from this machine, whose files a virtual machine does not have.
NOT_IN_VM := real_programs::
# QEMU hides a failed exec and ignored signals, has no sock_diag, and starts hundreds of processes too slowly.
# Its namespace has one user.
NOT_EMULATED := run_exits_as_a_shell a_command_gives_its_number run_passes_signals_on a_request_is_work_until race:: \
	holds_work_across_uids

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:
export CARGO_TARGET_DIR := $(CURDIR)/target

CLUSTER := tests/cluster/cluster
ROOT := target/image/root
STAGED := $(ROOT)/idlefirst-agent $(ROOT)/idlefirst-reader $(ROOT)/idlefirst-controller $(ROOT)/drain-hook
RELEASED_BUILT := $(RELEASED:%=target/released/%/built)
BASELINES := bare-watcher fixed-webhook
DAEMONS := -p idlefirst-agent -p idlefirst-reader -p idlefirst-controller
# The explicit target keeps the static flag away from procedural macros.
STATIC_BUILD = RUSTFLAGS='-C target-feature=+crt-static $(MORE_RUSTFLAGS)' cargo build --locked --target $(TRIPLE)
# One of the wrappers in tests/rustc.
WRAPPER ?= static
DEV_CARGO = RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/tests/rustc/$(WRAPPER).sh cargo
# `--examples` selects the features that `cargo test` does, so the dependencies are built once.
DEV_BUILD = $(DEV_CARGO) build -q --locked --workspace --examples
PACK := target/debug/pack-image
RELEASED_FILES := idlefirst-agent+cap_kill idlefirst-controller drain-hook
IMAGE_FILES := $(addprefix $(ROOT)/,$(RELEASED_FILES) idlefirst-reader)
# With many clusters on a few cores, Go's second thread only spins. The benchmarks leave the cluster untuned.
SCENARIOS = GOMAXPROCS=1 GOGC=300 $(DEV_CARGO) test --locked --workspace --test scenarios --
# These make a cgroup. With a cluster of your own, the tests do not ask for root.
ROOT_UNIT_TESTS = $(if $(IDLEFIRST_TEST_KUBECONFIG),@echo 'NOT RUN: the unit tests that need root',\
	$(DEV_CARGO) test --locked --workspace --test readers -- --ignored)
VERSION = $(shell deploy/dist.sh version)
PLATFORM = linux_$(subst x86_64,amd64,$(subst aarch64,arm64,$(shell uname -m)))
sources = $(shell find . \( -name target -o -name .git \) -prune -o -type f \( $(1) \) -print)

# Copies only a changed file, so that an unchanged image is not packed again.
stage = mkdir -p $(dir $(2)) && { cmp -s $(1) $(2) || cp --remove-destination $(1) $(2); }
stage_release = $(foreach dir,$(ROOT) target/release,$(call stage,target/$(TRIPLE)/$(1)/$(2),$(dir)/$(2));)
stage_dev = $(call stage,target/debug/$(1),$(2)/$(1))
# A cluster is removed after its owner has ended; each holds this lock until it is gone.
with_clusters = status=0; $(1) || status=$$?; flock target/clusters.lock true; exit $$status

.PHONY: help image programs programs-dev programs-release hook test test-unit lint check-hook scenarios soak differential real-programs round-trips orchestrators corpus bench demo \
	dist test-dist test-own-cluster test-autoscalers test-arm64 fuzz test-vm test-old-kernel test-variants cluster-down can-run-cluster test-images test-workers baselines-dev baselines-release FORCE

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-17s %s\n", $$1, $$2 }' Makefile

image: target/image/idlefirst.tar ## Build target/image/idlefirst.tar and the programs in target/release
ifeq ($(PROFILE),release)
	cargo build --locked --release -p idlefirst-cli
else
	@$(DEV_BUILD) --bin kubectl-idlefirst
endif

programs: programs-$(PROFILE) hook

# Built alone, to inherit no features. A fixed load address saves each pod the table of relocations, and the pages that they write to.
hook: MORE_RUSTFLAGS := -C relocation-model=static
hook:
	$(STATIC_BUILD) --profile hook -p idlefirst-drain-hook
	@$(call stage_release,hook,drain-hook)

programs-release:
	$(STATIC_BUILD) --release $(DAEMONS)
	@$(call stage_release,release,idlefirst-agent)
	@$(call stage_release,release,idlefirst-reader)
	@$(call stage_release,release,idlefirst-controller)

programs-dev:
	@$(DEV_BUILD) --bin idlefirst-agent --bin idlefirst-reader --bin idlefirst-controller
	@$(call stage_dev,idlefirst-reader,$(ROOT))
	@$(call stage_dev,idlefirst-agent,$(ROOT))
	@$(call stage_dev,idlefirst-controller,$(ROOT))

$(STAGED): programs ;

$(PACK): FORCE
	@$(DEV_BUILD) --bin pack-image

target/image/idlefirst.tar: $(STAGED) $(wildcard deploy/image/src/*) | $(PACK)
	$(PACK) $@ idlefirst:dev $(IMAGE_FILES)

target/image/worker: FORCE
	@$(DEV_BUILD) --bin worker
	@$(call stage_dev,worker,target/image)

target/image/worker.tar: target/image/worker | $(PACK)
	$(PACK) $@ idlefirst-worker:test $<

# A release shares this build's dependencies. Its own crates differ in `debug`, so that neither build replaces the other's.
# Each release is built at one path and then moved, because cargo would take another's crates at another path for its own.
$(RELEASED_BUILT): private WRAPPER = static
$(RELEASED_BUILT): SOURCE = target/released/source
$(RELEASED_BUILT): target/released/%/built: | $(PACK)
	@git cat-file -e $* || { echo "The upgrade test needs the commit $*: git fetch --unshallow" >&2; exit 1; }
	rm -rf $(@D) $(SOURCE) && mkdir -p $(SOURCE) && git archive $* | tar -x --touch -C $(SOURCE)
	cd $(SOURCE) && CARGO_TARGET_DIR=target CARGO_BUILD_BUILD_DIR=$(CURDIR)/target $(DEV_BUILD) --config profile.dev.debug=false \
	  --bin idlefirst-agent --bin idlefirst-controller --bin drain-hook --bin kubectl-idlefirst
	mv $(SOURCE) $(@D)
	$(PACK) $(@D)/idlefirst-released.tar idlefirst:released $(RELEASED_FILES:%=$(@D)/target/debug/%)
	@touch $@

can-run-cluster:
ifndef IDLEFIRST_TEST_KUBECONFIG
	@[[ $$EUID == 0 ]] || { echo "The test cluster needs root; 'make test-unit' does not." >&2; exit 1; }
endif
	@$(CLUSTER) tools >/dev/null

test-images: can-run-cluster target/image/idlefirst.tar target/image/worker.tar
	@$(DEV_BUILD) --bin kubectl-idlefirst

# The hook and the real workers take what the checks leave of the cores.
test: PROFILE = dev
test: export WRAPPER = clippy
# The upgrades from earlier releases are among the long scenarios.
test: NEEDED = $(if $(ONLY),$(RELEASED),$(lastword $(RELEASED)))
test: can-run-cluster ## Lint, unit tests, then the scenarios on a local cluster
	@mkdir -p target; status=0; nice -n 19 $(MAKE) test-workers check-hook >target/background.log 2>&1 & \
	  $(MAKE) lint $(NEEDED:%=target/released/%/built) test-unit || status=$$?; \
	  wait $$! || status=$$?; cat target/background.log; exit $$status
	$(ROOT_UNIT_TESTS)
	@$(MAKE) scenarios PROFILE=$(PROFILE) RELEASED='$(NEEDED)' ONLY='$(or $(ONLY),$(LONG_SCENARIOS:%=--skip %))'
	@echo 'Left to make scenarios and make soak: $(LONG_SCENARIOS)'

# A scenario would install what it lacks, but would keep others waiting meanwhile.
test-workers:
ifndef IDLEFIRST_TEST_KUBECONFIG
	@tests/workers/install.sh >/dev/null
endif

# The hook's tests mostly wait.
test-unit: ## The tests that need only cargo
	$(DEV_CARGO) test --locked --workspace -- --test-threads 6

lint: WRAPPER = clippy
lint: ## Format, clippy, import circles, licences, shellcheck, actionlint, helm lint, ruff and mypy
	cargo fmt --all --check
	$(DEV_BUILD) --bins --tests
	$(DEV_BUILD) --test scenarios
	"$$($(CLUSTER) tools python)/python" tests/layout.py
	"$$($(CLUSTER) tools python)/python" tests/licences.py
	"$$($(CLUSTER) tools lint)/shellcheck" -x -a .ci/run $(CLUSTER) $(filter-out ./tests/cluster/%,$(call sources,-name '*.sh'))
	PATH=$$($(CLUSTER) tools lint):$$PATH actionlint .github/workflows/*
	helm=$$($(CLUSTER) tools)/helm; for values in deploy/chart/ci/*.yaml; do $$helm lint --quiet --strict deploy/chart -f $$values; done; \
	  $$helm lint --quiet --strict deploy/chart --set-json "presets=$$(cat core/src/policy/presets.json)"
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

scenarios: test-images $(RELEASED_BUILT) ## The scenarios alone; try PROFILE=dev ONLY=name
	@$(call with_clusters,$(SCENARIOS) --test-threads $(THREADS) $(ONLY))

test-variants: test-images ## The main scenarios on the oldest Kubernetes, and on IPv6
	@$(call with_clusters,CLUSTER_KUBERNETES=$(OLDEST_KUBERNETES) $(SCENARIOS) --test-threads $(THREADS) $(MAIN_SCENARIOS))
	@$(call with_clusters,CLUSTER_IP_FAMILY=6 $(SCENARIOS) --test-threads $(THREADS) $(MAIN_SCENARIOS))

test-own-cluster: test-images ## The main scenarios on the cluster in IDLEFIRST_TEST_KUBECONFIG
	$(SCENARIOS) --test-threads $(THREADS) $(MAIN_SCENARIOS) $(LOCAL_ONLY:%=--skip %)

test-autoscalers: test-images ## The scenarios under Karpenter and Cluster Autoscaler themselves; see docs/testing.md
	@$(call with_clusters,$(SCENARIOS) --test-threads $(THREADS) --ignored $(or $(ONLY),real_autoscalers:: keda::))

test-vm: export CLUSTER_VM := 1
test-vm: export IDLEFIRST_TEST_NODES := 1
test-vm: test-images ## The main scenarios on a node with cgroup v2 and systemd, in QEMU
	@$(CLUSTER) tools vm >/dev/null
	@$(call with_clusters,$(SCENARIOS) --test-threads 2 --include-ignored $(MAIN_SCENARIOS) vm:: $(addprefix --skip ,$(OWN_VM) $(NOT_IN_VM)))
	@$(call with_clusters,$(SCENARIOS) --test-threads 1 --include-ignored $(OWN_VM))

test-old-kernel: export CLUSTER_VM := 1
test-old-kernel: export CLUSTER_VM_KERNEL := 5.10
test-old-kernel: export IDLEFIRST_TEST_NODES := 1
test-old-kernel: test-images ## What the node reads, on Debian's Linux 5.10 in QEMU
	@$(CLUSTER) tools vm >/dev/null
	@$(call with_clusters,$(SCENARIOS) --test-threads 2 --include-ignored old_kernel:: a_request_is_work_and a_pod_that_ignores_term)

dist: image ## The files of a release, in target/dist
	rm -rf target/dist
	PATH=$$($(CLUSTER) tools):$$PATH deploy/dist.sh chart $(IMAGE)
	$(PACK) target/dist/idlefirst-image_v$(VERSION)_$(PLATFORM).tar $(IMAGE):$(VERSION) $(IMAGE_FILES)
	deploy/dist.sh plugin target/$(subst dev,debug,$(PROFILE))/kubectl-idlefirst $(PLATFORM)
	deploy/dist.sh checksums

test-dist: dist test-images ## Follow the manual, install from a release and a clone, and run the Go and JavaScript snippets
	PATH=$$($(CLUSTER) tools dockerfile):$$PATH dockerfile-utils lint deploy/Dockerfile
	PATH=$$($(CLUSTER) tools snippets):$$PATH $(DEV_CARGO) test --locked --workspace --test processes -- --ignored example
	@$(call with_clusters,$(SCENARIOS) --ignored $(or $(ONLY),release:: manual::))

# Needs Rust's target for arm64, and Debian's gcc-aarch64-linux-gnu and qemu-user-static.
test-arm64: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER := aarch64-linux-gnu-gcc
test-arm64: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER := $(CURDIR)/tests/rustc/arm64.sh
test-arm64: ## Build for arm64, and run the hook's, the readers' and the plugin's tests under emulation
	RUSTFLAGS='-C target-feature=+crt-static' cargo test --locked --no-fail-fast --target aarch64-unknown-linux-gnu \
	  -p idlefirst-drain-hook -p idlefirst-sources -p idlefirst-cli --test processes --test readers --test cli \
	  -- $(NOT_EMULATED:%=--skip %)

# What libFuzzer finds lands in sources/tests/findings, which `make test` plays again.
fuzz: export RUSTFLAGS := -C passes=sancov-module -C debug-assertions $(addprefix -C llvm-args=-sanitizer-coverage-,\
	level=4 inline-8bit-counters pc-table trace-compares)
fuzz: ## Fuzz the parsers, guided by coverage, for FUZZ_SECONDS. It needs g++
	cargo build --locked --release --target $(TRIPLE) --manifest-path tests/fuzz/Cargo.toml
	mkdir -p target/corpus
	target/$(TRIPLE)/release/idlefirst-fuzz -max_total_time=$(FUZZ_SECONDS) -timeout=5 -max_len=2048 -verbosity=0 \
	  -print_final_stats=1 -artifact_prefix=sources/tests/findings/ target/corpus sources/tests/findings

soak: export IDLEFIRST_TEST_SOAK := 1
soak: scenarios ## The scenarios with large counts
	$(DEV_CARGO) test --locked --workspace --test processes -- --nocapture $(or $(ONLY),race::)

differential: export IDLEFIRST_TEST_SOAK := 1
differential: test-images ## 300 random pods, each with the label and as a stock twin
	@$(call with_clusters,$(SCENARIOS) --nocapture differential::)

real-programs: export WORKERS_ALL := 1
real-programs: test-images test-workers ## The table of real workers and servers; PROGRAMS= picks some. It needs npm
	@$(call with_clusters,$(SCENARIOS) --ignored real_programs:: --skip orchestrators:: --skip round_trips::)

round-trips: export WORKERS_ALL := 1
round-trips: test-images test-workers ## Requests and calls under TLS and gRPC, near and far. It needs npm
	@$(call with_clusters,$(SCENARIOS) --ignored round_trips::)

orchestrators: export WORKERS_ALL := 1
orchestrators: test-images test-workers ## Airflow, Dagster, n8n and Prefect, each with its own servers. It needs npm
	@$(call with_clusters,$(SCENARIOS) --ignored orchestrators::$(ONLY))

corpus: export WORKERS_ALL := 1
corpus: test-images test-workers ## The table of home-made workers; PROGRAMS= picks some. It needs npm
	@$(call with_clusters,$(SCENARIOS) --ignored corpus::$(ONLY))
ifeq ($(ONLY),)
	IDLEFIRST_TEST_LOGS=$(CURDIR)/target/test-logs/corpus $(DEV_CARGO) test --locked --workspace --lib -- --ignored --nocapture recorded::
endif

# Built as the agent and the controller are.
baselines-release:
	$(STATIC_BUILD) --release $(DAEMONS) -p idlefirst-baselines
	@$(foreach bin,$(BASELINES),$(call stage,target/$(TRIPLE)/release/$(bin),target/image/$(bin));)

baselines-dev:
	@$(DEV_BUILD) $(BASELINES:%=--bin %)
	@$(foreach bin,$(BASELINES),$(call stage_dev,$(bin),target/image);)

bench: test-images image baselines-$(PROFILE) ## Each figure beside its target and baseline. It takes a quiet machine and some hours
	@$(call stage,target/$(subst dev,debug,$(PROFILE))/kubectl-idlefirst,target/image/kubectl-idlefirst)
	@$(DEV_BUILD) --bin bench
	@$(call with_clusters,target/debug/bench $(ONLY))

demo: test-images ## Scale busy workers down, without and with idlefirst
	@$(DEV_BUILD) --bin demo
	@$(call with_clusters,target/debug/demo $(ONLY))

cluster-down: ## Remove the cluster that IDLEFIRST_TEST_KEEP=1 left
	CLUSTER_DIR=$${TMPDIR:-/tmp}/idlefirst-$(notdir $(CURDIR))-kept $(CLUSTER) down
