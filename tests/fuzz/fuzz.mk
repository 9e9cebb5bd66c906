# libFuzzer on our parsers. docs/internals/contributing.md says what to do with a finding.

FUZZ_TARGETS ?= $(filter-out mod,$(basename $(notdir $(wildcard tests/fuzz/src/targets/*.rs))))
FUZZ_SECONDS ?= 600
FUZZ_JOBS ?= 2

.PHONY: fuzz fuzz-build

fuzz-build: build-tools
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/tests/fuzz/instrument.sh cargo build --workspace --locked \
		--target-dir target/fuzz --features hopscope-fuzz/libfuzzer --bin hopscope-fuzz

fuzz: fuzz-build ## Fuzz each of FUZZ_TARGETS for FUZZ_SECONDS
	@printf '%s\n' $(FUZZ_TARGETS) | xargs -n1 -P$(FUZZ_JOBS) tests/fuzz/run.sh target/fuzz/debug/hopscope-fuzz $(FUZZ_SECONDS)
