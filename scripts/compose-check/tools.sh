# shellcheck shell=bash
# Fetches what the check needs into $cache, once. Nothing is installed on the host.

readonly SUITE=bookworm

# once PATH MAKER: a result gets its name last, so that an interrupted run never passes for a whole one.
once() {
    [[ ! -e $1 ]] || return 0
    say "preparing ${1##*/}"
    rm -rf "$1.partial"
    "$2" "$1.partial" >&2
    mv -T "$1.partial" "$1"
}

unpack_engine() {
    local package
    mkdir -p "$1/packages"
    (cd "$1/packages" && apt-get download -qq -o APT::Sandbox::User=root docker.io containerd runc)
    for package in "$1"/packages/*.deb; do dpkg-deb --extract "$package" "$1"; done
    rm -r "$1/packages"
}

fetch_compose() {
    micromamba create --quiet --yes --no-deps --prefix "$1" --channel conda-forge docker-compose=5.5.1
}

# Private mounts and processes, so that nothing that a package starts or mounts outlives its installation.
isolated() { unshare --mount --pid --fork --kill-child --mount-proc "$@"; }

make_base() { isolated debootstrap --variant=minbase "$SUITE" "$1" >/dev/null; }

extend_base() {
    cp -a "$cache/base" "$1"
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$1/usr/sbin/policy-rc.d"
    cp /etc/hosts /etc/resolv.conf "$1/etc/"
    DEBIAN_FRONTEND=noninteractive unshare --mount --pid --fork --kill-child --root="$1" --mount-proc sh -c \
        'apt-get update -qq && apt-get install -qq -y --no-install-recommends "$@" && apt-get clean' - "${@:2}" >/dev/null
}

make_servers() { extend_base "$1" influxdb curl default-jre-headless busybox; }

make_runtime() { extend_base "$1" ca-certificates libssl3; }

make_compiler() { extend_base "$1" clang cmake g++ libelf-dev libssl-dev make pkg-config python3 zlib1g-dev; }

prepare_tools() {
    mkdir -p "$cache"
    once "$cache/engine" unpack_engine
    once "$cache/compose" fetch_compose
    once "$cache/base" make_base
    once "$cache/runtime" make_runtime
    once "$cache/servers" make_servers
    if [[ $binary == compile ]]; then once "$cache/build-tools" make_compiler; fi
}
