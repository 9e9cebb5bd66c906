# The P4 programs and their tests. docs/guides/tofino.md names the tools, which are taken from PATH.

P4_BUILD ?= target/p4
BF_P4C ?= bf-p4c
P4_PROGRAMS := $(basename $(notdir $(wildcard p4/src/*.p4)))
P4_BUILDS := $(P4_PROGRAMS:%=tofino2/%) $(filter-out tofino/translator_batch,$(P4_PROGRAMS:%=tofino/%))
P4_SOURCES := $(wildcard p4/src/*.p4 p4/src/*/*.p4)
# Constants are shared, so some go unused; what a table sets on a hit is read only after a hit.
P4_FLAGS := --Wdisable=unused --Wdisable=uninitialized-use --Wdisable=uninitialized-out-param
# The Tofino compiler wants a size for tables of constant entries, and this one warns of it. It also warns of a
# recirculation that keeps no metadata.
BMV2_FLAGS := $(P4_FLAGS) --Wdisable=mismatch --Wdisable=invalid
BMV2_TOOLS := p4c-bm2-ss simple_switch simple_switch_CLI ip ethtool sysctl
# Found by the shell, so that `make PATH=...` counts too.
p4_missing = $(strip $(shell for tool in $(1); do PATH="$(PATH)" command -v $$tool >/dev/null || echo $$tool; done))
p4_lacking = $(strip $(call p4_missing,$(1)) $(if $(filter 0,$(shell id -u)),,root))
p4_require = $(if $(1),@echo "Missing for this P4 target: $(1). See docs/guides/tofino.md." >&2; exit 1)

.PHONY: p4-bmv2 p4-tofino p4-record test-p4 test-p4-path test-p4-if-present p4-tools bmv2-tools p4-test-needs

$(P4_BUILD)/%.json: p4/src/%.p4 $(P4_SOURCES)
	$(call p4_require,$(call p4_missing,p4c-bm2-ss))
	@mkdir -p $(@D)
	p4c-bm2-ss $(BMV2_FLAGS) -o $@ $<

# The chip, then its architecture. Some revisions of p4c turn every parser match into a wildcard, and report no error.
define compile_for_tofino
	$(call p4_require,$(call p4_missing,$(BF_P4C)))
	$(BF_P4C) --target $(1) --arch $(2) -g $(P4_FLAGS) -o $(@D) $<
	@grep -q '0x0800:' $(@D)/pipe/$*.bfa || { echo "$(BF_P4C) has lost the parser's matches. See docs/guides/tofino.md." >&2; exit 1; }
	@touch $@
endef

$(P4_BUILD)/tofino/%/built: p4/src/%.p4 $(P4_SOURCES)
	$(call compile_for_tofino,tofino,tna)

$(P4_BUILD)/tofino2/%/built: p4/src/%.p4 $(P4_SOURCES)
	$(call compile_for_tofino,tofino2,t2na)

p4-bmv2: $(P4_PROGRAMS:%=$(P4_BUILD)/%.json) ## Compile the P4 programs for bmv2

p4-tofino: $(P4_BUILDS:%=$(P4_BUILD)/%/built) ## Compile them for Tofino 1 and 2

p4-record: p4-tofino ## Write p4/compiled again, after a change in p4/src
	python3 p4/record.py $(P4_BUILD)

P4_PYTEST = HOPSCOPE_P4_BUILD=$(P4_BUILD) $(VENV)/bin/pytest
# It fails until the rest has passed.
PASSED_TEST := tests/p4/test_drift.py::test_the_p4_tests_have_passed_on_these_sources
P4_TOOLS := $(BF_P4C) $(BMV2_TOOLS)

p4-tools:
	$(call p4_require,$(call p4_lacking,$(P4_TOOLS)))

bmv2-tools:
	$(call p4_require,$(call p4_lacking,$(BMV2_TOOLS)))

# HOPSCOPE_BIN names a binary that is built already.
p4-test-needs: test-tools p4-bmv2
	@scripts/guest.sh
	$(if $(HOPSCOPE_BIN),,$(DEBUG_BUILD))

test-p4: p4-tools p4-tofino p4-test-needs ## Compile the P4 programs for Tofino, and run them on bmv2; needs root
	$(P4_PYTEST) tests/p4/test_*.py tests/p4/on_*.py --deselect $(PASSED_TEST) $(ARGS)
	$(if $(ARGS),,$(VENV)/bin/python p4/tested.py)

test-p4-path: bmv2-tools p4-test-needs ## Hosts, P4 reporters, the P4 translator, Soft-RoCE and InfluxDB; needs root
	$(P4_PYTEST) -s tests/p4/on_bmv2_whole_path.py $(ARGS)

test-p4-if-present:
	@lacking="$(call p4_lacking,$(P4_TOOLS))"; if [ -z "$$lacking" ]; then $(MAKE) test-p4; else \
	echo "The P4 programs were not run, for want of: $$lacking. tests/p4/test_drift.py has checked their last run." >&2; fi
