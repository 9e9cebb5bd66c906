#!/usr/bin/env bash
# deb.sh BINARY FOLDER: makes a Debian package of BINARY in FOLDER, and prints its path. It needs no root.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/packages.sh
source "$root/scripts/packages.sh"

(($# == 2)) || fail "usage: deb.sh BINARY FOLDER"
have dpkg-shlibdeps || fail "dpkg-shlibdeps is needed, from Debian's dpkg-dev"
binary=$(realpath -e "$1")
version=$("$binary" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)
package=$(realpath -m "$2")/hopscope_${version}_$architecture.deb

umask 022
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# dpkg-shlibdeps looks for this layout.
tree=$scratch/debian/hopscope

# add PATH: standard input becomes that file of the package.
add() { install -D -m 644 /dev/stdin "$tree/$1"; }

copyright() {
    echo "The Apache License 2.0, the LGPL 3 and the MPL 2.0 are in /usr/share/common-licenses."
    printf '\n%s\n\nThe crates, and their licences:\n\n' "$(<"$root/NOTICE")"
    cargo tree --manifest-path "$root/app/cli/Cargo.toml" --locked --edges normal,no-proc-macro --prefix none --format '{p}: {l}' |
        grep -v '^hopscope' | sed 's/ (\*)$//' | sort -u
}

add_files() {
    install -D --strip "$binary" "$tree/usr/bin/hopscope"
    add etc/hopscope/hopscope.toml <"$root/packaging/hopscope.toml"
    add lib/systemd/system/hopscope.service <"$root/packaging/hopscope.service"
    sed -E '/^(Description|Exec)/ s/\brun\b/%i/' "$root/packaging/hopscope.service" | add lib/systemd/system/hopscope@.service
    "$binary" completions bash | add usr/share/bash-completion/completions/hopscope
    "$binary" completions zsh | add usr/share/zsh/vendor-completions/_hopscope
    "$binary" completions fish | add usr/share/fish/vendor_completions.d/hopscope.fish
    copyright | add usr/share/doc/hopscope/copyright
    local manual=$tree/usr/share/doc/hopscope
    cp -r --no-preserve=mode "$root"/docs/* "$root"/{CHANGELOG.md,NOTICE,examples} "$manual/"
    # In the checkout, those three are one folder further up.
    sed -i 's|](\.\./\.\./|](../|g' "$manual"/*/*.md
    sed -i 's|](docs/|](|g' "$manual/CHANGELOG.md"
}

add_control() {
    local libraries
    touch "$scratch/debian/control"
    install -D -t "$tree/DEBIAN" "$root"/packaging/debian/{postinst,prerm,postrm}
    libraries=$(cd "$scratch" && dpkg-shlibdeps -O "$tree/usr/bin/hopscope")
    sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@SIZE@/$(du -sk "$tree" | cut -f1)/" \
        -e "s/@LIBRARIES@/${libraries#*=}/" "$root/packaging/debian/control" | add DEBIAN/control
    echo /etc/hopscope/hopscope.toml | add DEBIAN/conffiles
    (cd "$tree" && find lib usr -type f -exec md5sum {} +) | add DEBIAN/md5sums
}

add_files
add_control
mkdir -p "$2"
dpkg-deb --root-owner-group -Zgzip -z6 --build "$tree" "$package" >/dev/null
echo "$package"
