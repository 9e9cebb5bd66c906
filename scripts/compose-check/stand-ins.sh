# shellcheck shell=bash
# Local images with the users, paths and entry points of the official ones, which are never pulled.

export RUST_IMAGE=stand-in/rust RUNTIME_IMAGE=stand-in/runtime
export INFLUXDB_IMAGE=stand-in/influxdb KAFKA_IMAGE=stand-in/kafka GRAFANA_IMAGE=stand-in/grafana

import_folder() { tar -C "$cache/$1" -c . | docker import - "stand-in/$1" >/dev/null; }

# build_stand_in NAME: the Dockerfile is on standard input, and its context is $scratch/NAME.
build_stand_in() {
    mkdir -p "$scratch/$1"
    cat >"$scratch/$1/Dockerfile"
    docker build --quiet --tag "stand-in/$1" "$scratch/$1" >/dev/null
    rm -r "${scratch:?}/$1"
}

# It installs and compiles nothing: its cargo hands over the binary that the check was given.
build_rust_from_binary() {
    install -D "$binary" "$scratch/rust/hopscope"
    build_stand_in rust <<'END'
FROM stand-in/runtime
COPY hopscope /prebuilt
RUN printf '#!/bin/sh\ninstall -D /prebuilt target/release/hopscope\n' | install /dev/stdin /usr/bin/cargo \
    && ln -sf /bin/true /usr/bin/apt-get
END
}

# The host's toolchain, and the crates that were vendored while there was still a network.
build_rust_from_toolchain() {
    import_folder build-tools
    mkdir -p "$scratch/rust/toolchain"
    cp -a "$(rustc --print sysroot)"/{bin,lib} "$scratch/rust/toolchain/"
    build_stand_in rust <<'END'
FROM stand-in/build-tools
COPY toolchain /usr/local
COPY vendor /vendor
RUN mkdir /.cargo && printf '[source.crates-io]\nreplace-with="local"\n[source.local]\ndirectory="/vendor"\n' >/.cargo/config.toml
END
}

build_influxdb() {
    build_stand_in influxdb <<'END'
FROM stand-in/servers
RUN chown -R 1500:1500 /var/lib/influxdb
USER 1500:1500
CMD ["influxd"]
END
}

# KafkaDockerWrapper is what turns the variables into settings in the official image too.
build_kafka() {
    mkdir -p "$scratch/kafka"
    cp -a "$kafka_jars" "$scratch/kafka/libs"
    cat >"$scratch/kafka/run" <<'END'
set -e
run_class() { exec java $KAFKA_HEAP_OPTS -XX:TieredStopAtLevel=1 -cp '/opt/kafka/libs/*' "$@"; }
(run_class kafka.docker.KafkaDockerWrapper setup --default-configs-dir /etc/kafka/docker \
    --mounted-configs-dir /mnt/shared/config --final-configs-dir /opt/kafka/config) >/tmp/setup 2>&1 ||
    grep -i 'already formatted' /tmp/setup || { cat /tmp/setup; exit 1; }
run_class kafka.Kafka /opt/kafka/config/server.properties
END
    build_stand_in kafka <<'END'
FROM stand-in/servers
COPY libs /opt/kafka/libs
COPY run /etc/kafka/docker/run
RUN install -d -o 1000 /opt/kafka/config /var/lib/kafka/data /mnt/shared/config \
    && cd /etc/kafka/docker && touch server.properties log4j2.yaml tools-log4j2.yaml
USER 1000
CMD ["bash", "/etc/kafka/docker/run"]
END
}

# Not Grafana at all: a web server that shows what Grafana's user can read in its place.
build_grafana() {
    build_stand_in grafana <<'END'
FROM stand-in/servers
RUN install -d -o 472 /var/lib/grafana /srv/api && echo ok >/srv/api/health \
    && ln -s /etc/grafana /srv/files && ln -s /bin/busybox /usr/local/bin/wget
USER 472
STOPSIGNAL SIGKILL
CMD ["busybox", "httpd", "-f", "-p", "3000", "-h", "/srv"]
END
}

build_stand_ins() {
    import_folder runtime
    import_folder servers
    if [[ $binary == compile ]]; then build_rust_from_toolchain; else build_rust_from_binary; fi
    build_influxdb
    build_kafka
    build_grafana
}
