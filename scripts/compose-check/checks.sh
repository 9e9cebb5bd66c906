# shellcheck shell=bash
# What must hold, as seen through the published ports.

readonly ROLES=(fabric reporter translator collector)
readonly SWITCH_ADDRESS=192.0.2.2 HOST_ADDRESS=192.0.2.1

get() { curl --silent --show-error --fail --noproxy '*' --max-time 10 "$@"; }

api_says() {
    get --header "Authorization: Bearer ${HOPSCOPE_TOKEN:-hopscope-local}" \
        "http://127.0.0.1:${CONSOLE_PORT:-7470}$1" | jq -e "$2"
}

api_refuses() {
    [[ $(get --output /dev/null --write-out '%{http_code}' "$@" http://127.0.0.1:7470/api/v1/events) == 401 ]]
}

# With real switches, InfluxDB has no published port and Kafka asks for a login.
influx_client=(get) kafka_login=()

influx_says() {
    "${influx_client[@]}" --get --data db=hopscope --data-urlencode "q=$1" http://127.0.0.1:8086/query |
        jq -e ".results[0].series[0].values[0] | $2"
}

kafka_delivers() {
    timeout 20 kcat -b 127.0.0.1:9092 "${kafka_login[@]}" -C -q -c 1 -t "hopscope.$1" | jq -en 'input | .schema == 1'
}

inspect() { docker inspect "$(compose ps --quiet "$1")" | jq -e ".[0] | $2"; }

is_unprivileged() {
    local status
    status=/proc/$(inspect "$1" .State.Pid)/status
    grep -E '^Uid:\s+[1-9]' "$status" && grep -E '^CapBnd:\s+0+$' "$status" &&
        grep -E '^NoNewPrivs:\s+1' "$status" && inspect "$1" .HostConfig.ReadonlyRootfs
}

# open_ports_are JSON: the published ports that are not on loopback.
open_ports_are() {
    compose ps --quiet | xargs docker inspect | jq -e --argjson expected "$1" \
        '[.[].NetworkSettings.Ports | to_entries[] | select(any(.value[]?; .HostIp != "127.0.0.1")).key] == $expected'
}

grafana_reads_its_files() {
    local file
    for file in dashboards/provisioning/*/*; do
        get "http://127.0.0.1:3000/files/${file#dashboards/}" | cmp - "$file" || return
    done
    # shellcheck disable=SC2016 # The container's shell expands these.
    compose exec -T grafana sh -c 'grep -q hopscope-overview "$GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH" &&
        curl -s "$HOPSCOPE_INFLUX_URL/query?db=$HOPSCOPE_INFLUX_DATABASE&q=SHOW+MEASUREMENTS" | grep -q flow_path'
}

has_no_container() { [[ -z $(compose ps --all --quiet "$1") ]]; }

fails() { ! "$@"; }

check_simulated_network() {
    local name
    compose up --detach --wait --wait-timeout 300
    for name in flow_path hop_latency queue_occupancy link_utilization congestion drop; do
        eventually "InfluxDB has $name events" influx_says "SELECT count(id) FROM \"$name\"" '.[1] > 0'
    done
    for name in traffic heavy_hitter superspreader packet; do
        eventually "InfluxDB has $name points" influx_says "SELECT * FROM $name LIMIT 1" 'length > 1'
    done
    holds "the database keeps 3 days" influx_says 'SHOW RETENTION POLICIES' '.[1] == "72h0m0s"'
    for name in flows queues links congestion drops; do
        eventually "kcat reads hopscope.$name" kafka_delivers "$name"
    done
    holds "the API lists flows" api_says /api/v1/flows '.items | length > 0'
    holds "the API wants its token" api_refuses
    holds "the CLI works in the collector's container" compose exec -T collector hopscope status
    holds "every stage is in a balanced ledger, and nothing was refused" api_says /api/v1/ledger \
        '.balanced and .reports_decoded > 0 and .responder.writes > 0 and ([.[].rejected?[]?] == [])'
    for name in "${ROLES[@]}"; do holds "$name runs unprivileged" is_unprivileged "$name"; done
    holds "every port is on loopback" open_ports_are '[]'
    holds "Grafana's user can read its files and reach the database" grafana_reads_its_files
}

baseline_says() { compose exec -T baseline hopscope status --json | jq -e "$1"; }

# both_export NAME NAME MEASUREMENT
both_export() {
    local name
    for name in "$1" "$2"; do
        influx_says "SELECT count(id) FROM \"$3\" WHERE collector = '$name'" '.[1] > 0' || return
    done
}

check_baseline() {
    local name before
    compose --profile baseline up --detach --wait --wait-timeout 300
    for name in flow_path queue_occupancy congestion drop; do
        eventually "both kinds of collector export $name events" both_export hopscope baseline "$name"
    done
    holds "the baseline refused and lost nothing" baseline_says \
        '.reports_decoded > 0 and .reports_rejected == 0 and .baseline.events_lost == 0'
    before=$(api_says /api/v1/ledger .reports_decoded)
    eventually "the reporter still gets the reports" api_says /api/v1/ledger ".reports_decoded > $before + 1000"
    holds "the baseline has only its two capabilities" \
        grep -E '^CapBnd:\s+0000000000201000$' "/proc/$(inspect baseline .State.Pid)/status"
    compose --profile baseline rm --stop --force baseline
}

kafka_names() {
    timeout 20 kcat -b 127.0.0.1:9092 -C -q -e -t hopscope.flows -f '%h\n' | grep -c "^collector=$1$"
}

flows_at() { CONSOLE_PORT=$1 api_says '/api/v1/flows?limit=1000' '.items | map(.flow)'; }

flows_are_spread() {
    local first second
    first=$(flows_at 7470) && second=$(flows_at 7480) &&
        jq -en --argjson a "$first" --argjson b "$second" '($a | length > 0) and ($b | length > 0) and $a - $b == $a'
}

query_finds_flows_of_both() {
    compose exec -T reporter hopscope flows --json | jq -es --argjson a "$(flows_at 7470)" \
        --argjson b "$(flows_at 7480)" 'map(.flow) | $a - . != $a and $b - . != $b'
}

check_two_collectors() {
    local -x COMPOSE_FILE=docker-compose.yml:docker-compose.two-collectors.yml
    compose up --detach --wait --wait-timeout 300
    eventually "both collectors export flows" both_export hopscope second flow_path
    eventually "each flow is at one of them" flows_are_spread
    CONSOLE_PORT=7480 holds "the second's ledger balances" api_says /api/v1/ledger '.balanced and .responder.writes > 0'
    eventually "Kafka's messages name the second" kafka_names second
    eventually "a query in the reporter's container asks both" query_finds_flows_of_both
    holds "every port is still on loopback" open_ports_are '[]'
    compose rm --stop --force translator-2 collector-2
}

# Without the fabric nothing new is detected, so whatever is found was kept in a volume.
check_real_switches() {
    local restarted
    export COMPOSE_FILE=docker-compose.yml:docker-compose.switches.yml
    holds "real switches need a token of one's own" fails compose config
    export HOPSCOPE_TOKEN=not-the-default
    compose up --detach --wait --wait-timeout 300
    holds "the fabric is gone" has_no_container fabric
    holds "only the report port is open" open_ports_are '["54321/udp"]'
    holds "the default token is refused" api_refuses --header 'Authorization: Bearer hopscope-local'
    holds "InfluxDB has no port" fails get http://127.0.0.1:8086/ping
    holds "Kafka wants a login" fails kcat -b 127.0.0.1:9092 -L -m 5
    influx_client=(compose exec -T influxdb curl --silent --fail --noproxy '*')
    kafka_login=(-X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=PLAIN -X sasl.username=hopscope
        -X "sasl.password=$HOPSCOPE_TOKEN")

    compose down
    restarted=$(date +%s)
    compose up --detach --wait --wait-timeout 300
    holds "the journal outlives its container" api_says '/api/v1/events?type=congestion' '.items | length > 0'
    holds "so does InfluxDB's data" influx_says 'SELECT count(id) FROM congestion' '.[1] > 0'
    eventually "so does Kafka's" kafka_delivers congestion

    ip netns add switch
    ip link add to-switch type veth peer name to-host netns switch
    ip address add "$HOST_ADDRESS/30" dev to-switch
    ip link set to-switch up
    ip -n switch address add "$SWITCH_ADDRESS/30" dev to-host
    ip -n switch link set to-host up
    docker cp "$(compose ps --quiet reporter):/usr/local/bin/hopscope" "$scratch/hopscope"
    ip netns exec switch "$scratch/hopscope" fabric --send "$HOST_ADDRESS:54321" --duration 3s
    eventually "reports from another host keep their sender's address" api_says /api/v1/ledger \
        "[.senders[].address] == [\"$SWITCH_ADDRESS\"]"
    eventually "their events reach InfluxDB" \
        influx_says "SELECT count(id) FROM flow_path WHERE time > ${restarted}s" '.[1] > 0'
}
