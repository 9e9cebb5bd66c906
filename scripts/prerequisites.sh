#!/usr/bin/env bash
# Installs whatever is missing to `build`, to `test` or to check `compose`. With everything there, it needs no root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/packages.sh
source scripts/packages.sh

for_build() {
    local missing=() program
    { have cc && have c++; } || missing+=(build-essential)
    printf '#include <zlib.h>\n' | cc -E - >/dev/null 2>&1 || missing+=(zlib1g-dev)
    printf '#include <libelf.h>\n' | cc -E - >/dev/null 2>&1 || missing+=(libelf-dev)
    printf '#include <openssl/ssl.h>\n' | cc -E - >/dev/null 2>&1 || missing+=(libssl-dev)
    for program in clang cmake pkg-config; do have "$program" || missing+=("$program"); done
    apt_install "${missing[@]}"
    have cargo || fail "Rust 1.95 or later is needed: https://rustup.rs installs it without root"
}

# unpack FOLDER PACKAGE...: for services, which installing would start. rsyslog would also remove any other log daemon.
unpack() {
    local folder=$PWD/.tools/$1 packages=("${@:2}") package
    [[ ! -d $folder ]] || return 0
    have apt-get || fail "the tests need Debian's ${packages[*]}, unpacked in $folder"
    echo "Unpacking ${packages[*]}" >&2
    mkdir -p .tools
    scratch=$(mktemp -d "$folder.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    download() { (cd "$scratch" && apt-get download -qq -o APT::Sandbox::User=root "${packages[@]}"); }
    download 2>/dev/null || { as_root apt-get update -qq && download; }
    for package in "$scratch"/*.deb; do dpkg-deb --extract "$package" "$scratch/root"; done
    # Renamed last, so that an interrupted download never passes for a whole one.
    mv -T "$scratch/root" "$folder"
    rm -rf "$scratch"
}

# sde_python VERSION: an environment in which to test the P4 control plane, on a Python that the SDE is built for.
sde_python() {
    local folder=.tools/python$1 wanted=tests/p4/requirements.txt python found=
    ! cmp -s "$wanted" "$folder/requirements.txt" || return 0
    for python in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python; do
        if "$python" -c 'import ensurepip' 2>/dev/null; then found=$python; fi
    done
    rm -rf "$folder"
    if [[ $found ]]; then
        "$found" -m venv "$folder"
    elif have micromamba; then
        micromamba create --quiet --yes --prefix "$PWD/$folder" --override-channels --channel conda-forge "python=$1" pip
    else
        echo "NOT TESTED: the P4 control plane on Python $1, for want of python$1 or micromamba" >&2
        return 0
    fi
    PIP_ROOT_USER_ACTION=ignore "$folder/bin/python" -m pip install --quiet --disable-pip-version-check -r "$wanted"
    cp "$wanted" "$folder/requirements.txt"
}

for_test() {
    local missing=()
    have strace || missing+=(strace)
    have tshark || missing+=(tshark)
    have promtool || missing+=(prometheus)
    have prometheus-alertmanager || missing+=(prometheus-alertmanager)
    have chromium || missing+=(chromium)
    have npm || missing+=(npm)
    have ip || missing+=(iproute2)
    have systemd-analyze || missing+=(systemd)
    have faketime || missing+=(faketime)
    have nft || missing+=(nftables)
    have ovsdb-tool || missing+=(openvswitch-common)
    python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    apt_install "${missing[@]}"
    [[ " ${missing[*]} " != *" prometheus "* ]] || keep_stopped prometheus
    [[ " ${missing[*]} " != *" prometheus-alertmanager "* ]] || keep_stopped prometheus-alertmanager
    unpack rsyslog rsyslog libestr0 libfastjson4
    unpack openvswitch openvswitch-switch
    { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1 || rustup component add rustfmt clippy

    # The copy is made last, so that an interrupted installation is done again.
    if ! cmp -s requirements-dev.txt .tools/venv/requirements.txt; then
        python3 -m venv .tools/venv
        .tools/venv/bin/pip install --quiet --disable-pip-version-check -r requirements-dev.txt
        cp requirements-dev.txt .tools/venv/requirements.txt
    fi
    sde_python 3.8
    sde_python 3.10
}

for_compose() {
    local missing=() program
    for program in curl debootstrap iptables jq; do have "$program" || missing+=("$program"); done
    have ip || missing+=(iproute2)
    apt_install "${missing[@]}"
    have micromamba || fail "micromamba is needed, to install docker-compose from conda-forge"
}

case ${1:-} in
build) for_build ;;
test) for_test ;;
compose) for_compose ;;
*) fail "usage: prerequisites.sh build | test | compose" ;;
esac
