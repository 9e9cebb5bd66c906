# shellcheck shell=bash
# What the set-up scripts share.

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
    if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi
}

apt_install() {
    (($#)) || return 0
    have apt-get || fail "install these first: $*"
    echo "Installing $*" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}

# Debian starts a system-wide server that listens on every address. The tests need only the program.
keep_stopped() {
    if [[ -d /run/systemd/system ]]; then
        as_root systemctl disable --now "$1"
    elif [[ -x /etc/init.d/$1 ]]; then
        as_root update-rc.d "$1" disable
        as_root invoke-rc.d "$1" stop
    fi
}
