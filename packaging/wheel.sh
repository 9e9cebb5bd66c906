#!/usr/bin/env bash
# wheel.sh FOLDER [PIP OPTION...]: builds the Python client's wheel in FOLDER, from a copy that also holds the licence.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
folder=${1:?usage: wheel.sh FOLDER [PIP OPTION...]}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r "$root"/python/{hopscope,pyproject.toml} "$root/LICENSE" "$scratch"
python3 -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$folder" "${@:2}" "$scratch"
realpath "$folder"/hopscope-*.whl
