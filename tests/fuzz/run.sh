#!/usr/bin/env bash
# Usage: run.sh BINARY SECONDS TARGET. The corpus, the log and any finding stay beside the binary.
set -euo pipefail
folder=$(dirname "$1")/runs/$3
mkdir -p "$folder/corpus"
export HOPSCOPE_FUZZ_TARGET=$3 HOPSCOPE_FUZZ_CORPUS=$folder/corpus TIMEFORMAT='%0R s, of which %0U + %0S on a CPU'
if { time "$1" -max_total_time="$2" -max_len=4096 -len_control=0 -timeout=60 -rss_limit_mb=2048 \
    -artifact_prefix="$folder/" "$HOPSCOPE_FUZZ_CORPUS"; } >"$folder/log" 2>&1; then
    echo "$3: $(grep -a DONE "$folder/log"); $(tail -1 "$folder/log")"
else
    echo "$3: FAILED, as $folder/log shows"
    grep -aE -A2 'panicked|ERROR|Test unit written' "$folder/log" | cut -c1-600
    exit 1
fi
