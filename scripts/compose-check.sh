#!/usr/bin/env bash
# Runs the compose files on a private Docker engine with stand-in images, and checks them from outside.
# It needs root on Debian 12. See docs/guides/compose.md.
#
#   compose-check.sh BINARY      put this hopscope binary in the image
#   compose-check.sh --compile   compile it in the image, as a user's build does
set -euo pipefail

readonly PATIENCE_SECONDS=90
script=$(realpath "${BASH_SOURCE[0]}")
root=$(dirname "$(dirname "$script")")
cache=$root/.tools/compose-check
kafka_jars=$root/.tools/kafka-$(sed -n 's|.*apache/kafka:\([0-9.]*\).*|\1|p' "$root/docker-compose.yml")

say() { echo "compose-check: $*" >&2; }

fail() {
    say "$*"
    exit 1
}

# holds WHAT COMMAND...
holds() {
    "${@:2}" >"$scratch/last-answer" 2>&1 || fail "FAILED: $1: $(cat "$scratch/last-answer")"
    say "ok: $1"
}

eventually() {
    local deadline=$((SECONDS + PATIENCE_SECONDS))
    until "${@:2}" &>/dev/null || ((SECONDS > deadline)); do sleep 1; done
    holds "$@"
}

# shellcheck source=scripts/compose-check/tools.sh
source "$root/scripts/compose-check/tools.sh"
# shellcheck source=scripts/compose-check/engine.sh
source "$root/scripts/compose-check/engine.sh"
# shellcheck source=scripts/compose-check/stand-ins.sh
source "$root/scripts/compose-check/stand-ins.sh"
# shellcheck source=scripts/compose-check/checks.sh
source "$root/scripts/compose-check/checks.sh"

show_logs() {
    tail -n 10 "$scratch/engine.log"
    compose --profile baseline logs --tail 20
}

inside_namespaces() {
    cd "$root"
    trap '(($? == 0)) || show_logs >&2' EXIT
    start_engine
    build_stand_ins
    export COMPOSE_FILE=docker-compose.yml
    check_simulated_network
    check_baseline
    check_two_collectors
    check_real_switches
    compose down --volumes
    say "passed"
}

# The end of the first process of a PID namespace ends the others, and with them go the mounts and firewall rules.
clean_up() {
    if [[ -n ${namespaces:-} ]] && kill -KILL "$namespaces" 2>/dev/null; then wait "$namespaces" || true; fi
    for _ in {1..20}; do
        if find /sys/fs/cgroup -depth -type d -path "*/$cgroup*" -delete 2>/dev/null; then break; fi
        sleep 0.5
    done
    rm -rf "$scratch"
}

main() {
    local program
    ((EUID == 0)) || fail "run this as root"
    for program in curl debootstrap ip iptables jq kcat micromamba; do
        command -v "$program" >/dev/null || fail "install $program first"
    done
    [[ -d $kafka_jars ]] || fail "run 'scripts/services.sh install' first"
    prepare_tools

    scratch=$(mktemp -d)
    cgroup=hopscope-check-${scratch##*.}
    trap clean_up EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM
    if [[ $binary == compile ]]; then
        cargo vendor --quiet --locked --manifest-path "$root/Cargo.toml" "$scratch/rust/vendor" >/dev/null
    fi
    # A fresh environment, so that the user's own settings for the stack change nothing.
    env -i PATH="$PATH" HOME="$HOME" ${RUSTUP_HOME:+RUSTUP_HOME="$RUSTUP_HOME"} \
        unshare --net --mount --pid --fork --kill-child --mount-proc \
        "$script" --inside "$binary" "$scratch" "$cgroup" &
    namespaces=$!
    wait -n || { namespaces= && exit 1; }
    namespaces=
}

if [[ ${1:-} == --inside && $$ == 1 ]]; then
    binary=$2 scratch=$3 cgroup=$4
    inside_namespaces
elif [[ $# == 1 && $1 == --compile ]]; then
    binary=compile
    main
elif [[ $# == 1 && -f $1 && -x $1 ]]; then
    binary=$(realpath "$1")
    main
else
    echo "usage: compose-check.sh BINARY | compose-check.sh --compile" >&2
    exit 2
fi
