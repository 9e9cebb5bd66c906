#!/usr/bin/env bash
# The real InfluxDB and Kafka that the tests run against.
#
#   services.sh install          fetch whatever is missing (Debian)
#   services.sh run COMMAND...   run COMMAND beside a private InfluxDB and Kafka on loopback, whose
#                                addresses are in HOPSCOPE_TEST_INFLUX and HOPSCOPE_TEST_KAFKA
#
# HOPSCOPE_TEST_INFLUX_TLS, HOPSCOPE_TEST_KAFKA_TLS and HOPSCOPE_TEST_KAFKA_SASL speak TLS, under the authority in the
# file HOPSCOPE_TEST_CA. The first and the last admit the user `tester` with HOPSCOPE_TEST_PASSWORD.
# With that password and SASL PLAIN, Kafka also admits `writer`, who may do only what a test's ACLs allow.
set -euo pipefail

readonly KAFKA_VERSION=4.4.0
readonly START_SECONDS=300
tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.tools
readonly kafka_jars=$tools/kafka-$KAFKA_VERSION

# shellcheck source=scripts/packages.sh
source "${tools%/.tools}/scripts/packages.sh"

install_packages() {
    local missing=()
    have influxd || missing+=(influxdb)
    have kcat || missing+=(kcat)
    have curl || missing+=(curl)
    have openssl || missing+=(openssl)
    have java || missing+=(default-jdk-headless)
    have mvn || [[ -d $kafka_jars ]] || missing+=(maven)
    apt_install "${missing[@]}"
    [[ ${missing[0]:-} != influxdb ]] || keep_stopped influxdb
}

install_kafka() {
    [[ ! -d $kafka_jars ]] || return 0
    mkdir -p "$tools"
    scratch=$(mktemp -d "$tools/fetch.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    cat >"$scratch/pom.xml" <<EOF
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>hopscope</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>$KAFKA_VERSION</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
EOF
    mvn --batch-mode --quiet --file "$scratch/pom.xml" -DoutputDirectory="$scratch/jars" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies >&2
    # Renamed last, so that an interrupted download never passes for a whole one.
    mv -T "$scratch/jars" "$kafka_jars"
}

listening() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# Below the ports that Linux gives to outgoing connections, so that none of those takes one meanwhile.
choose_ports() {
    local base port
    for _ in {1..100}; do
        base=$((20000 + RANDOM % 1500 * 8))
        for port in $(seq "$base" $((base + 7))); do
            if listening "$port"; then continue 2; fi
        done
        influx_port=$base influx_tls_port=$((base + 2))
        kafka_port=$((base + 4)) controller_port=$((base + 5)) kafka_tls_port=$((base + 6)) kafka_sasl_port=$((base + 7))
        return
    done
    fail "found no free ports"
}

make_credentials() {
    local request=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
    password=$(openssl rand -hex 12)
    {
        "${request[@]}" -subj /CN=test-authority -keyout "$scratch/ca.key" -out "$scratch/ca.pem" &&
            "${request[@]}" -subj /CN=server -keyout "$scratch/server.key" -out "$scratch/server.crt" \
                -CA "$scratch/ca.pem" -CAkey "$scratch/ca.key" \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
    } 2>"$scratch/openssl.log" || give_up openssl
    cat "$scratch/server.key" "$scratch/server.crt" >"$scratch/server.pem"
}

# start_influx NAME PORT IS_GUARDED. It takes the next port too.
start_influx() {
    cat >"$scratch/$1.conf" <<EOF
reporting-enabled = false
reporting-disabled = true
bind-address = "127.0.0.1:$(($2 + 1))"
[meta]
dir = "$scratch/$1/meta"
[data]
dir = "$scratch/$1/data"
wal-dir = "$scratch/$1/wal"
query-log-enabled = false
[monitor]
store-enabled = false
[http]
bind-address = "127.0.0.1:$2"
log-enabled = false
auth-enabled = $3
https-enabled = $3
https-certificate = "$scratch/server.pem"
EOF
    influxd run -config "$scratch/$1.conf" >"$scratch/$1.log" 2>&1 &
}

# Anybody may create the first administrator.
create_influx_user() {
    curl --fail --silent --noproxy '*' --cacert "$scratch/ca.pem" "https://127.0.0.1:$influx_tls_port/query" \
        --data-urlencode "q=CREATE USER tester WITH PASSWORD '$password' WITH ALL PRIVILEGES" >/dev/null
}

start_kafka() {
    local listeners=PLAINTEXT://127.0.0.1:$kafka_port,SSL://127.0.0.1:$kafka_tls_port,SASL_SSL://127.0.0.1:$kafka_sasl_port
    local security=org.apache.kafka.common.security
    cat >"$scratch/kafka.properties" <<EOF
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$controller_port
controller.listener.names=CONTROLLER
listeners=$listeners,CONTROLLER://127.0.0.1:$controller_port
advertised.listeners=$listeners
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
ssl.keystore.type=PEM
ssl.keystore.location=$scratch/server.pem
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config=$security.plain.PlainLoginModule required user_tester="$password" user_writer="$password";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=$security.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=$security.scram.ScramLoginModule required;
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:tester
log.dirs=$scratch/kafka
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
EOF
    local java=(java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -cp "$kafka_jars/*"
        -Dorg.slf4j.simpleLogger.defaultLogLevel=warn)
    "${java[@]}" kafka.tools.StorageTool format --cluster-id aG9wc2NvcGUtdGVzdGluZw \
        --add-scram "SCRAM-SHA-256=[name=tester,password=$password]" --add-scram "SCRAM-SHA-512=[name=tester,password=$password]" \
        --config "$scratch/kafka.properties" >"$scratch/kafka.log" 2>&1 || give_up kafka
    "${java[@]}" kafka.Kafka "$scratch/kafka.properties" >>"$scratch/kafka.log" 2>&1 &
    kafka_pid=$!
}

kafka_answers() { kcat -b "127.0.0.1:$kafka_port" -L -m 1 2>/dev/null | grep "broker 1 at" >/dev/null; }

give_up() {
    tail -n 30 "$scratch/$1.log" >&2
    fail "$1 did not start"
}

# await NAME PID PROBE...
await() {
    local deadline=$((SECONDS + START_SECONDS))
    until "${@:3}"; do
        if ! kill -0 "$2" 2>/dev/null || ((SECONDS > deadline)); then give_up "$1"; fi
        sleep 0.2
    done
}

# Their data is thrown away, so an orderly shutdown would only take time.
stop() {
    local pid
    for pid in ${influx_pid:-} ${influx_tls_pid:-} ${kafka_pid:-}; do
        { kill -KILL "$pid" && wait "$pid"; } 2>/dev/null || true
    done
    rm -rf "$scratch"
}

run() {
    if ! { have influxd && have kcat && have java && [[ -d $kafka_jars ]]; }; then
        fail "run 'scripts/services.sh install' first"
    fi
    scratch=$(mktemp -d)
    trap stop EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM
    choose_ports
    make_credentials
    start_influx influx "$influx_port" false
    influx_pid=$!
    start_influx influx-tls "$influx_tls_port" true
    influx_tls_pid=$!
    start_kafka
    await influx "$influx_pid" listening "$influx_port"
    await influx-tls "$influx_tls_pid" create_influx_user
    await kafka "$kafka_pid" kafka_answers
    HOPSCOPE_TEST_INFLUX=http://127.0.0.1:$influx_port HOPSCOPE_TEST_INFLUX_TLS=https://127.0.0.1:$influx_tls_port \
        HOPSCOPE_TEST_KAFKA=127.0.0.1:$kafka_port HOPSCOPE_TEST_KAFKA_TLS=127.0.0.1:$kafka_tls_port \
        HOPSCOPE_TEST_KAFKA_SASL=127.0.0.1:$kafka_sasl_port \
        HOPSCOPE_TEST_CA=$scratch/ca.pem HOPSCOPE_TEST_PASSWORD=$password "$@"
}

if [[ ${1:-} == install && $# == 1 ]]; then
    install_packages
    install_kafka
elif [[ ${1:-} == run && $# -gt 1 ]]; then
    run "${@:2}"
else
    echo "usage: services.sh install | services.sh run COMMAND..." >&2
    exit 2
fi
