#!/usr/bin/env bash
# Checks the crates' licences and sources, and then the RustSec advisories, which need the internet.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/packages.sh
source scripts/packages.sh

have cargo-deny || fail "cargo-deny is needed: cargo install --locked cargo-deny"
deny() { cargo deny --locked "$1" --config packaging/deny.toml "${@:2}"; }

deny check licenses sources
deny fetch db || fail "ADVISORIES NOT CHECKED: their database cannot be fetched from here. Licences and sources passed."
deny check advisories
