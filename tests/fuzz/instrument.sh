#!/usr/bin/env bash
# A RUSTC_WORKSPACE_WRAPPER: adds libFuzzer's coverage hooks to our own crates, on stable Rust.
set -euo pipefail
[[ " $* " == *" --crate-name hopscope"* ]] || exec "$@"
exec "$@" -Coverflow-checks -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-{level=3,inline-8bit-counters,pc-table,trace-compares}
