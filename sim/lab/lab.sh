#!/usr/bin/env bash
# Builds four Linux routers in network namespaces, sends IOAM probes through them, and congests and reroutes
# them while hopscope watches. docs/guides/linux-routers.md describes it.
#
#                  ┌─ north (2) ─┐
#   source ─ west (1)           east (4) ─ monitor, an interface of this host
#                  └─ south (3) ─┘
set -euo pipefail

here=$(dirname "${BASH_SOURCE[0]}")
hopscope=$here/../../target/release/hopscope
http=127.0.0.1:7470
rounds=100
pause=4

# The names hold the process ID, so that two labs can run at once.
readonly prefix=hopscope-$$ monitor=hslab$$
readonly destination=2001:db8:ff::1 ioam_namespace=123
namespaces=() children=() folder=

fail() {
    echo "lab: $1" >&2
    exit 2
}

say() { echo "$(date -u +%FT%T.%NZ)  lab: $1"; }
inside() { ip netns exec "$prefix-$1" "${@:2}"; }
setting() { inside "$1" tee "/proc/sys/net/ipv6/$2" <<<"$3" >/dev/null; }

clean_up() {
    local child name
    trap '' INT TERM HUP
    for child in "${children[@]}"; do kill "$child" 2>/dev/null || true; done
    wait
    ip link delete "$monitor" 2>/dev/null || true
    for name in "${namespaces[@]}"; do ip netns delete "$name"; done
    rm -rf "$folder"
}

add_node() {
    ip netns add "$prefix-$1"
    namespaces+=("$prefix-$1")
    # Checking for duplicate addresses would keep each link silent for a second or two.
    setting "$1" conf/default/accept_dad 0
}

# NAME NODE_ID
add_router() {
    add_node "$1"
    setting "$1" conf/all/forwarding 1
    setting "$1" ioam6_id "$2"
    inside "$1" ip ioam namespace add "$ioam_namespace"
}

# NODE PORT ADDRESS
raise_port() {
    setting "$1" "conf/port$2/ioam6_enabled" 1
    setting "$1" "conf/port$2/ioam6_id" "$2"
    inside "$1" ip address add "$3/64" dev "port$2"
    inside "$1" ip link set "port$2" up
}

# NETWORK NODE PORT NODE PORT. The first end is 2001:db8:NETWORK::1 and the second ::2.
add_link() {
    ip link add "port$3" netns "$prefix-$2" type veth peer name "port$5" netns "$prefix-$4"
    raise_port "$2" "$3" "2001:db8:$1::1"
    raise_port "$4" "$5" "2001:db8:$1::2"
}

# NODE NETWORK
route() { inside "$1" ip route replace "$destination" via "2001:db8:$2::2"; }

build_network() {
    add_node source
    add_router west 1
    add_router north 2
    add_router south 3
    add_router east 4
    add_link 1 source 1 west 1
    add_link 2 west 2 north 1
    add_link 3 west 3 south 1
    add_link 4 north 2 east 1
    add_link 5 south 2 east 2
    route source 1
    route west 2
    route north 4
    route south 5
    inside north tc qdisc add dev port2 root tbf rate 2mbit burst 3000 limit 100000

    # Like a mirror port, the monitor has no address, and its frames are for nobody: this host routes none on.
    ip link add "$monitor" type veth peer name port3 netns "$prefix-east"
    echo 1 >"/proc/sys/net/ipv6/conf/$monitor/disable_ipv6"
    ip link set "$monitor" up
    raise_port east 3 2001:db8:ff::2
    inside east ip neighbour add "$destination" lladdr 02:00:00:00:00:01 dev port3
}

start_hopscope() {
    : >"$folder/log"
    "$hopscope" run --config "$here/lab.toml" --interface "$monitor" --listen 127.0.0.1:0 --http "$http" \
        --data-dir "$folder/data" >"$folder/log" 2>&1 &
    children+=($!)
    for _ in {1..600}; do
        url=$(sed -n 's/.*serving \(http[^ ]*\).*/\1/p' "$folder/log")
        [[ -z $url ]] || return 0
        kill -0 $! 2>/dev/null || break
        sleep 0.1
    done
    fail "hopscope did not start: $(cat "$folder/log")"
}

start_probes() {
    ip netns exec "$prefix-source" "$hopscope" probe "$destination" --namespace "$ioam_namespace" "$@" \
        >>"$folder/log" 2>&1 &
}

# Runs a child in a way that lets a signal end the wait.
await_last() {
    children+=($!)
    wait $!
    unset 'children[-1]'
}

rest() {
    sleep "$pause" &
    await_last
}

stage_round() {
    rest
    say "sending 4 Mbit/s into north's link of 2 Mbit/s (node 2, port 2)"
    start_probes --src-port 50000 --size 1000 --rate 400 --duration 2s
    await_last
    rest
    say "rerouting west through south (node 3)"
    route west 3
    rest
    say "rerouting west back through north (node 2)"
    route west 2
}

while (($#)); do
    case $1 in
    --http | --rounds | --pause | --hopscope) declare "${1#--}=${2:?$1 needs a value}" ;;
    *) fail "usage: lab.sh [--http ADDR] [--rounds N] [--pause SECONDS] [--hopscope PROGRAM]" ;;
    esac
    shift 2
done
[[ $rounds =~ ^[1-9][0-9]*$ && $pause =~ ^[1-9][0-9]*$ ]] || fail "--rounds and --pause take a whole number above 0"
((EUID == 0)) || fail "network namespaces need root"
[[ -x $hopscope ]] || fail "$hopscope is missing: run make build"
{ command -v ip && command -v tc; } >/dev/null || fail "ip and tc are missing: install iproute2"
[[ -e /proc/sys/net/ipv6/ioam6_id ]] || fail "this kernel has no IOAM: queue depths need Linux 5.17 or later, with IPv6"

trap clean_up EXIT
trap 'exit 0' INT TERM HUP
folder=$(mktemp -d)
build_network
start_hopscope
printf 'hopscope is watching four Linux routers. Stop it with Ctrl-C.\n\n    %s\n\n' "$url"

"$hopscope" events --url "$url" --follow --type flow_path,congestion --reason change,start,end &
children+=($!)
start_probes --src-port 40000 --flows 3 --rate 60 --duration "$((rounds * (3 * pause + 3) + pause))s"
children+=($!)
for ((round = 0; round < rounds; round++)); do stage_round; done
rest
