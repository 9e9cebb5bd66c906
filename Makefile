SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
export PATH := $(HOME)/.cargo/bin:$(PATH)

VENV := .tools/venv
SERVICES := scripts/services.sh
# Without --all-targets the dependencies get other features than in tests, and are built twice.
DEBUG_BUILD := cargo build --workspace --all-targets --locked
CAPPED := prlimit --data=2147483648 --cpu=600

.PHONY: help build demo test lint test-rust test-system test-rdma test-faults soak test-compose test-limits record-interface reference dashboards bench deb wheel audit build-tools test-tools

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 16

demo: build ## Run the whole appliance on a simulated network
	target/release/hopscope demo $(ARGS)

build: build-tools ## Build target/release/hopscope
	cargo build --release --locked --workspace --bin hopscope

bench: build ## Measure speed, memory and key survival
	target/release/hopscope bench $(ARGS)

deb: build ## Build the Debian package in target/dist
	packaging/deb.sh target/release/hopscope target/dist

wheel: ## Build the Python client's wheel in target/dist
	packaging/wheel.sh target/dist

audit: ## Check the crates' licences and advisories; needs cargo-deny and the internet
	packaging/audit.sh

test: lint test-rust test-system test-rdma test-p4-if-present ## Install what is missing, then run every check

lint: test-tools ## rustfmt, clippy, ruff and mypy
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy --strict $$(git ls-files '*.py' ':!tests/')

test-rust: test-tools ## The crates' tests, beside a real InfluxDB and Kafka
	$(DEBUG_BUILD)
	$(SERVICES) run cargo test --workspace --locked

test-system: test-tools ## The binary's tests, beside a real InfluxDB and Kafka
	$(DEBUG_BUILD)
	$(SERVICES) run $(VENV)/bin/pytest --ignore tests/rdma $(ARGS)

test-rdma: test-tools ## The collector on rdma-core, in a QEMU guest with Soft-RoCE; needs root
	@scripts/guest.sh
	$(DEBUG_BUILD)
	$(VENV)/bin/pytest tests/rdma $(ARGS)

test-faults: test-tools build ## 100 kills in each arrangement of the roles, and five minutes without sinks
	HOPSCOPE_BIN=target/release/hopscope FAULT_KILLS=100 $(SERVICES) run $(VENV)/bin/pytest -s tests/faults $(ARGS)
	HOPSCOPE_BIN=target/release/hopscope $(VENV)/bin/pytest -s tests/faults/long_outage.py

soak: test-tools build ## Half an hour of churn: flat memory, bounded disk and a balanced ledger
	HOPSCOPE_BIN=target/release/hopscope $(SERVICES) run $(VENV)/bin/pytest -s tests/faults/long_soak.py

test-compose: test-tools ## docker-compose.yml on a real engine with stand-in images; needs root
	@scripts/prerequisites.sh compose
	$(DEBUG_BUILD)
	scripts/compose-check.sh target/debug/hopscope

test-limits: test-tools build ## The limits that take minutes or gigabytes to reach
	$(SERVICES) run cargo test --workspace --locked --tests --config 'target."cfg(unix)".runner = "$(CAPPED)"'
	HOPSCOPE_BIN=target/release/hopscope $(VENV)/bin/pytest tests/limits/long_limits.py $(ARGS)

record-interface: test-tools ## Add what is new in the public interface to its snapshots
	$(DEBUG_BUILD)
	$(VENV)/bin/pytest tests/compatibility/write_fixtures.py
	HOPSCOPE_RECORD=true $(SERVICES) run $(VENV)/bin/pytest tests/compatibility $(ARGS)

reference: build-tools ## Write the generated reference pages and schemas again
	UPDATE_EXPECT=1 cargo test --workspace --locked reference_

dashboards: test-tools ## Write the Grafana dashboards and alert rules again
	$(VENV)/bin/python -m dashboards.generator

-include p4/p4.mk sim/lab/lab.mk tests/fuzz/fuzz.mk

build-tools:
	@scripts/prerequisites.sh build

test-tools: build-tools
	@scripts/prerequisites.sh test
	@$(SERVICES) install
	@dashboards/schema/install.sh
