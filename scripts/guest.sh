#!/usr/bin/env bash
# Prepares what the Soft-RoCE guest boots from, in .tools/guest: Debian's kernel, and a root file system with
# busybox, the modules and rdma-core. tests/guest.py adds the binary. The kernel is unpacked, not installed.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/packages.sh
source scripts/packages.sh

readonly guest=$PWD/.tools/guest libraries=/usr/lib/x86_64-linux-gnu
# Without crc32_generic the rxe link cannot be made.
readonly modules=(virtio_pci virtio_net crc32_generic rdma_rxe)
PATH=$PATH:/usr/sbin

install_packages() {
    local missing=()
    have qemu-system-x86_64 || missing+=(qemu-system-x86)
    have busybox || missing+=(busybox-static)
    have cpio || missing+=(cpio)
    have depmod || missing+=(kmod)
    have rdma || missing+=(iproute2)
    [[ -e /etc/libibverbs.d/rxe.driver ]] || missing+=(ibverbs-providers)
    apt_install "${missing[@]}"
}

# Copies files to the same paths in the guest, with the libraries that they need.
add_with_libraries() {
    local file
    for file in "$@" $(ldd "$@" 2>/dev/null | grep -oE '/\S+ \(0x' | cut -d' ' -f1); do
        install -D "$file" "$scratch/root/$file"
    done
}

add_kernel() {
    local package version module
    package=$(apt-cache depends linux-image-amd64 | awk '/Depends:/ { print $2; exit }')
    [[ $package ]] || fail "the guest needs Debian's linux-image-amd64, which apt does not know"
    (cd "$scratch" && apt-get download -qq -o APT::Sandbox::User=root "$package")
    dpkg-deb --extract "$scratch"/*.deb "$scratch/package"
    [[ -d $scratch/package/lib ]] || ln -s usr/lib "$scratch/package/lib"
    mv "$scratch"/package/boot/vmlinuz-* "$scratch/kernel"
    version=${package#linux-image-}
    depmod --basedir "$scratch/package" "$version"
    modprobe --dirname "$scratch/package" --set-version "$version" --show-depends --all "${modules[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
        install -D "$module" "$scratch/root/modules/${module##*/}"
        echo "/modules/${module##*/}" >>"$scratch/root/modules/order"
    done
    rm -r "$scratch/package" "$scratch"/*.deb
}

install_packages
[[ ! -d $guest ]] || exit 0
echo "Preparing the Soft-RoCE guest" >&2
mkdir -p .tools
scratch=$(mktemp -d "$guest.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
apt-cache show linux-image-amd64 >/dev/null 2>&1 || as_root apt-get update -qq
add_kernel
add_with_libraries "$(command -v busybox)" "$(command -v rdma)" "$libraries/libibverbs.so.1" "$libraries"/libibverbs/librxe-*.so
install -D -m 644 /etc/libibverbs.d/rxe.driver "$scratch/root/etc/libibverbs.d/rxe.driver"
# Renamed last, so that an interrupted run never passes for a whole one.
chmod 755 "$scratch" && mv -T "$scratch" "$guest"
