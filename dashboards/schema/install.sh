#!/bin/sh
# Installs Grafana's published types, and the compiler that checks the dashboards against them, under .tools.
set -eu
here=$(dirname "$0")
tools=$here/../../.tools/grafana-schema
mkdir -p "$tools"
cp "$here/package.json" "$tools/"
cd "$tools"
npm install --silent --ignore-scripts --no-package-lock --no-audit --no-fund
